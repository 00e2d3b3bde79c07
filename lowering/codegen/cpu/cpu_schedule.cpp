#include "lowering/codegen/cpu/cpu_schedule.h"

#include <algorithm>
#include <ostream>
#include <set>

#include "lowering/codegen/cpu/byte_lanes.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

// A symbolic size counts as unknown here. A guard on it would force another compile as soon as it crossed the bound.
bool is_known_at_least(Sym size, int64_t bound) { return size.is_constant() && size.hint() >= bound; }
bool is_known_at_most(Sym size, int64_t bound) { return size.is_constant() && size.hint() <= bound; }

/// Vectors wider than a register are slow, so a kernel with 64-bit values that vary by lane gets half as many lanes.
int lane_bytes(const te::Kernel& kernel, int lane_axis) {
  std::vector<bool> fills_lanes = te::changes_along(kernel, lane_axis);
  for (const te::Store& store : kernel.stores) {
    if (lane_axis >= 0 && kernel.accesses[store.access].moves_along(lane_axis)) fills_lanes[store.value] = true;
  }
  for (size_t id = 0; id < kernel.exprs.size(); ++id) {
    const te::Expr& expr = kernel.exprs[id];
    if ((fills_lanes[id] || expr.accumulates()) && c10::elementSize(expr.type) == sizeof(double)) return sizeof(double);
  }
  return sizeof(float);
}

/// What it takes to compute each marked value from those that are not marked.
std::vector<int> compute_behind(const te::Kernel& kernel, const std::vector<bool>& is_marked, int most) {
  std::vector<int> compute(kernel.exprs.size());
  for (size_t id = 0; id < compute.size(); ++id) {
    if (!is_marked[id]) continue;
    compute[id] = te::traits(kernel.exprs[id].op).cost;
    for (const int operand : kernel.exprs[id].operands()) compute[id] += compute[operand];
    compute[id] = std::min(compute[id], most);
  }
  return compute;
}

class CpuScheduler {
 public:
  CpuScheduler(const te::Kernel& kernel, const CostModel& costs)
      : kernel_(kernel),
        costs_(costs),
        passes_(kernel),
        lane_axis_(te::lane_axis_of(kernel, costs)),
        axes_(kernel, lane_axis_) {}

  CpuSchedule choose() const {
    CpuSchedule schedule;
    schedule.lane_axis = lane_axis_;
    const bool fills_byte_lanes = !is_known_at_most(axes_.length, register_bytes() - 1);
    schedule.lane_bytes =
        fills_byte_lanes && computes_in_bytes(kernel_, lane_axis_) ? 1 : lane_bytes(kernel_, lane_axis_);
    schedule.patched = transposed_accesses();
    const CostModel::CpuLoops& loops = costs_.cpu_loops;
    schedule.patch_rows = loops.patch_rows;
    schedule.tile = schedule.patched.empty() ? tile() : loops.patch_tile;
    schedule.streams_stores = !schedule.patched.empty() && kernel_.points() >= loops.fewest_streamed_points;
    if (schedule.streams_stores) schedule.patch_rows = schedule.tile = loops.streamed_patch_side;
    schedule.takes_any_length = is_flat();
    schedule.tail = tail(schedule);
    schedule.rows_prefetched = rows_prefetched(schedule);
    schedule.can_split = can_split(schedule.tile);
    schedule.kept_length = kept_length();
    schedule.kept.resize(passes_.count);
    std::vector<bool> is_computed = passes_.varies;
    if (axes_.in_columns) schedule.hoisted = worth_hoisting();
    for (int sweep = 0; sweep < passes_.count; ++sweep) {
      schedule.bundles.push_back(bundle(sweep, is_computed, schedule.lanes()));
      if (schedule.kept_length > 0) schedule.kept[sweep] = worth_keeping(sweep, is_computed);
      for (const int id : schedule.kept[sweep]) is_computed[id] = false;
    }
    if (axes_.in_rows && passes_.count == 1 && schedule.bundles[0] == 1)
      schedule.scanned_first = worth_scanning_first();
    return schedule;
  }

 private:
  bool is_flat() const { return kernel_.axes.size() == 1 && passes_.count <= 1; }

  /// Those that are far apart between lanes, and adjacent between rows.
  std::vector<int> transposed_accesses() const {
    const CostModel::CpuLoops& loops = costs_.cpu_loops;
    std::vector<int> found;
    if (kernel_.reduces() || axes_.outer.empty() || kernel_.points() < loops.fewest_patched_points) return found;
    const int down = axes_.outer.back();
    if (std::min(kernel_.axes[down].size.hint(), axes_.length.hint()) < loops.shortest_patch_side) return found;
    for (int index = 0; index < std::ssize(kernel_.accesses) && found.size() < loops.most_patches; ++index) {
      const te::Access& access = kernel_.accesses[index];
      const bool is_transposed = access.strides[down].is(1) && access.strides[lane_axis_].hint() > 1;
      if (access.buffer >= 0 && !access.is_gathered() && is_transposed) found.push_back(index);
    }
    return found;
  }

  int64_t tile() const {
    const CostModel::CpuLoops& loops = costs_.cpu_loops;
    if (!axes_.in_columns) return loops.tile;
    if (kernel_.scans() && is_known_at_most(kernel_.count(false), loops.most_columns_in_scanned_tiles))
      return loops.scanned_tile;
    const bool has_several_tiles = is_known_at_least(axes_.length, loops.column_tile + 1);
    if (has_several_tiles && is_known_at_least(kernel_.count(true), loops.many_rows)) return loops.page_tile;
    return loops.column_tile;
  }

  CpuSchedule::Tail tail(const CpuSchedule& schedule) const {
    using enum CpuSchedule::Tail;
    const bool is_whole = is_constant_multiple(axes_.length, schedule.lanes());
    const bool is_in_place =
        std::ranges::any_of(kernel_.stores, [&](const te::Store& store) { return kernel_.is_loaded(store.access); });
    const bool sums_along_lanes =
        axes_.in_rows && (kernel_.scans() || std::ranges::any_of(kernel_.exprs, depends_on_order));
    const bool can_step_back = !is_in_place && !sums_along_lanes && schedule.patched.empty() &&
                               is_known_at_least(axes_.length, schedule.lanes());
    // A flat kernel steps back even if it need not, so that it shares its code with those of other lengths.
    if (can_step_back && (is_flat() || !is_whole)) return StepsBack;
    if (is_whole) return None;
    const bool has_short_rows =
        !axes_.outer.empty() && is_known_at_most(axes_.length, costs_.cpu_loops.longest_peeled_row);
    return has_short_rows && !kernel_.reduces() ? Peeled : Partial;
  }

  /// The processor's own prefetcher rests while a sweep computes in cache, and cannot follow a patch's rows.
  int64_t rows_prefetched(const CpuSchedule& schedule) const {
    const CostModel::CpuLoops& loops = costs_.cpu_loops;
    if (kernel_.points() < loops.fewest_prefetched_points || schedule.streams_stores) return 0;
    if (axes_.in_columns) return loops.column_rows_prefetched;
    if (axes_.outer.empty()) return 0;
    if (!schedule.patched.empty()) return loops.patch_rows_prefetched;
    return passes_.count > 1 && axes_.reduced.empty() && axes_.length.hint() <= loops.longest_kept_row ? 1 : 0;
  }

  bool can_split(int64_t tile) const {
    if (passes_.count != 1 || passes_.reductions(kernel_, 0).empty()) return false;
    if (!kernel_.may_split(kernel_.axes.size() - 1)) return false;
    const auto runs_once = [&](int axis) { return kernel_.axes[axis].size.is(1); };
    const bool is_one_chunk =
        std::ranges::all_of(axes_.reduced, runs_once) && (!axes_.in_rows || is_known_at_most(axes_.length, tile));
    return !is_one_chunk;
  }

  /// The marked values that the roots need, where the others are at hand.
  std::vector<bool> needed_for(const std::vector<int>& roots, const std::vector<bool>& is_computed) const {
    std::vector<bool> needed(kernel_.exprs.size());
    for (const int root : roots) needed[root] = is_computed[root];
    for (size_t id = needed.size(); id-- > 0;) {
      if (!needed[id]) continue;
      for (const int operand : kernel_.exprs[id].operands()) needed[operand] = is_computed[operand];
    }
    return needed;
  }

  int bundle(int sweep, const std::vector<bool>& is_computed, int64_t lanes) const {
    const CostModel::CpuLoops& loops = costs_.cpu_loops;
    const Sym vectors = axes_.in_rows ? axes_.length / lanes : kernel_.count(true);
    if (passes_.reductions(kernel_, sweep).empty() || is_known_at_most(vectors, 2 * loops.bundle) ||
        kernel_.points() < loops.fewest_bundled_points) {
      return 1;
    }
    const std::vector<bool> needed = needed_for(passes_.roots(kernel_, sweep), is_computed);
    int compute = 0;
    for (size_t id = 0; id < needed.size(); ++id)
      compute += needed[id] ? std::max(te::traits(kernel_.exprs[id].op).cost, 1) : 0;
    return compute <= loops.most_bundled_compute ? loops.bundle : 1;
  }

  /// Merging has already guarded a symbolic length against the same bound, so this guard causes no further compiles.
  int64_t kept_length() const {
    const int64_t longest = std::min(costs_.cpu_loops.longest_kept_row, costs_.merging.longest_swept_row);
    if (passes_.count < 2 || !axes_.reduced.empty() || !at_most(axes_.length, longest)) return 0;
    return axes_.length.is_constant() ? axes_.length.hint() : longest;
  }

  /// Costly values that this sweep computes and a later one needs again.
  std::vector<int> worth_keeping(int sweep, const std::vector<bool>& is_computed) const {
    const CostModel::CpuLoops& loops = costs_.cpu_loops;
    const std::vector<bool> needed_now = needed_for(passes_.roots(kernel_, sweep), is_computed);
    const std::vector<int> compute = compute_behind(kernel_, is_computed, loops.kept_compute);
    const auto kept_before =
        static_cast<size_t>(std::ranges::count(passes_.varies, true) - std::ranges::count(is_computed, true));
    std::vector<bool> needed_later(kernel_.exprs.size());
    for (int later = sweep + 1; later < passes_.count; ++later) {
      for (const int root : passes_.roots(kernel_, later)) needed_later[root] = true;
    }
    // Users come first, since later sweeps have no need for the operands of a value that is kept.
    std::vector<int> chosen;
    for (int id = static_cast<int>(kernel_.exprs.size()); id-- > 0;) {
      if (!needed_later[id] || !is_computed[id]) continue;
      if (needed_now[id] && compute[id] >= loops.kept_compute && kept_before + chosen.size() < loops.most_kept) {
        chosen.push_back(id);
        continue;
      }
      for (const int operand : kernel_.exprs[id].operands()) needed_later[operand] = true;
    }
    return chosen;
  }

  /// All the scans, if costly work follows the last of them.
  std::vector<int> worth_scanning_first() const {
    const std::vector<int> scans = passes_.scans(kernel_, 0);
    const std::vector<bool> feeds_a_scan = kernel_.reachable(scans);
    int compute = 0;
    for (size_t id = 0; id < feeds_a_scan.size(); ++id)
      compute += passes_.varies[id] && !feeds_a_scan[id] ? te::traits(kernel_.exprs[id].op).cost : 0;
    return compute > costs_.scans.hidden_compute ? scans : std::vector<int>();
  }

  /// Costly values that differ between columns only, and that the sweep needs.
  std::vector<int> worth_hoisting() const {
    std::vector<bool> is_of_column = te::changes_along(kernel_, lane_axis_);
    for (size_t id = 0; id < is_of_column.size(); ++id)
      is_of_column[id] = is_of_column[id] && !passes_.varies[id] && passes_.ready[id] == 0;
    const std::vector<int> compute = compute_behind(kernel_, is_of_column, costs_.cpu_loops.kept_compute);
    std::vector<int> used = passes_.roots(kernel_, 0);
    for (size_t id = 0; id < kernel_.exprs.size(); ++id) {
      if (passes_.varies[id]) std::ranges::copy(kernel_.exprs[id].operands(), std::back_inserter(used));
    }
    std::vector<int> chosen;
    for (const int id : std::set(used.begin(), used.end())) {
      if (compute[id] >= costs_.cpu_loops.kept_compute) chosen.push_back(id);
    }
    return chosen;
  }

  const te::Kernel& kernel_;
  const CostModel& costs_;
  te::Passes passes_;
  int lane_axis_;
  te::AxisRoles axes_;
};

}  // namespace

bool depends_on_order(const te::Expr& expr) {
  return (expr.op == te::Op::ReduceSum || expr.op == te::Op::ReduceProd) && c10::isFloatingType(expr.type);
}

CpuWork::CpuWork(const te::Kernel& kernel, const CpuSchedule& schedule)
    : points(kernel.count(false) * kernel.count(true)) {
  const te::AxisRoles axes(kernel, schedule.lane_axis);
  const Sym tiles = (axes.length + (schedule.tile - 1)) / schedule.tile;
  items = axes.in_rows ? 1 : tiles;
  for (const int axis : axes.outer) {
    const int64_t rows = axis == axes.outer.back() && !schedule.patched.empty() ? schedule.patch_rows : 1;
    items = items * ((kernel.axes[axis].size + (rows - 1)) / rows);
  }
  // A vector of floats has the most lanes, and they widen to doubles.
  accumulator_bytes = axes.in_rows ? kMostCpuLanes * static_cast<int64_t>(sizeof(double))
                                   : schedule.tile * kMostAccumulatorBytesOfALane;
  if (!schedule.can_split) return;
  max_splits = axes.in_rows ? tiles : 1;
  for (const int axis : axes.reduced) max_splits = max_splits * kernel.axes[axis].size;
  partial_bytes = std::ranges::count_if(kernel.exprs, te::is_reduction, &te::Expr::op) * accumulator_bytes;
}

CpuSchedule choose_cpu_schedule(const te::Kernel& kernel, const CostModel& costs) {
  return CpuScheduler(kernel, costs).choose();
}

CpuSchedule epilogue_schedule(const te::Kernel& kernel, const CostModel& costs) {
  CpuSchedule schedule;
  schedule.lane_axis = static_cast<int>(kernel.axes.size()) - 1;
  schedule.lane_bytes = lane_bytes(kernel, schedule.lane_axis);
  schedule.tile = costs.cpu_loops.tile;
  schedule.takes_any_length = schedule.has_one_tile = true;
  schedule.tail = CpuSchedule::Tail::Peeled;
  const auto is_of_column = [](const te::Access& access) { return !access.moves_along(0) && access.moves_along(1); };
  schedule.goes_down_columns = kernel.axes.size() == 2 &&
                               is_known_at_most(kernel.axes[1].size, costs.cpu_loops.widest_row_taken_by_columns) &&
                               std::ranges::any_of(kernel.accesses, is_of_column);
  return schedule;
}

std::ostream& operator<<(std::ostream& out, const CpuSchedule& schedule) {
  constexpr std::array kTails{"no tail", "tail steps back", "partial tail", "peeled tail"};
  out << "lanes of " << schedule.lane_bytes << " bytes along axis " << schedule.lane_axis << ", tile " << schedule.tile
      << ", " << kTails[static_cast<size_t>(schedule.tail)];
  if (!schedule.patched.empty())
    out << ", patches of " << schedule.patch_rows << " rows for " << c10::ArrayRef(schedule.patched);
  if (schedule.streams_stores) out << ", streams its stores";
  if (schedule.goes_down_columns) out << ", down the columns";
  if (schedule.takes_any_length) out << ", any length";
  if (schedule.rows_prefetched > 0) out << ", prefetches " << schedule.rows_prefetched << " rows ahead";
  for (const int id : schedule.hoisted) out << ", hoists v" << id;
  for (const int id : schedule.scanned_first) out << ", scans v" << id << " first";
  if (schedule.can_split) out << ", can split";
  for (size_t sweep = 0; sweep < schedule.kept.size(); ++sweep) {
    if (schedule.bundles[sweep] > 1) out << ", sweep " << sweep << " bundles " << schedule.bundles[sweep];
    for (const int id : schedule.kept[sweep]) out << ", sweep " << sweep << " keeps v" << id;
  }
  return out;
}

}  // namespace braid
