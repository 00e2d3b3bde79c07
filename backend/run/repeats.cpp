#include "backend/run/repeats.h"

#include <ATen/ceil_div.h>
#include <c10/util/flat_hash_map.h>

namespace braid {
namespace {

/// A position in a trace is identified by a hash of the 16 ops from there on: 16 shifts of four bits push an op out of
/// the hash.
constexpr int kHashShift = 4;
/// The same 16 ops may also recur inside a loop's body, as around the three projections of attention, so several
/// periods are tried.
constexpr int kMostPeriodsTried = 8;
/// Fewer are seldom worth a plan.
constexpr int kFewestRepeats = 3;

class RepeatFinder {
 public:
  RepeatFinder(const Trace& trace, const CostModel::Planning& costs)
      : trace_(trace), entries_(trace.entries), costs_(costs), hashes_(entries_.size()), next_alike_(entries_.size()) {
    ska::flat_hash_map<uint64_t, int> earliest(2 * entries_.size());
    uint64_t hash = 0;
    for (int position = count(); position-- > 0;) {
      hashes_[position] = hash = (hash << kHashShift) + entries_[position].call->node->hash();
      next_alike_[position] = std::exchange(earliest.emplace(hash, count()).first->second, position);
    }
  }

  std::vector<Piece> find() {
    for (int start = 0; start < count(); start = std::max(start + 1, covered())) {
      int next = next_alike_[start];
      for (int tried = 0; tried < kMostPeriodsTried && next < count() && next - start <= costs_.longest_piece;
           ++tried) {
        if (add_loop(start, next - start)) break;
        next = next_alike_[next];
      }
    }
    if (!pieces_.empty() && covered() < count()) pieces_.push_back({covered(), count(), /*repeats=*/false});
    return std::move(pieces_);
  }

 private:
  int count() const { return static_cast<int>(entries_.size()); }
  bool is_product(int position) const { return entries_[position].call->op->effects.computes == Computes::Product; }
  int covered() const { return pieces_.empty() ? 0 : pieces_.back().end; }

  /// Returns whether enough ops from `start` on have this period.
  bool add_loop(int start, int period) {
    int end = start + period;
    while (end < count() && entries_[end].call->node == entries_[end - period].call->node) ++end;
    const int length = at::round_up(costs_.shortest_piece, period);
    if (end - start < kFewestRepeats * length) return false;
    int begin = best_seam(start, period);
    if (begin > covered()) pieces_.push_back({covered(), begin, /*repeats=*/false});
    for (; begin + length <= end; begin += length) pieces_.push_back({begin, begin + length, /*repeats=*/true});
    return true;
  }

  /// Chooses where in the body a piece starts. Only a prologue fuses into a product from before it, so the best place
  /// is before a product whose last operand is an input. Next best is after a product, which loses only an epilogue.
  int best_seam(int start, int period) const {
    const auto rank = [&](int position) {
      const bool precedes_stored_factor =
          is_product(position) && trace_.operands_of(entries_[position]).back().last_write == Trace::kBeforeTrace;
      const bool follows_product = is_product(position + period - 1);
      return std::tuple(!precedes_stored_factor, !precedes_stored_factor && !follows_product, hashes_[position]);
    };
    int best = start;
    for (int position = start + 1; position < start + period; ++position)
      best = rank(position) < rank(best) ? position : best;
    return best;
  }

  const Trace& trace_;
  const std::vector<Trace::Entry>& entries_;
  const CostModel::Planning& costs_;
  std::vector<uint64_t> hashes_;
  /// For each position, the next with the same hash, or `count()`.
  std::vector<int> next_alike_;
  std::vector<Piece> pieces_;
};

}  // namespace

std::vector<Piece> find_repeats(const Trace& trace, const CostModel::Planning& costs) {
  if (std::ssize(trace.entries) < int64_t{kFewestRepeats} * costs.shortest_piece) return {};
  return RepeatFinder(trace, costs).find();
}

}  // namespace braid
