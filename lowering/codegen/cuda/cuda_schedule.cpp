#include "lowering/codegen/cuda/cuda_schedule.h"

#include <algorithm>
#include <bit>
#include <ostream>

#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

/// Finds an access that is strided along the lane axis, and returns the axis along which it is contiguous, or -1.
int transposed_axis(const te::Kernel& kernel, int lane_axis, const CostModel::CudaPatches& patches) {
  if (kernel.reduces() || kernel.points() < patches.fewest_points) return -1;
  if (kernel.axes[lane_axis].size.hint() < patches.width) return -1;
  for (const te::Access& access : kernel.accesses) {
    if (access.buffer < 0 || access.strides[lane_axis].hint() < patches.short_height) continue;
    for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
      if (access.strides[axis].is(1) && kernel.axes[axis].size.hint() >= patches.short_height) return axis;
    }
  }
  return -1;
}

/// Finds a tiny unreduced axis along which most of a reduction's input stays the same, as a weight does for a few rows.
/// With separate threads for each index of it, that input would be read several times.
std::optional<size_t> axis_that_repeats_reading(const te::Kernel& kernel, const CostModel& costs) {
  const auto free_axes = std::ranges::count(kernel.axes, false, &te::Axis::reduced);
  if (!kernel.reduces() || free_axes < 2 || kernel.points() < costs.loops.fewest_points_to_unroll) return std::nullopt;
  for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
    const te::Axis& candidate = kernel.axes[axis];
    if (candidate.reduced || !te::is_tiny(candidate, costs) ||
        std::ssize(kernel.accesses) * candidate.size.hint() > costs.loops.most_unrolled_accesses)
      continue;
    int64_t shared_bytes = 0, own_bytes = 0;
    for (const te::Access& access : kernel.accesses) {
      if (access.buffer >= 0) (access.moves_along(axis) ? own_bytes : shared_bytes) += kernel.footprint(access);
    }
    if (shared_bytes > own_bytes) return axis;
  }
  return std::nullopt;
}

bool is_multiple(Sym elements, int64_t count) {
  // A flip's strides are negative, and so are their remainders.
  const Sym rest = elements % count;
  return decide_at_most(rest * rest, 0);
}

bool has_adjacent_lanes(const te::Access& access, int axis) { return access.buffer >= 0 && access.strides[axis].is(1); }

/// Whether every access that is adjacent along the axis can move `count` elements at once.
bool can_pack(const te::Kernel& kernel, int axis, int64_t count) {
  return is_multiple(kernel.axes[axis].size, count) &&
         std::ranges::all_of(kernel.accesses, [&](const te::Access& access) {
           if (!has_adjacent_lanes(access, axis)) return true;
           for (int other = 0; other < std::ssize(kernel.axes); ++other) {
             if (other != axis && !is_multiple(access.strides[other], count)) return false;
           }
           return is_multiple(access.offset, count) && is_multiple(access.gather_step, count);
         });
}

/// Whether the two are aligned at the same indices. That costs no guard, so a new size or offset compiles nothing.
bool are_aligned_alike(const te::Access& a, const te::Access& b, int64_t count) {
  const auto alike = [&](const Sym& x, const Sym& y) {
    return x.identical(y) || (x.is_constant() && y.is_constant() && (x.hint() - y.hint()) % count == 0);
  };
  return alike(a.offset, b.offset) && std::ranges::equal(a.strides, b.strides, alike) && alike(a.gather_step, 0) &&
         alike(b.gather_step, 0);
}

/// Lanes that are aligned for the largest access, if that serves most of the bytes.
std::optional<CudaSchedule::Lanes> peeled_lanes(const te::Kernel& kernel, int axis, int64_t count,
                                                const CostModel::CudaLanes& limits) {
  // The order of a twin's sums may not depend on where its rows lie.
  if (kernel.twin != 0) return std::nullopt;
  // In a band a thread keeps its columns from row to row.
  if (kernel.band_axis()) return std::nullopt;
  const auto bytes_of = [&](const te::Access& access) {
    return has_adjacent_lanes(access, axis) ? kernel.footprint(access) : 0;
  };
  const auto largest = std::ranges::max_element(kernel.accesses, {}, bytes_of);
  for (size_t other = 0; other < kernel.axes.size() && !kernel.axes[axis].reduced; ++other) {
    // A thread keeps its columns for a whole sweep.
    if (kernel.axes[other].reduced && !is_constant_multiple(largest->strides[other], count)) return std::nullopt;
  }
  CudaSchedule::Lanes lanes{axis, count, 1, static_cast<int>(largest - kernel.accesses.begin())};
  int64_t unaligned_bytes = 0;
  for (int index = 0; index < std::ssize(kernel.accesses); ++index) {
    const te::Access& access = kernel.accesses[index];
    if (!has_adjacent_lanes(access, axis) || are_aligned_alike(access, *largest, count)) continue;
    lanes.unaligned.push_back(index);
    unaligned_bytes += bytes_of(access);
  }
  const bool pays = unaligned_bytes * limits.peeled_bytes_per_unaligned < bytes_of(*largest);
  return pays ? std::optional(lanes) : std::nullopt;
}

bool wants_more_lanes(const te::Kernel& kernel, int axis, const CostModel::CudaLanes& limits) {
  if (kernel.accesses.size() > limits.most_accesses_if_narrow) return false;
  if (kernel.points() < limits.fewest_points_if_narrow) return false;
  return std::ranges::any_of(kernel.accesses, [&](const te::Access& access) {
    return access.strides[axis].is(1) && c10::elementSize(access.dtype) < sizeof(float);
  });
}

/// Chooses the lanes and the patches.
CudaSchedule share_out_points(const te::Kernel& kernel, const CostModel& costs) {
  const CostModel::CudaLanes& limits = costs.cuda_lanes;
  const CostModel::CudaPatches& patches = costs.cuda_patches;
  const int axis = te::lane_axis_of(kernel, costs);
  if (axis < 0) return {};
  if (decide_at_most(kernel.count(false) * kernel.count(true), limits.small_kernel_points))
    return {.lanes = {.axis = axis}};

  CudaSchedule::Patch patch{.axis = transposed_axis(kernel, axis, patches)};
  if (patch.axis >= 0)
    patch.rows = kernel.axes[patch.axis].size.hint() >= patches.tall_axis ? patches.height : patches.short_height;
  const int64_t most_lanes = wants_more_lanes(kernel, axis, limits) ? limits.count_if_narrow : limits.count;
  for (const int64_t count : {most_lanes, limits.count}) {
    if (!can_pack(kernel, axis, count)) continue;
    patch.units = patch.axis >= 0 ? patches.width / count : 1;
    return {.lanes = {axis, count}, .patch = patch};
  }
  if (patch.axis >= 0) {
    patch.units = patches.unpacked_units;
    return {.lanes = {axis, limits.count, patch.units}, .patch = patch};
  }
  const bool scans_rows = kernel.scans() && kernel.axes[axis].reduced;
  if (scans_rows || decide_at_most(kernel.axes[axis].size, limits.longest_unspread_axis))
    return {.lanes = {.axis = axis}};
  return {.lanes =
              peeled_lanes(kernel, axis, most_lanes, limits).value_or(CudaSchedule::Lanes{axis, limits.count, kWarp})};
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
    if (kernel.scans()) {
      schedule.inner_threads = in_rows ? std::min(inner_, kWarp) : 1;
      schedule.outer_threads = blocks_.small_block / schedule.inner_threads;
      return;
    }
    if (const std::optional<int> band = kernel.band_axis()) {
      // As many threads on a row as can be, since each trip of a sweep takes registers for the band's sums.
      schedule.inner_threads = std::min(inner_, blocks_.large_block);
      schedule.outer_threads = std::min(blocks_.large_block / schedule.inner_threads, kernel.axes[*band].size.hint());
      return;
    }
    if (in_rows) {
      shape_rows(schedule);
    } else {
      shape_columns(schedule);
    }
    const te::Passes passes(kernel);
    const bool is_one_reducing_sweep = passes.count == 1 && !passes.reductions(kernel, 0).empty();
    const bool has_plain_totals = std::ranges::count(kernel.exprs, te::Op::ReduceExpSum, &te::Expr::op) == 0;
    schedule.can_split = is_one_reducing_sweep && has_plain_totals && is_worth_splitting(schedule.inner_threads);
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
    // A row whose length varies may fill little of its bucket. So its threads suit a short row, and loop.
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
  schedule.unrolls_whole_sweeps = kernel.band_axis() || (!schedule.can_split && !kernel.scans() &&
                                                         trips_are_at_most(costs.cuda_unrolling.most_whole_trips));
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

CudaUnits::CudaUnits(const te::Kernel& kernel, const CudaSchedule& schedule) {
  const CudaSchedule::Lanes& lanes = schedule.lanes;
  const auto round_up = [](Sym size, int64_t multiple) {
    return multiple > 1 ? ceil_div(size, multiple) * multiple : size;
  };
  for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
    Sym units = kernel.axes[axis].size;
    if (axis == lanes.axis) {
      if (lanes.peeled_for >= 0) {
        units = ceil_div(units, lanes.count) + 1;
      } else if (lanes.step > 1) {
        units = ceil_div(units, lanes.count * lanes.step) * lanes.step;
      } else {
        units = units / lanes.count;
      }
      along_lanes = units = round_up(units, schedule.patch.units);
    } else if (axis == schedule.patch.axis) {
      along_patches = units = round_up(units, schedule.patch.rows);
    }
    Sym& total = kernel.axes[axis].reduced ? inner : outer;
    total = total * units;
  }
}

te::Kernel prepare_for_cuda(te::Kernel kernel) {
  if (const std::optional<size_t> axis = axis_that_repeats_reading(kernel, cuda_costs()))
    kernel = te::unroll_axis(kernel, *axis);
  if (kernel.count(true).hint() > cuda_costs().cuda_softmax.longest_row_swept_apart)
    kernel = te::sum_exponentials_online(kernel);
  return te::move_as_bits(te::expand_intrinsics(kernel, {te::Op::Sigmoid}), {c10::kHalf, c10::kBFloat16});
}

CudaSchedule choose_cuda_schedule(const te::Kernel& kernel, const CostModel& costs) {
  CudaSchedule schedule = share_out_points(kernel, costs);
  const CudaUnits units(kernel, schedule);
  if (kernel.reduces()) {
    ReductionShaper(units, costs.cuda_blocks).shape(kernel, schedule);
  } else {
    schedule.outer_threads = pointwise_block(units, costs.cuda_blocks);
  }
  if (te::Passes(kernel).count > 0) choose_sweep_loops(kernel, units, costs, schedule);
  schedule.has_wide_indices = !fits_32_bits(kernel) || !decide_at_most(units.outer, INT32_MAX);
  return schedule;
}

std::ostream& operator<<(std::ostream& out, const CudaSchedule& schedule) {
  out << "lanes " << schedule.lanes.count << " along axis " << schedule.lanes.axis;
  if (schedule.lanes.step > 1) out << ", " << schedule.lanes.step << " apart";
  if (schedule.lanes.peeled_for >= 0) out << ", peeled";
  if (schedule.patch.axis >= 0) out << ", patches of " << schedule.patch.rows << " x " << schedule.patch.units;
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
