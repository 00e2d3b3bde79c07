#pragma once

#include <c10/util/FunctionRef.h>

#include "backend/cpu/attention/attention.h"
#include "backend/cpu/products/product.h"
#include "backend/cpu/products/scratch.h"

namespace braid {

/// Some positions of the queries, in all the heads that share one head of keys. The heads count faster.
struct QueryBlock {
  int64_t batch, key_head;
  Range positions;
  int64_t rows;
  /// Those that any of its rows can see.
  int64_t keys;
};

/// Cuts the queries into blocks, and finds the part of each array that belongs to one.
class QueryBlocks {
 public:
  enum Dim : uint8_t { kBatch, kHeads, kPositions, kWidth };

  explicit QueryBlocks(const Attention& attention);

  /// Of keys, through the batch.
  int64_t heads() const { return attention_.query.sizes[kBatch] * key_heads_; }
  int64_t in_a_head() const { return at::ceil_div(queries_, block_positions_); }
  int64_t threads() const { return threads_; }
  int64_t tasks_wanted_of_a_head() const;
  int64_t width() const { return attention_.query.sizes[kWidth]; }
  /// How many keys a block takes at once, if they are cut into a multiple of so many parts.
  int64_t keys_at_once(int64_t parts = 1) const;

  QueryBlock at(int64_t head, int64_t index) const;
  /// The array's last dimension is the columns, if it has four.
  Matrices of_queries(const Array& array, const QueryBlock& block) const;
  static Matrices of_keys(const Array& array, const QueryBlock& block, Range keys,
                          const ComputedMatrix* computed = nullptr);

  /// Takes a row's number, its scores, its mask or null, and how many of the keys it sees. It turns those into weights.
  using Weigh = c10::function_ref<void(int64_t row, float* scores, const float* mask, int64_t seen)>;
  /// Returns the block's weights for these keys, which lie in the scratch memory.
  Matrices find_weights(const QueryBlock& block, Range keys, Scratch<float>& scratch, Weigh weigh) const;
  /// For a left factor with a block's rows. Each row's bits are the same however many heads share their keys.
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
