#include <c10/util/strides.h>

#include <numeric>

#include "backend/cpu/attention/query_blocks.h"
#include "backend/cpu/products/multiply.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// Float32 sums for one gradient, which start at zero: the gradient itself if it has that format.
class Totals {
 public:
  Totals(const Array& gradient, int64_t threads) : gradient_(gradient), sums_(gradient), threads_(threads) {
    if (!gradient.exists()) return;
    if (!gradient.start.are_floats()) {
      sums_.start = Elements(memory_.at_least(gradient.numel()));
      sums_.strides = c10::contiguous_strides(gradient.sizes);
    }
    float zero = 0;
    for_each_head([&](int64_t head, Range positions, Range width) {
      heads_of(sums_).write(head, positions, width, Block({&zero, 0, 0}));
    });
  }

  const Array& sums() const { return sums_; }

  void finish() const {
    if (sums_.start.data == gradient_.start.data) return;
    for_each_head([&](int64_t head, Range positions, Range width) {
      heads_of(gradient_).write(head, positions, width, {heads_of(sums_).matrix(head), width.count, 1});
    });
  }

 private:
  using enum QueryBlocks::Dim;

  static Matrices heads_of(const Array& array) {
    return {array.start,
            {{array.sizes[kBatch], array.strides[kBatch]}, {array.sizes[kHeads], array.strides[kHeads]}},
            Walk::along(array, kPositions),
            Walk::along(array, kWidth)};
  }

  void for_each_head(c10::function_ref<void(int64_t, Range, Range)> visit) const {
    share_out(sums_.sizes[kBatch] * sums_.sizes[kHeads], threads_, [&](int64_t begin, int64_t end) {
      for (int64_t head = begin; head < end; ++head)
        visit(head, {0, sums_.sizes[kPositions]}, {0, sums_.sizes[kWidth]});
    });
  }

  const Array& gradient_;
  Array sums_;
  int64_t threads_;
  Scratch<float> memory_;
};

/// One thread's part in backward, for one block of queries.
class BlockGradients {
 public:
  BlockGradients(const Attention& attention, const QueryBlocks& blocks, const Array& output_gradient,
                 const QueryBlock& block)
      : attention_(attention), blocks_(blocks), block_(block), incoming_(blocks.of_queries(output_gradient, block)) {
    const Matrices incoming = copy_of(incoming_, memory_.weights);
    const Matrices output = copy_of(blocks.of_queries(attention.output, block), memory_.of_scores);
    means_ = memory_.means.at_least(block.rows);
    for (int64_t row = 0; row < block.rows; ++row)
      means_[row] = kernels().dot(row_of(incoming, row), row_of(output, row), blocks.width());
  }

  /// Adds what the block's scores for these keys give to each total.
  void add(Range keys, const AttentionGradients& totals) const {
    const Matrices logsumexp = blocks_.of_queries(attention_.logsumexp, block_);
    const Matrices weights = blocks_.find_weights(
        block_, keys, memory_.weights, [&](int64_t row, float* scores, const float* mask, int64_t seen) {
          kernels().repeat_softmax(scores, mask, attention_.scale, *row_of(logsumexp, row), seen);
        });
    const auto of_keys = [&](const Array& array) { return QueryBlocks::of_keys(array, block_, keys); };
    if (totals.value.exists()) add_product(weights.transposed(), incoming_, of_keys(totals.value));
    if (!totals.query.exists() && !totals.key.exists()) return;

    const Matrices of_scores = floats_in(memory_.of_scores, block_.rows, keys.count);
    multiply({incoming_, of_keys(attention_.value).transposed(), of_scores});
    for (int64_t row = 0; row < block_.rows; ++row)
      kernels().softmax_gradient(row_of(weights, row), row_of(of_scores, row), means_[row], attention_.scale,
                                 keys.count);
    if (totals.query.exists())
      add_product(of_scores, of_keys(attention_.key), blocks_.of_queries(totals.query, block_));
    if (totals.key.exists())
      add_product(of_scores.transposed(), blocks_.of_queries(attention_.query, block_), of_keys(totals.key));
  }

 private:
  struct Memory {
    static Memory& of_this_thread() {
      thread_local Memory memory;
      return memory;
    }

    Scratch<float> weights, of_scores, means;
  };

  static void add_product(const Matrices& left, const Matrices& right, const Matrices& total) {
    multiply({left, right, total, total});
  }

  static Matrices copy_of(const Matrices& original, Scratch<float>& scratch) {
    const int64_t rows = original.rows.size(), columns = original.columns.size();
    Matrices copy = floats_in(scratch, rows, columns);
    original.read(0, {0, rows}, {0, columns}, block_of(copy));
    return copy;
  }

  const Attention& attention_;
  const QueryBlocks& blocks_;
  const QueryBlock& block_;
  const Matrices incoming_;
  Memory& memory_ = Memory::of_this_thread();
  /// For each row, the dot product of the output and its gradient, which the softmax's gradient needs.
  float* means_;
};

}  // namespace

/// Where there are too few heads for the threads, each head's query blocks and key ranges are dealt round-robin into
/// groups (`hands`). In each round, every query group is paired with a different key group. So no two tasks add to the
/// same place, and none needs a private copy of a gradient.
void find_gradients(const Attention& attention, const Array& output_gradient, const AttentionGradients& gradients) {
  const QueryBlocks blocks(attention);
  const int64_t to_share_evenly = blocks.threads() / std::gcd(blocks.threads(), blocks.heads());
  const int64_t hands = std::min({blocks.tasks_wanted_of_a_head(), to_share_evenly, blocks.in_a_head()});
  const int64_t at_once = blocks.keys_at_once(hands);
  const Totals of_queries(gradients.query, blocks.threads()), of_keys(gradients.key, blocks.threads()),
      of_values(gradients.value, blocks.threads());
  const AttentionGradients totals{of_queries.sums(), of_keys.sums(), of_values.sums()};
  const auto meet = [&](int64_t head, int64_t query_hand, int64_t key_hand) {
    for (int64_t index = query_hand; index < blocks.in_a_head(); index += hands) {
      const QueryBlock block = blocks.at(head, index);
      if (key_hand * at_once >= block.keys) continue;
      const BlockGradients own(attention, blocks, output_gradient, block);
      for (int64_t part = key_hand; part * at_once < block.keys; part += hands)
        own.add(Range::part_of(block.keys, at_once, part), totals);
    }
  };
  for (int64_t round = 0; round < hands; ++round) {
    TaskQueue::run(blocks.heads() * hands, blocks.threads(), [&](const auto& next) {
      while (const std::optional<int64_t> task = next()) meet(*task / hands, *task % hands, (*task + round) % hands);
    });
  }
  for (const Totals* one : {&of_queries, &of_keys, &of_values}) one->finish();
}

}  // namespace braid
