#include "backend/cpu/attention/query_blocks.h"

#include "backend/cpu/products/multiply.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// A block of queries has about this many scores, within limits on its rows. Too few rows repack the keys and values
/// too often. Too many waste work under a causal mask, where every row computes as many scores as the last one needs.
constexpr int64_t kScoresOfABlock = 1 << 16, kFewestBlockRows = 96, kMostBlockRows = 264;
/// Where threads would be idle otherwise, a block may have as few rows as this.
constexpr int64_t kFewestRowsOfATask = 24;
/// A block takes its keys in parts with at most this many scores, which fit the second-level cache.
constexpr int64_t kMostScoresAtOnce = 3 << 15;
/// A plan may read the original key heads where the program repeats them, and that must change no bits. So the ranges
/// of keys are always sized as if this many query heads shared each key head.
constexpr int64_t kUsualSharing = 8;
/// The multiplications that are worth waking a thread for. Reading a key costs as much as this many queries do.
constexpr int64_t kWorkOfAThread = 1 << 15, kQueriesWorthAReading = 8;
/// With this many tasks for each thread, one more or less is no great imbalance.
constexpr int64_t kTasksThatBalance = 4;

const float* floats_of_row(const Matrices& masks, int64_t row, Range keys) {
  if (masks.start.are_floats() && masks.columns.run().stride == 1) return row_of(masks, row) + keys.first;
  thread_local Scratch<float> scratch;
  float* const copy = scratch.at_least(keys.count);
  masks.read(0, {row, 1}, keys, Block({copy, 0, 1}));
  return copy;
}

}  // namespace

int64_t threads_for_attention(const Attention& attention) {
  const c10::IntArrayRef keys = attention.key.sizes;
  const int64_t sharing = attention.query.sizes[QueryBlocks::kHeads] / keys[QueryBlocks::kHeads];
  const int64_t rows = attention.query.sizes[QueryBlocks::kPositions] * sharing;
  return threads_for(attention.key.numel() * (rows + kQueriesWorthAReading), kWorkOfAThread);
}

QueryBlocks::QueryBlocks(const Attention& attention)
    : attention_(attention),
      key_heads_(attention.key.sizes[kHeads]),
      sharing_(attention.query.sizes[kHeads] / key_heads_),
      queries_(attention.query.sizes[kPositions]),
      keys_(attention.key.sizes[kPositions]),
      threads_(threads_for_attention(attention)) {
  const int64_t rows = queries_ * sharing_, to_fit = at::ceil_div(rows, most_block_rows());
  const int64_t to_balance = std::min(tasks_wanted_of_a_head(), rows / kFewestBlockRows);
  const int64_t for_all_threads = std::min(threads_ / heads(), rows / kFewestRowsOfATask);
  const int64_t blocks = std::max({to_fit, to_balance, for_all_threads});
  block_positions_ = at::ceil_div(queries_, blocks);
}

int64_t QueryBlocks::most_block_rows() const {
  return std::clamp(kScoresOfABlock / keys_, kFewestBlockRows,
                    attention_.is_causal ? kFewestBlockRows : kMostBlockRows);
}

void QueryBlocks::multiply_by_keys(Product product) const {
  product.few_rows = queries_ == 1 ? FewRows::Always : FewRows::Never;
  product.few_columns = FewRows::Never;
  multiply(product);
}

int64_t QueryBlocks::tasks_wanted_of_a_head() const {
  return threads_ > 1 ? at::ceil_div(kTasksThatBalance * threads_, heads()) : 1;
}

int64_t QueryBlocks::keys_at_once(int64_t parts) const {
  const int64_t rows = std::min(queries_ * kUsualSharing, most_block_rows());
  const int64_t most = std::min(kMostScoresAtOnce / rows, kFewestTermsOfATask);
  const int64_t keys = at::ceil_div(keys_, at::round_up(at::ceil_div(keys_, most), parts));
  return at::round_up(keys, keys > 2 * kernels().panel_columns ? kernels().panel_columns : kernels().lanes);
}

QueryBlock QueryBlocks::at(int64_t head, int64_t index) const {
  const Range positions = Range::part_of(queries_, block_positions_, index);
  return {head / key_heads_, head % key_heads_, positions, positions.count * sharing_,
          keys_seen_at(positions.end() - 1)};
}

Matrices QueryBlocks::of_queries(const Array& array, const QueryBlock& block) const {
  const c10::IntArrayRef strides = array.strides;
  const int64_t offset = block.batch * strides[kBatch] + block.key_head * sharing_ * strides[kHeads] +
                         block.positions.first * strides[kPositions];
  return {array.start + offset,
          {},
          {{block.positions.count, strides[kPositions]}, {sharing_, strides[kHeads]}},
          array.dim() > kWidth ? Walk::along(array, kWidth) : Walk()};
}

Matrices QueryBlocks::of_keys(const Array& array, const QueryBlock& block, Range keys, const ComputedMatrix* computed) {
  const c10::IntArrayRef strides = array.strides;
  Matrices part{array.start, {}, {{keys.count, strides[kPositions]}}, Walk::along(array, kWidth)};
  if (computed != nullptr) {
    part.computed = computed;
    part.computed_from = {block.batch * array.sizes[kHeads] + block.key_head, keys.first};
  } else {
    part.start = array.start +
                 (block.batch * strides[kBatch] + block.key_head * strides[kHeads] + keys.first * strides[kPositions]);
  }
  return part;
}

Matrices QueryBlocks::find_weights(const QueryBlock& block, Range keys, Scratch<float>& scratch, Weigh weigh) const {
  Matrices scores = floats_in(scratch, block.rows, keys.count);
  multiply_by_keys({of_queries(attention_.query, block),
                    of_keys(attention_.key, block, keys, attention_.computed_key).transposed(), scores});
  const Matrices masks = attention_.mask.exists() ? of_queries(attention_.mask, block) : Matrices();
  for (int64_t row = 0; row < block.rows; ++row) {
    float* const weights = row_of(scores, row);
    const int64_t seen =
        std::clamp<int64_t>(keys_seen_at(block.positions.first + row / sharing_) - keys.first, 0, keys.count);
    const bool has_mask = attention_.mask.exists() && seen > 0;
    weigh(row, weights, has_mask ? floats_of_row(masks, row, {keys.first, seen}) : nullptr, seen);
    std::fill(weights + seen, weights + keys.count, 0.F);
  }
  return scores;
}

Matrices floats_in(Scratch<float>& scratch, int64_t rows, int64_t columns) {
  const int64_t row_stride = spread_row(columns);
  return {Elements(scratch.at_least(rows * row_stride)), {}, {{rows, row_stride}}, {{columns, 1}}};
}

}  // namespace braid
