#include "lowering/codegen/cpu/cpu_schedule.h"

#include <algorithm>
#include <ostream>

#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

// A size that changes counts as unknown here. A guard on it would compile again at the first run on its other side.
bool is_known_at_least(Sym size, int64_t bound) { return size.is_constant() && size.hint() >= bound; }
bool is_known_at_most(Sym size, int64_t bound) { return size.is_constant() && size.hint() <= bound; }

/// Vectors wider than a register are slow, so 64-bit values that differ between lanes halve the lanes.
int lane_bytes(const te::Kernel& kernel, int lane_axis) {
  const std::vector<bool> differs = te::changes_along(kernel, lane_axis);
  for (size_t id = 0; id < differs.size(); ++id) {
    if (differs[id] && c10::elementSize(kernel.exprs[id].type) == sizeof(double)) return sizeof(double);
  }
  return sizeof(float);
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
    schedule.lane_bytes = lane_bytes(kernel_, lane_axis_);
    schedule.walks_down_tiles = transposes();
    schedule.tile = tile();
    schedule.takes_any_length = is_flat();
    schedule.tail = tail();
    schedule.unrolling = unrolling(schedule.tail);
    schedule.can_split = can_split(schedule.tile);
    schedule.has_long_sums = has_long_sums();
    schedule.additions_per_settling = costs_.sums.additions_per_settling;
    schedule.kept = kept_values();
    return schedule;
  }

 private:
  bool is_flat() const { return kernel_.axes.size() == 1 && passes_.count <= 1; }
  bool reduces_columns() const { return kernel_.reduces() && !axes_.in_rows; }

  /// Whether some access is far apart between lanes, and adjacent between rows.
  bool transposes() const {
    if (kernel_.reduces() || axes_.outer.empty()) return false;
    return std::ranges::any_of(kernel_.accesses, [&](const te::Access& access) {
      return access.strides[lane_axis_].hint() >= costs_.cpu_loops.transposing_stride &&
             access.strides[axes_.outer.back()].is(1);
    });
  }

  int64_t tile() const {
    const CostModel::CpuLoops& loops = costs_.cpu_loops;
    if (transposes()) return loops.transposing_tile;
    if (!reduces_columns()) return loops.tile;
    const bool has_several_tiles = is_known_at_least(axes_.length, loops.column_tile + 1);
    if (has_several_tiles && is_known_at_least(kernel_.count(true), loops.many_rows)) return loops.page_tile;
    return loops.column_tile;
  }

  CpuSchedule::Tail tail() const {
    using enum CpuSchedule::Tail;
    const bool is_whole = axes_.length.is_constant() && axes_.length.hint() % kMostCpuLanes == 0;
    const bool is_in_place =
        std::ranges::any_of(kernel_.stores, [&](const te::Store& store) { return kernel_.is_loaded(store.access); });
    if (is_in_place) return is_whole ? None : Partial;
    // A flat kernel steps back even if it need not, so that it shares its code with those of other lengths.
    if (is_whole && !is_flat()) return None;
    return is_known_at_least(axes_.length, kMostCpuLanes) ? StepsBack : Partial;
  }

  int unrolling(CpuSchedule::Tail tail) const {
    const bool is_short = kernel_.exprs.size() <= costs_.cpu_loops.short_body && tail == CpuSchedule::Tail::None;
    return reduces_columns() && is_short ? costs_.cpu_loops.short_body_unrolling : 1;
  }

  bool can_split(int64_t tile) const {
    if (passes_.count != 1 || passes_.reductions(kernel_, 0).empty()) return false;
    const auto runs_once = [&](int axis) { return kernel_.axes[axis].size.is(1); };
    const bool is_one_chunk =
        std::ranges::all_of(axes_.reduced, runs_once) && (!axes_.in_rows || is_known_at_most(axes_.length, tile));
    return !is_one_chunk;
  }

  /// Whether a plain running sum in each lane would be less accurate than eager's.
  bool has_long_sums() const {
    const bool is_one_row = axes_.in_rows && axes_.reduced.empty();
    return !is_known_at_most(kernel_.count(true), is_one_row ? costs_.sums.short_row : costs_.sums.short_column);
  }

  std::vector<std::vector<int>> kept_values() const {
    std::vector<std::vector<int>> by_sweep(passes_.count);
    if (!axes_.reduced.empty() || !is_known_at_most(axes_.length, costs_.cpu_loops.longest_kept_row)) return by_sweep;
    std::vector<int> so_far;
    for (int sweep = 0; sweep < passes_.count; ++sweep) {
      by_sweep[sweep] = worth_keeping(sweep, so_far);
      so_far.insert(so_far.end(), by_sweep[sweep].begin(), by_sweep[sweep].end());
    }
    return by_sweep;
  }

  /// Costly values that this sweep is the first to compute and a later one needs again.
  std::vector<int> worth_keeping(int sweep, const std::vector<int>& already_kept) const {
    std::vector<bool> needed_now(kernel_.exprs.size());
    for (const int root : passes_.roots(kernel_, sweep)) needed_now[root] = true;
    std::vector<bool> needed_later(kernel_.exprs.size());
    for (int later = sweep + 1; later < passes_.count; ++later) {
      for (const int root : passes_.roots(kernel_, later)) needed_later[root] = true;
    }
    // Users come first, since later sweeps have no need for the operands of a value that is kept.
    std::vector<int> chosen;
    for (int id = static_cast<int>(kernel_.exprs.size()); id-- > 0;) {
      if (!passes_.varies[id] || std::ranges::count(already_kept, id) > 0) continue;
      const bool is_costly = te::traits(kernel_.exprs[id].op).cost >= costs_.cpu_loops.kept_compute;
      const bool has_room = already_kept.size() + chosen.size() < costs_.cpu_loops.most_kept;
      const bool keeps = needed_now[id] && needed_later[id] && is_costly && has_room;
      if (keeps) chosen.push_back(id);
      for (const int operand : kernel_.exprs[id].operands()) {
        if (needed_now[id]) needed_now[operand] = true;
        if (needed_later[id] && !keeps) needed_later[operand] = true;
      }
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
  return schedule;
}

std::ostream& operator<<(std::ostream& out, const CpuSchedule& schedule) {
  constexpr std::array kTails{"no tail", "tail steps back", "partial tail", "peeled tail"};
  out << "lanes of " << schedule.lane_bytes << " bytes along axis " << schedule.lane_axis << ", tile " << schedule.tile
      << ", " << kTails[static_cast<size_t>(schedule.tail)];
  if (schedule.walks_down_tiles) out << ", walks down tiles";
  if (schedule.takes_any_length) out << ", any length";
  if (schedule.unrolling > 1) out << ", unrolled by " << schedule.unrolling;
  if (schedule.can_split) out << ", can split";
  if (schedule.has_long_sums) out << ", long sums";
  for (size_t sweep = 0; sweep < schedule.kept.size(); ++sweep) {
    for (const int id : schedule.kept[sweep]) out << ", sweep " << sweep << " keeps v" << id;
  }
  return out;
}

}  // namespace braid
