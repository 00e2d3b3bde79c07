#pragma once

#include <set>

#include "lowering/streaming/chain.h"

namespace braid {

/// A product or a reduction and the copies that recompute it are *twins*. They must give the same bits, and the order
/// of a sum depends on its sizes. So all twins are cut into the same blocks as the first of them was.
class Twins {
 public:
  struct Blocks {
    /// Of the step's result.
    Cut cut;
    int64_t block_rows;
  };

  /// Call it before a step is copied, to give it a twin number. A pointwise kernel needs none, since its results do not
  /// depend on its loops.
  void pair(Step& step);

  void note_streamed(const Step& step, const SlicedStep& sliced, Sym rows, int64_t block_rows);
  void note_unstreamed(const Step& step);

  /// Set if the step must be streamed.
  std::optional<Blocks> blocks_of(const Step& step) const;
  bool allow(const Step& step, const SlicedStep& sliced, Sym rows) const;
  /// The block sizes that the chain's members must have, because their twins do.
  std::set<int64_t> block_rows_in(const Chain& chain, const PendingSteps& pending) const;

 private:
  /// A twin's number and the size of its work, which tells apart the levels of nested loops.
  using Key = std::pair<int, int64_t>;
  static Key key_of(const Step& step);

  int count_ = 0;
  /// Nothing for a step that is not streamed.
  std::map<Key, std::optional<Blocks>> decided_;
};

int twin_of(const Step& step);

}  // namespace braid
