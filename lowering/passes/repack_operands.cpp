#include <algorithm>

#include "lowering/passes/merge_kernels.h"
#include "lowering/passes/passes.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

bool is_worth_repacking(const te::Kernel& kernel, int index, int lanes, const CostModel& costs) {
  const te::Access& access = kernel.accesses[index];
  if (access.buffer < 0 || access.is_gathered() || kernel.is_stored(index)) return false;
  if (!access.moves_along(lanes) || access.strides[lanes].hint() == 1) return false;
  return kernel.footprint(access) * costs.repacking.fewest_reuses <=
         kernel.points() * static_cast<int64_t>(c10::elementSize(access.dtype));
}

/// Points the access at a dense temporary with the lanes innermost, and returns the kernel that fills it.
te::Kernel repack(te::Kernel& kernel, te::Access& access, size_t lanes, Procedure& procedure) {
  std::vector<te::Axis> axes;
  te::Access packed{-1, access.dtype, 0, Syms(kernel.axes.size())};
  packed.strides[lanes] = 1;
  Sym elements = kernel.axes[lanes].size;
  for (size_t axis = kernel.axes.size(); axis-- > 0;) {
    axes.insert(axes.begin(), te::Axis{access.moves_along(axis) ? kernel.axes[axis].size : 1});
    if (axis == lanes || !access.moves_along(axis)) continue;
    packed.strides[axis] = elements;
    elements = elements * kernel.axes[axis].size;
  }
  packed.buffer = procedure.add_buffer(elements * static_cast<int64_t>(c10::elementSize(access.dtype)));
  return copy_stage(std::move(axes), std::exchange(access, packed), packed, kernel);
}

}  // namespace

void repack_operands(Procedure& procedure, const CostModel& costs) {
  std::vector<Step> steps;
  for (Step& step : procedure.steps) {
    auto* kernel = std::get_if<te::Kernel>(&step);
    if (kernel != nullptr && kernel->points() >= costs.repacking.fewest_points && kernel->axes.size() > 1) {
      *kernel = te::order_loops(std::move(*kernel), costs);
      const int lanes = te::lane_axis_of(*kernel, costs);
      const size_t first_copy = steps.size();
      for (int index = 0; index < std::ssize(kernel->accesses); ++index) {
        if (!is_worth_repacking(*kernel, index, lanes, costs)) continue;
        te::Kernel copy = repack(*kernel, kernel->accesses[index], lanes, procedure);
        std::optional<te::Kernel> both;
        const auto is_read_elsewhere = [](int /*buffer*/) { return true; };
        if (steps.size() > first_copy)
          both = merge_kernels(std::get<te::Kernel>(steps.back()), copy, is_read_elsewhere, costs);
        if (both) steps.pop_back();
        steps.emplace_back(std::move(both).value_or(std::move(copy)));
      }
    }
    steps.push_back(std::move(step));
  }
  procedure.steps = std::move(steps);
}

}  // namespace braid
