#include "lowering/passes/merge_kernels.h"

#include <algorithm>

#include "lowering/passes/procedure.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

using te::Access;
using te::Kernel;

/// One of the two kernels that are being aligned.
struct AlignedKernel {
  std::vector<int> unpaired() const {
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
      if (std::ranges::count(paired, axis) == 0) axes.push_back(axis);
    }
    return axes;
  }

  /// The unpaired axis along which the access moves with the smallest stride, or -1.
  int finest_unpaired(size_t access_index) const {
    const Access& access = kernel.accesses[access_index];
    int finest = -1;
    for (const int axis : unpaired()) {
      if (!access.moves_along(axis)) continue;
      if (finest < 0 || access.strides[axis].hint() < access.strides[finest].hint()) finest = axis;
    }
    return finest;
  }

  /// Whether the unpaired axes are exactly the reduced ones.
  bool has_only_its_sweep_left() const {
    const std::vector<int> axes = unpaired();
    return std::ranges::count(kernel.axes, true, &te::Axis::reduced) == std::ssize(axes) &&
           std::ranges::all_of(axes, [&](int axis) { return kernel.axes[axis].reduced; });
  }

  /// Leaves `size` iterations in the axis, if it can. The rest become a new, unpaired axis.
  bool shorten(int axis, Sym size) {
    if (size.hint() == 1 || !kernel.may_split(axis) || !divides(size, kernel.axes[axis].size)) return false;
    te::split_axis(kernel, axis, size);
    return true;
  }

  Kernel& kernel;
  /// The k-th is the partner of the other kernel's k-th.
  std::vector<int> paired = {};
};

/// Pairs the axes of two kernels, splitting them until the partners have equal sizes. Any such pairing is a valid
/// loop nest; following shared accesses finds the one in which both kernels touch the same element at the same point.
///
/// Take y = exp(x) on a 6 x 8 matrix, and then the sums of y's rows:
///
///     first:  for i < 48:               y[i] = exp(x[i])
///     second: for r < 6, reduce c < 8:  s[r] += y[8r + c]
///
/// 1. `follow` walks the two accesses to y from the smallest stride up. Both i and c have stride 1, so i is split into
///    8 iterations, which pair with c, and a new axis of 6. That has stride 8, as r has, so those two pair as well.
/// 2. `complete` finds nothing left over.
/// 3. `unite` marks c's partner as reduced. The first kernel now has the loops of both.
class Alignment {
 public:
  Alignment(Kernel& first, Kernel& second) : first_{first}, second_{second} {}

  /// Pairs axes for as long as the two accesses move alike along them.
  void follow(size_t first_access, size_t second_access) {
    for (;;) {
      const int a = first_.finest_unpaired(first_access);
      const int b = second_.finest_unpaired(second_access);
      if (a < 0 || b < 0) return;
      const int64_t first_stride = first_.kernel.accesses[first_access].strides[a].hint();
      const int64_t second_stride = second_.kernel.accesses[second_access].strides[b].hint();
      if (first_stride != second_stride || !pair(a, b)) return;
    }
  }

  /// Pairs what is left, unless that is exactly one kernel's reduced axes, which the other then stays outside of.
  /// Returns whether the kernels have a common loop nest.
  bool complete() {
    for (;;) {
      const std::vector<int> a = first_.unpaired();
      const std::vector<int> b = second_.unpaired();
      if (a.empty() && b.empty()) return agree_on_reductions();
      if (a.empty()) return !first_.kernel.reduces() && second_.has_only_its_sweep_left();
      if (b.empty()) return !second_.kernel.reduces() && first_.has_only_its_sweep_left();
      const bool is_ambiguous = a.size() > 1 || b.size() > 1;
      if (is_ambiguous || !pair(a[0], b[0])) return false;
    }
  }

  /// Gives the first kernel all the axes, and returns the place of each of the second's among them.
  std::vector<size_t> unite() {
    Kernel& united = first_.kernel;
    const std::vector<te::Axis>& joining = second_.kernel.axes;
    std::vector<size_t> places(joining.size());
    for (size_t k = 0; k < first_.paired.size(); ++k) {
      const int a = first_.paired[k];
      const int b = second_.paired[k];
      places[b] = a;
      if (joining[b].reduced) united.axes[a].reduced = true;
    }
    for (const int b : second_.unpaired()) {
      places[b] = united.axes.size();
      united.axes.push_back(joining[b]);
      for (Access& access : united.accesses) access.strides.emplace_back(0);
    }
    return places;
  }

 private:
  bool pair(int a, int b) {
    if (!make_sizes_equal(a, b)) return false;
    first_.paired.push_back(a);
    second_.paired.push_back(b);
    return true;
  }

  bool make_sizes_equal(int a, int b) {
    const Sym first_size = first_.kernel.axes[a].size;
    const Sym second_size = second_.kernel.axes[b].size;
    if (same(first_size, second_size)) {
      // The first kernel's size is the one that stays, and a constant makes better code than a symbol.
      if (second_size.is_constant()) first_.kernel.axes[a].size = second_size;
      return true;
    }
    if (first_size.hint() > second_size.hint()) return first_.shorten(a, second_size);
    return second_.shorten(b, first_size);
  }

  /// A kernel's reductions all fold the same axes.
  bool agree_on_reductions() const {
    if (!first_.kernel.reduces() || !second_.kernel.reduces()) return true;
    return std::ranges::equal(first_.paired, second_.paired, [&](int a, int b) {
      return first_.kernel.axes[a].reduced == second_.kernel.axes[b].reduced;
    });
  }

  AlignedKernel first_, second_;
};

/// Accesses of the two kernels to one buffer: first those that must coincide, then the largest.
std::vector<std::pair<size_t, size_t>> links_between(const Kernel& first, const Kernel& second) {
  std::vector<std::pair<size_t, size_t>> links;
  for (size_t a = 0; a < first.accesses.size(); ++a) {
    for (size_t b = 0; b < second.accesses.size(); ++b) {
      if (first.accesses[a].buffer >= 0 && first.accesses[a].buffer == second.accesses[b].buffer)
        links.emplace_back(a, b);
    }
  }
  std::ranges::stable_sort(links, std::greater(), [&](const auto& link) {
    return std::pair(
        first.is_stored(static_cast<int>(link.first)) || second.is_stored(static_cast<int>(link.second)),
        std::min(first.footprint(first.accesses[link.first]), second.footprint(second.accesses[link.second])));
  });
  return links;
}

bool is_piece(const Kernel& kernel, size_t access) {
  return !kernel.is_loaded(static_cast<int>(access)) && std::ranges::any_of(kernel.stores, [&](const te::Store& s) {
    return s.is_piece && s.access == static_cast<int>(access);
  });
}

/// A kernel with several sweeps keeps each row on one thread or block, so it needs many rows or little work.
bool can_sweep_again(const Kernel& kernel, const CostModel& costs) {
  const Sym rows = kernel.count(false);
  const Sym row_length = kernel.count(true);
  if (decide_at_most(row_length * rows, costs.merging.points_swept_serially)) return true;
  if (!te::reduces_rows(kernel, costs)) return false;
  return decide_at_most(row_length, costs.merging.longest_swept_row) ||
         decide_at_most(costs.merging.fewest_long_rows, rows);
}

/// Whether a reduction's lanes run along what it reduces or across it.
enum class SweepDirection : uint8_t { None, Rows, Columns };

SweepDirection sweep_direction(const Kernel& kernel, const CostModel& costs) {
  if (!kernel.reduces()) return SweepDirection::None;
  return te::reduces_rows(kernel, costs) ? SweepDirection::Rows : SweepDirection::Columns;
}

/// `apart` has the directions of the two kernels before they were merged.
bool is_worth_merging(const Kernel& merged, const std::array<SweepDirection, 2>& apart, const CostModel& costs) {
  if (merged.exprs.size() > costs.merging.most_exprs) return false;
  if (merged.accesses.size() > costs.merging.most_accesses || te::starves_threads(merged, costs)) return false;
  const int sweeps = te::Passes(merged).count;
  if (sweeps > costs.merging.most_sweeps || (sweeps > 1 && !can_sweep_again(merged, costs))) return false;
  const SweepDirection abandoned = te::reduces_rows(merged, costs) ? SweepDirection::Columns : SweepDirection::Rows;
  const bool turns_a_reduction = std::ranges::count(apart, abandoned) > 0;
  return !turns_a_reduction || merged.points() <= costs.merging.most_points_turned;
}

}  // namespace

std::optional<Kernel> merge_kernels(Kernel first, Kernel second, IsReadElsewhere is_read_elsewhere,
                                    const CostModel& costs) {
  if (first.twin != 0 || second.twin != 0) return std::nullopt;
  const auto links = links_between(first, second);
  const std::array directions{sweep_direction(first, costs), sweep_direction(second, costs)};

  // 1. Find a common loop nest.
  Alignment alignment(first, second);
  for (const auto& [a, b] : links) alignment.follow(a, b);
  if (!alignment.complete()) return std::nullopt;
  const std::vector<size_t> places = alignment.unite();
  const auto remap = [&](const Access& access) {
    Access moved = access;
    moved.strides = Syms(first.axes.size());
    for (size_t axis = 0; axis < places.size(); ++axis) moved.strides[places[axis]] = access.strides[axis];
    return moved;
  };

  // 2. Where one kernel writes a buffer that the other uses, each point must touch one element in both, unless they
  // share none.
  for (const auto& [a, b] : links) {
    const bool ordered = first.is_stored(static_cast<int>(a)) || second.is_stored(static_cast<int>(b));
    if (ordered && !(is_piece(first, a) && is_piece(second, b)) &&
        !same(first.accesses[a], remap(second.accesses[b])) && !te::take_turns(first.accesses[a], second.accesses[b])) {
      return std::nullopt;
    }
  }

  // 3. Append the second kernel. What the first stores reaches it in registers.
  const std::vector<te::Store> earlier_stores = first.stores;
  const auto forward = [&](const te::Expr& expr) -> std::optional<int> {
    if (expr.op != te::Op::Load) return std::nullopt;
    const auto store = std::ranges::find(earlier_stores, expr.payload, &te::Store::access);
    return store == earlier_stores.end() ? std::nullopt : std::optional(store->value);
  };
  te::Import{remap, forward}.stores(first, second);
  merge_positions(first, second);

  // 4. What only the two have read needs no store now, and so does not count against the kernel's size.
  const auto is_dead = [&](const te::Store& store) { return !is_read_elsewhere(first.accesses[store.access].buffer); };
  if (!std::ranges::all_of(first.stores, is_dead)) std::erase_if(first.stores, is_dead);
  Kernel merged = te::normalize(first);
  if (!is_worth_merging(merged, directions, costs)) return std::nullopt;
  return merged;
}

}  // namespace braid
