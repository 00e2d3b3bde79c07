#pragma once

#include <c10/util/FunctionRef.h>

#include "backend/cpu/attention/attention.h"
#include "backend/cpu/products/product.h"
#include "backend/cpu/products/scratch.h"

namespace braid {

/// A range of query positions, in all the query heads that share one key head. It has a row for each position and head,
/// with the head varying fastest.
struct QueryBlock {
  int64_t batch, key_head;
  Range positions;
  int64_t rows;
  /// How many keys its last row can attend to.
  int64_t keys;
};

/// Cuts the queries into blocks, and finds the part of each array that belongs to one.
class QueryBlocks {
 public:
  enum Dim : uint8_t { kBatch, kHeads, kPositions, kWidth };

  explicit QueryBlocks(const Attention& attention);

  /// The number of key heads in the whole batch.
  int64_t heads() const { return attention_.query.sizes[kBatch] * key_heads_; }
  int64_t in_a_head() const { return at::ceil_div(queries_, block_positions_); }
  int64_t threads() const { return threads_; }
  int64_t tasks_wanted_of_a_head() const;
  int64_t width() const { return attention_.query.sizes[kWidth]; }
  /// How many keys a block processes at a time, so that they fall into about a multiple of `parts` equal ranges.
  int64_t keys_at_once(int64_t parts = 1) const;

  QueryBlock at(int64_t head, int64_t index) const;
  /// The block's rows of an array that is indexed like the queries. The fourth dimension, if any, gives the columns.
  Matrices of_queries(const Array& array, const QueryBlock& block) const;
  static Matrices of_keys(const Array& array, const QueryBlock& block, Range keys,
                          const ComputedMatrix* computed = nullptr);

  /// Turns one row's scores into attention weights, in place. `mask` may be null, and the row sees the first `seen`
  /// keys.
  using Weigh = c10::function_ref<void(int64_t row, float* scores, const float* mask, int64_t seen)>;
  /// Returns the block's weights for these keys, which lie in the scratch memory.
  Matrices find_weights(const QueryBlock& block, Range keys, Scratch<float>& scratch, Weigh weigh) const;
  /// Runs a product whose left factor has a block's rows, so that a row's result does not depend on how many heads
  /// share their keys.
  void multiply_by_keys(Product product) const;

 private:
  int64_t most_block_rows() const;
  int64_t keys_seen_at(int64_t position) const { return attention_.is_causal ? std::min(position + 1, keys_) : keys_; }

  const Attention& attention_;
  int64_t key_heads_, sharing_, queries_, keys_, threads_, block_positions_;
};

Matrices floats_in(Scratch<float>& scratch, int64_t rows, int64_t columns);
inline float* row_of(const Matrices& floats, int64_t row) { return floats.start.floats() + floats.rows.offset_of(row); }
/// Takes what `floats_in` gives.
inline Block block_of(const Matrices& floats) { return {floats.start, floats.rows.run().stride, 1}; }

}  // namespace braid
