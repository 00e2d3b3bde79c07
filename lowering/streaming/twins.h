#pragma once

#include <set>

#include "lowering/streaming/chain.h"

namespace braid {

/// A tensor has one value, and the order of a product's or a reduction's sums follows its sizes. So such a step and
/// the copies that repeat it, its twins, are all cut into the same blocks as the first of them was.
class Twins {
 public:
  struct Blocks {
    /// Of the step's result.
    Cut cut;
    int64_t block_rows;
  };

  /// Before a step is copied. A pointwise kernel needs no number, since its elements never depend on its loops.
  void pair(Step& step);

  void note_streamed(const Step& step, const SlicedStep& sliced, Sym rows, int64_t block_rows);
  void note_unstreamed(const Step& step);

  /// Set if the step must be streamed.
  std::optional<Blocks> blocks_of(const Step& step) const;
  bool allow(const Step& step, const SlicedStep& sliced, Sym rows) const;
  /// What the chain's members demand.
  std::set<int64_t> block_rows_in(const Chain& chain, const PendingSteps& pending) const;

 private:
  /// A twin's number and its work, which tells one depth of loops from another.
  using Key = std::pair<int, int64_t>;
  static Key key_of(const Step& step);

  int count_ = 0;
  /// Nothing for one that runs as it is.
  std::map<Key, std::optional<Blocks>> decided_;
};

int twin_of(const Step& step);

}  // namespace braid
