#include "lowering/codegen/cuda/cuda_schedule.h"

#include <algorithm>
#include <bit>
#include <ostream>

#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

/// Where some accesses are adjacent along the last axis and others along the one before, gives each warp a patch of
/// both, so that all of them use whole memory sectors.
te::Kernel tile_transpose(te::Kernel kernel, const CostModel::CudaPatches& patches) {
  const size_t rank = kernel.axes.size();
  if (rank < 2 || kernel.reduces() || kernel.points() < patches.fewest_points) return kernel;
  const size_t across = rank - 1;
  const size_t down = rank - 2;
  const bool transposes = std::ranges::any_of(kernel.accesses, [&](const te::Access& access) {
    return access.buffer >= 0 && access.strides[down].is(1) && access.strides[across].hint() >= patches.width;
  });
  if (!transposes || !divides(patches.width, kernel.axes[across].size)) return kernel;
  for (const int64_t height : patches.heights) {
    if (!divides(height, kernel.axes[down].size)) continue;
    te::split_axis(kernel, down, height);
    te::split_axis(kernel, across, patches.width);
    const auto put_patch_last = [&](auto& items) { std::rotate(items.end() - 4, items.end() - 2, items.end()); };
    put_patch_last(kernel.axes);
    for (te::Access& access : kernel.accesses) put_patch_last(access.strides);
    break;
  }
  return kernel;
}

/// Whether every access that is adjacent along the axis can move `count` elements at once.
bool can_pack(const te::Kernel& kernel, int axis, int64_t count) {
  // A flip's strides are negative, and so are their remainders.
  const auto aligned = [&](Sym elements) {
    const Sym rest = elements % count;
    return decide_at_most(rest * rest, 0);
  };
  return aligned(kernel.axes[axis].size) && std::ranges::all_of(kernel.accesses, [&](const te::Access& access) {
           if (access.buffer < 0 || !access.strides[axis].is(1)) return true;
           for (int other = 0; other < std::ssize(kernel.axes); ++other) {
             if (other != axis && !aligned(access.strides[other])) return false;
           }
           return aligned(access.offset) && aligned(access.gather_step);
         });
}

bool wants_more_lanes(const te::Kernel& kernel, int axis, const CostModel::CudaLanes& limits) {
  if (kernel.accesses.size() > limits.most_accesses_if_narrow) return false;
  if (kernel.points() < limits.fewest_points_if_narrow) return false;
  return std::ranges::any_of(kernel.accesses, [&](const te::Access& access) {
    return access.strides[axis].is(1) && c10::elementSize(access.dtype) < sizeof(float);
  });
}

CudaSchedule::Lanes choose_lanes(const te::Kernel& kernel, const CostModel& costs) {
  const CostModel::CudaLanes& limits = costs.cuda_lanes;
  const int axis = te::lane_axis_of(kernel, costs);
  if (axis < 0) return {};
  if (decide_at_most(kernel.count(false) * kernel.count(true), limits.small_kernel_points)) return {.axis = axis};
  if (wants_more_lanes(kernel, axis, limits) && can_pack(kernel, axis, limits.count_if_narrow))
    return {.axis = axis, .count = limits.count_if_narrow};
  if (can_pack(kernel, axis, limits.count)) return {.axis = axis, .count = limits.count};
  if (decide_at_most(kernel.axes[axis].size, limits.longest_unspread_axis)) return {.axis = axis};
  return {.axis = axis, .count = limits.count, .step = kWarp};
}

/// Shapes the blocks of a kernel that reduces, and says whether to split it.
class ReductionShaper {
 public:
  ReductionShaper(const CudaUnits& units, const CostModel::CudaBlocks& blocks)
      : blocks_(blocks),
        inner_(bucket(units.inner)),
        outer_(bucket(units.outer)),
        has_changing_rows_(!units.inner.is_constant()) {}

  void shape(const te::Kernel& kernel, CudaSchedule& schedule) const {
    const bool in_rows = kernel.axes[schedule.lanes.axis].reduced;
    if (in_rows) {
      shape_rows(schedule);
    } else {
      shape_columns(schedule);
    }
    const te::Passes passes(kernel);
    const bool is_one_reducing_sweep = passes.count == 1 && !passes.reductions(kernel, 0).empty();
    schedule.can_split = is_one_reducing_sweep && is_worth_splitting(schedule.inner_threads);
    schedule.units_per_split = blocks_.units_per_split;
    if (schedule.can_split && !in_rows && inner_ >= blocks_.deep_column) deepen_columns(schedule);
  }

 private:
  /// A power of two that is at least the size, or else the last bucket.
  int64_t bucket(Sym size) const {
    if (size.is_constant())
      return std::min(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size.hint()))), blocks_.last_bucket);
    int64_t bound = blocks_.first_bucket;
    while (bound < blocks_.last_bucket && !decide_at_most(size, bound)) bound *= blocks_.bucket_growth;
    return std::min(bound, blocks_.last_bucket);
  }

  void shape_rows(CudaSchedule& schedule) const {
    const bool has_threads_to_spare = outer_ * inner_ >= blocks_.units_per_thread * blocks_.busy_threads;
    int64_t wanted = has_threads_to_spare ? inner_ / blocks_.units_per_thread : inner_;
    // A row that changes may fill little of its bucket. Its threads are then for a short one, and loop over a long one.
    const int64_t for_short_row = wanted / blocks_.bucket_growth;
    if (has_changing_rows_ && inner_ < blocks_.last_bucket &&
        outer_ * std::max(for_short_row, kWarp) >= blocks_.busy_threads)
      wanted = for_short_row;
    const bool has_many_rows = outer_ * blocks_.block >= blocks_.busy_threads;
    const int64_t most = has_many_rows && inner_ < blocks_.long_row ? blocks_.block : blocks_.large_block;
    schedule.inner_threads = std::clamp(wanted, std::min(inner_, kWarp), most);
    // Short rows share a block.
    schedule.outer_threads = std::max<int64_t>(blocks_.small_block / schedule.inner_threads, 1);
  }

  void shape_columns(CudaSchedule& schedule) const {
    const bool needs_more_blocks = inner_ * outer_ <= blocks_.busy_threads;
    const int64_t columns = std::min(outer_, needs_more_blocks ? blocks_.narrow_columns : blocks_.wide_columns);
    const bool is_one_thread_each = outer_ >= blocks_.many_columns && inner_ <= blocks_.short_column;
    schedule.inner_threads = is_one_thread_each ? 1 : std::min(inner_, blocks_.block / columns);
    // Short columns leave room for more of them.
    schedule.outer_threads = std::max(columns, blocks_.block / schedule.inner_threads);
  }

  bool is_worth_splitting(int64_t inner_threads) const {
    const bool has_the_work = inner_ > inner_threads * blocks_.units_per_split * blocks_.too_few_splits;
    const bool is_idle = outer_ * inner_threads < blocks_.busy_threads;
    return has_the_work && is_idle;
  }

  /// One block reads all the partial results of its columns, so narrow and deep blocks leave it the least to do.
  void deepen_columns(CudaSchedule& schedule) const {
    const bool is_packed = schedule.lanes.count > 1 && schedule.lanes.step == 1;
    if (is_packed) schedule.outer_threads = std::min(schedule.outer_threads, blocks_.narrow_columns);
    schedule.inner_threads = blocks_.large_block / schedule.outer_threads;
  }

  const CostModel::CudaBlocks& blocks_;
  /// The buckets of the two numbers of units.
  int64_t inner_, outer_;
  bool has_changing_rows_;
};

int64_t pointwise_block(const CudaUnits& units, const CostModel::CudaBlocks& blocks) {
  return decide_at_most(units.outer, blocks.few_pointwise_units) ? blocks.small_block : blocks.block;
}

int unrolling_of(int64_t body_size, const CostModel::CudaUnrolling& limits) {
  if (body_size <= limits.small_body) return limits.small_body_factor;
  if (body_size <= limits.medium_body) return limits.medium_body_factor;
  return 1;
}

/// Assumes: the block is shaped.
void choose_sweep_loops(const te::Kernel& kernel, const CudaUnits& units, const CostModel& costs,
                        CudaSchedule& schedule) {
  const auto trips_are_at_most = [&](int64_t trips) {
    return units.inner.is_constant() && units.inner.hint() <= trips * schedule.inner_threads;
  };
  schedule.unrolls_whole_sweeps = !schedule.can_split && trips_are_at_most(costs.cuda_unrolling.most_whole_trips);
  schedule.sweep_unrolling = unrolling_of(std::ssize(kernel.exprs) * schedule.lanes.count, costs.cuda_unrolling);
  schedule.merge_unrolling = costs.cuda_unrolling.merge_factor;
  schedule.has_long_sums = !trips_are_at_most(costs.sums.additions_per_settling);
  schedule.additions_per_settling = costs.sums.additions_per_settling;
}

/// Whether unsigned 32-bit integers hold every index, and every size that the kernel is given.
bool fits_32_bits(const te::Kernel& kernel) {
  // This bounds every axis and number of units, and leaves room for the spare threads past their ends.
  constexpr int64_t kMostPoints = 1 << 30;
  if (!decide_at_most(kernel.count(false) * kernel.count(true), kMostPoints)) return false;
  // Only a 64-bit unsigned index wraps as a pointer does, so nothing may be negative.
  const auto fits = [](Sym size) { return at_most(0, size) && decide_at_most(size, INT32_MAX); };
  for (const te::Expr& expr : kernel.exprs) {
    if (expr.op == te::Op::Size && !fits(kernel.sizes[expr.payload])) return false;
    if (expr.op == te::Op::Index && !fits(kernel.accesses[expr.payload].offset)) return false;
  }
  for (const te::Access& access : kernel.accesses) {
    Sym reach = 0;
    for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
      if (!at_most(0, access.strides[axis])) return false;
      reach = reach + access.strides[axis] * kernel.axes[axis].size;
    }
    if (!decide_at_most(reach, INT32_MAX)) return false;
  }
  return true;
}

}  // namespace

CudaUnits::CudaUnits(const te::Kernel& kernel, const CudaSchedule::Lanes& lanes) {
  for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
    Sym units = kernel.axes[axis].size;
    if (axis == lanes.axis) {
      // Lanes that lie apart come in whole warps.
      units = lanes.step == 1 ? units / lanes.count : ceil_div(units, lanes.count * kWarp) * kWarp;
      along_lanes = units;
    }
    Sym& total = kernel.axes[axis].reduced ? inner : outer;
    total = total * units;
  }
}

te::Kernel prepare_for_cuda(const te::Kernel& kernel, const CostModel& costs) {
  const te::Kernel expanded = te::expand_intrinsics(kernel, {te::Op::Sigmoid});
  return tile_transpose(te::move_as_bits(expanded, {c10::kHalf, c10::kBFloat16}), costs.cuda_patches);
}

CudaSchedule choose_cuda_schedule(const te::Kernel& kernel, const CostModel& costs) {
  CudaSchedule schedule;
  schedule.lanes = choose_lanes(kernel, costs);
  const CudaUnits units(kernel, schedule.lanes);
  if (kernel.reduces()) {
    ReductionShaper(units, costs.cuda_blocks).shape(kernel, schedule);
  } else {
    schedule.outer_threads = pointwise_block(units, costs.cuda_blocks);
  }
  if (te::Passes(kernel).count > 0) choose_sweep_loops(kernel, units, costs, schedule);
  schedule.has_wide_indices = !fits_32_bits(kernel);
  return schedule;
}

std::ostream& operator<<(std::ostream& out, const CudaSchedule& schedule) {
  out << "lanes " << schedule.lanes.count << " along axis " << schedule.lanes.axis;
  if (schedule.lanes.step > 1) out << " a warp apart";
  out << ", block " << schedule.outer_threads << " x " << schedule.inner_threads;
  if (schedule.can_split) out << ", can split";
  if (schedule.unrolls_whole_sweeps) {
    out << ", unrolled whole";
  } else if (schedule.sweep_unrolling > 1) {
    out << ", unrolled by " << schedule.sweep_unrolling;
  }
  if (schedule.has_long_sums) out << ", long sums";
  return out << (schedule.has_wide_indices ? ", 64-bit indices" : ", 32-bit indices");
}

}  // namespace braid
