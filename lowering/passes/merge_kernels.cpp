#include "lowering/passes/merge_kernels.h"

#include <algorithm>

#include "lowering/passes/procedure.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

using te::Access;
using te::Kernel;

constexpr size_t kMaxMergedExprs = 400;
constexpr size_t kMaxMergedAccesses = 40;

/// Pairs the axes of two kernels, splitting them until the partners have equal sizes. Any such pairing is a valid
/// loop nest; following shared accesses finds the one in which both kernels touch the same element at the same point.
class Alignment {
 public:
  Alignment(Kernel& first, Kernel& second) : first_(first), second_(second) {}

  void follow(size_t first_access, size_t second_access) {
    for (;;) {
      const int a = finest_unpaired(true, first_access);
      const int b = finest_unpaired(false, second_access);
      if (a < 0 || b < 0) return;
      if (first_.accesses[first_access].strides[a].hint() != second_.accesses[second_access].strides[b].hint()) return;
      if (!pair(a, b)) return;
    }
  }

  /// Pairs what is left, unless that is exactly one kernel's reduced axes, which the other then stays outside of.
  bool complete() {
    for (;;) {
      const std::vector<int> a = unpaired(true);
      const std::vector<int> b = unpaired(false);
      if (a.empty() && b.empty()) return agree_on_reductions();
      if (a.empty()) return !first_.reduces() && are_the_reduced_axes(second_, b);
      if (b.empty()) return !second_.reduces() && are_the_reduced_axes(first_, a);
      if (a.size() > 1 || b.size() > 1 || !pair(a[0], b[0])) return false;
    }
  }

  /// Gives the first kernel all the axes, and returns the place of each of the second's among them.
  std::vector<size_t> unite() {
    std::vector<size_t> places(second_.axes.size());
    for (const auto& [a, b] : pairs_) {
      places[b] = a;
      first_.axes[a].reduced = first_.axes[a].reduced || second_.axes[b].reduced;
    }
    for (const int b : unpaired(false)) {
      places[b] = first_.axes.size();
      first_.axes.push_back(second_.axes[b]);
      for (Access& access : first_.accesses) access.strides.emplace_back(0);
    }
    return places;
  }

 private:
  std::vector<int> unpaired(bool of_first) const {
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize((of_first ? first_ : second_).axes); ++axis) {
      const auto holds = [&](const std::pair<int, int>& pair) { return (of_first ? pair.first : pair.second) == axis; };
      if (std::ranges::none_of(pairs_, holds)) axes.push_back(axis);
    }
    return axes;
  }

  int finest_unpaired(bool of_first, size_t access_index) const {
    const Access& access = (of_first ? first_ : second_).accesses[access_index];
    int finest = -1;
    for (const int axis : unpaired(of_first)) {
      if (access.moves_along(axis) && (finest < 0 || access.strides[axis].hint() < access.strides[finest].hint()))
        finest = axis;
    }
    return finest;
  }

  bool pair(int a, int b) {
    const Sym first_size = first_.axes[a].size;
    const Sym second_size = second_.axes[b].size;
    if (!same(first_size, second_size)) {
      const bool split_first = first_size.hint() > second_size.hint();
      const Sym inner = split_first ? second_size : first_size;
      if (inner.hint() == 1 || !divides(inner, split_first ? first_size : second_size)) return false;
      te::split_axis(split_first ? first_ : second_, split_first ? a : b, inner);
    } else if (second_size.is_constant()) {
      first_.axes[a].size = second_size;
    }
    pairs_.emplace_back(a, b);
    return true;
  }

  bool agree_on_reductions() const {
    return !first_.reduces() || !second_.reduces() || std::ranges::all_of(pairs_, [&](const auto& pair) {
      return first_.axes[pair.first].reduced == second_.axes[pair.second].reduced;
    });
  }

  static bool are_the_reduced_axes(const Kernel& kernel, const std::vector<int>& axes) {
    return std::ranges::count(kernel.axes, true, &te::Axis::reduced) == std::ssize(axes) &&
           std::ranges::all_of(axes, [&](int axis) { return kernel.axes[axis].reduced; });
  }

  Kernel& first_;
  Kernel& second_;
  std::vector<std::pair<int, int>> pairs_;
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
bool can_sweep_again(const Kernel& kernel, TargetKind target) {
  const bool on_cuda = target == TargetKind::Cuda;
  if (decide_at_most(kernel.count(true) * kernel.count(false), on_cuda ? 1 << 14 : 1 << 11)) return true;
  if (!te::reduces_rows(kernel)) return false;
  return decide_at_most(kernel.count(true), 1 << 14) || !decide_at_most(kernel.count(false), on_cuda ? 127 : 7);
}

}  // namespace

std::optional<Kernel> merge_kernels(Kernel first, Kernel second, TargetKind target) {
  const auto links = links_between(first, second);
  const bool first_rows = te::reduces_rows(first);
  const bool second_rows = te::reduces_rows(second);
  const bool first_reduces = first.reduces();
  const bool second_reduces = second.reduces();
  Alignment alignment(first, second);
  for (const auto& [a, b] : links) alignment.follow(a, b);
  if (!alignment.complete()) return std::nullopt;
  const std::vector<size_t> places = alignment.unite();
  const auto remap = [&](const Access& access) {
    Access moved{access.buffer, access.dtype, access.offset, Syms(first.axes.size()), access.gather_step};
    for (size_t axis = 0; axis < places.size(); ++axis) moved.strides[places[axis]] = access.strides[axis];
    return moved;
  };

  for (const auto& [a, b] : links) {
    const bool ordered = first.is_stored(static_cast<int>(a)) || second.is_stored(static_cast<int>(b));
    if (ordered && !(is_piece(first, a) && is_piece(second, b)) &&
        !same(first.accesses[a], remap(second.accesses[b]))) {
      return std::nullopt;
    }
  }
  const std::vector<te::Store> earlier_stores = first.stores;
  const auto forward = [&](const te::Expr& expr) -> std::optional<int> {
    if (expr.op != te::Op::Load) return std::nullopt;
    const auto store = std::ranges::find(earlier_stores, expr.payload, &te::Store::access);
    return store == earlier_stores.end() ? std::nullopt : std::optional(store->value);
  };
  te::Import{remap, forward}.stores(first, second);
  merge_positions(first, second);
  Kernel merged = te::normalize(first);

  if (merged.exprs.size() > kMaxMergedExprs || merged.accesses.size() > kMaxMergedAccesses) return std::nullopt;
  if (te::Passes(merged).count > 1 && !can_sweep_again(merged, target)) return std::nullopt;
  const bool rows = te::reduces_rows(merged);
  const bool turns_a_reduction = (first_reduces && first_rows != rows) || (second_reduces && second_rows != rows);
  if (turns_a_reduction && merged.points() > 1 << 12) return std::nullopt;
  return merged;
}

}  // namespace braid
