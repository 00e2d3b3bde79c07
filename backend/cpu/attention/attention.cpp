#include "backend/cpu/attention/attention.h"

#include <ATen/ceil_div.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <numeric>

#include "backend/cpu/products/product.h"
#include "backend/cpu/products/scratch.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

enum Dim : uint8_t { kBatch, kHeads, kPositions, kWidth };

/// A block of queries has about this many scores, within limits: keys and values are packed again for each block, and
/// under a causal mask a block computes as many scores for each row as its last one needs.
constexpr int64_t kScoresOfABlock = 1 << 16, kFewestBlockRows = 96, kMostBlockRows = 264;
/// The multiplications that are worth waking a thread for. Reading a key costs as much as this many queries do.
constexpr int64_t kWorkOfAThread = 1 << 17, kQueriesWorthAReading = 8;
/// With this many tasks for each thread, one more or less is no great imbalance.
constexpr int64_t kTasksThatBalance = 4;

/// Some positions of the queries, in all the heads that share one head of keys. The heads count faster.
struct QueryBlock {
  int64_t batch, key_head;
  Range positions;
  int64_t rows;
  /// Those that any of its rows can see.
  int64_t keys;
};

/// Cuts the queries into blocks, and finds the part of each tensor that belongs to one.
class QueryBlocks {
 public:
  explicit QueryBlocks(const Attention& attention)
      : attention_(attention),
        key_heads_(attention.key.size(kHeads)),
        sharing_(attention.query.size(kHeads) / key_heads_),
        queries_(attention.query.size(kPositions)),
        keys_(attention.key.size(kPositions)),
        threads_(
            threads_for(heads() * (queries_ * sharing_ + kQueriesWorthAReading) * keys_ * width(), kWorkOfAThread)),
        scale_(static_cast<float>(attention.scale.value_or(1 / std::sqrt(width())))) {
    const int64_t most_rows = attention.is_causal ? kFewestBlockRows : kMostBlockRows;
    const int64_t rows = queries_ * sharing_;
    const int64_t to_fit = at::ceil_div(rows, std::clamp(kScoresOfABlock / keys_, kFewestBlockRows, most_rows));
    block_positions_ =
        at::ceil_div(queries_, std::max(to_fit, std::min(tasks_wanted_of_a_head(), rows / kFewestBlockRows)));
    if (attention.mask.defined())
      mask_ = attention.mask.expand({attention.query.size(kBatch), attention.query.size(kHeads), queries_, keys_});
  }

  /// Of keys, through the batch.
  int64_t heads() const { return attention_.query.size(kBatch) * key_heads_; }
  int64_t in_a_head() const { return at::ceil_div(queries_, block_positions_); }
  int64_t threads() const { return threads_; }
  int64_t tasks_wanted_of_a_head() const {
    return threads_ > 1 ? at::ceil_div(kTasksThatBalance * threads_, heads()) : 1;
  }
  int64_t width() const { return attention_.query.size(kWidth); }
  float scale() const { return scale_; }

  QueryBlock at(int64_t head, int64_t index) const {
    const Range positions = Range::part_of(queries_, block_positions_, index);
    return {head / key_heads_, head % key_heads_, positions, positions.count * sharing_,
            keys_seen_at(positions.end() - 1)};
  }

  /// The tensor's last dimension is the columns, if it has four.
  Matrices of_queries(const at::Tensor& tensor, const QueryBlock& block) const {
    const int64_t offset = block.batch * tensor.stride(kBatch) + block.key_head * sharing_ * tensor.stride(kHeads) +
                           block.positions.first * tensor.stride(kPositions);
    return {Elements(tensor) + offset,
            {},
            {{block.positions.count, tensor.stride(kPositions)}, {sharing_, tensor.stride(kHeads)}},
            tensor.dim() > kWidth ? Walk::along(tensor, kWidth) : Walk()};
  }
  static Matrices of_keys(const at::Tensor& tensor, const QueryBlock& block) {
    return {Elements(tensor) + (block.batch * tensor.stride(kBatch) + block.key_head * tensor.stride(kHeads)),
            {},
            {{block.keys, tensor.stride(kPositions)}},
            Walk::along(tensor, kWidth)};
  }

  /// Fills `scores` with those of the block, and calls `weigh(row's number, row, its mask, keys that it sees)` to turn
  /// each row into weights.
  template <class Weigh>
  void find_weights(const QueryBlock& block, const Matrices& scores, const Weigh& weigh) const {
    multiply({of_queries(attention_.query, block), of_keys(attention_.key, block).transposed(), scores});
    const Matrices masks = mask_.defined() ? of_queries(mask_, block) : Matrices();
    for (int64_t row = 0; row < block.rows; ++row) {
      float* const weights = row_of(scores, row);
      const int64_t seen = keys_seen_at(block.positions.first + row / sharing_);
      weigh(row, weights, mask_.defined() ? floats_of_row(masks, row, seen) : nullptr, seen);
      std::fill(weights + seen, weights + block.keys, 0.F);
    }
  }

  static float* row_of(const Matrices& floats, int64_t row) {
    return floats.start.floats() + floats.rows.offset_of(row);
  }

 private:
  int64_t keys_seen_at(int64_t position) const { return attention_.is_causal ? std::min(position + 1, keys_) : keys_; }

  static const float* floats_of_row(const Matrices& masks, int64_t row, int64_t count) {
    if (!masks.start.is_narrow && masks.columns.run().stride == 1) return row_of(masks, row);
    thread_local Scratch<float> scratch;
    float* const copy = scratch.at_least(count);
    masks.read(0, {row, 1}, {0, count}, Block({copy, 0, 1}));
    return copy;
  }

  const Attention& attention_;
  int64_t key_heads_, sharing_, queries_, keys_, threads_;
  float scale_;
  int64_t block_positions_;
  at::Tensor mask_;
};

Matrices floats_in(Scratch<float>& scratch, int64_t rows, int64_t columns) {
  const int64_t row_stride = spread_row(columns);
  return {{scratch.at_least(rows * row_stride), /*narrow=*/false}, {}, {{rows, row_stride}}, {{columns, 1}}};
}

/// One thread's part in backward.
class GradientWorker {
 public:
  GradientWorker(const Attention& attention, const QueryBlocks& blocks, const at::Tensor& output_gradient)
      : attention_(attention), blocks_(blocks), output_gradient_(output_gradient) {}

  /// Writes the gradient of the block's queries, and adds to those of the keys and values.
  void run(const QueryBlock& block, const AttentionGradients& gradients) {
    const Matrices weights = floats_in(weights_, block.rows, block.keys);
    const Matrices logsumexp = blocks_.of_queries(attention_.logsumexp, block);
    blocks_.find_weights(block, weights, [&](int64_t row, float* scores, const float* mask, int64_t seen) {
      kernels().repeat_softmax(scores, mask, blocks_.scale(), *QueryBlocks::row_of(logsumexp, row), seen);
    });
    const Matrices incoming = blocks_.of_queries(output_gradient_, block);
    add_to(gradients.value, block, weights, incoming);
    if (!gradients.query.defined() && !gradients.key.defined()) return;

    const Matrices of_scores = floats_in(score_gradients_, block.rows, block.keys);
    multiply({incoming, QueryBlocks::of_keys(attention_.value, block).transposed(), of_scores});
    const Matrices incoming_floats = copy_of(incoming, incoming_);
    const Matrices output_floats = copy_of(blocks_.of_queries(attention_.output, block), output_);
    for (int64_t row = 0; row < block.rows; ++row) {
      const float mean = kernels().dot(QueryBlocks::row_of(incoming_floats, row),
                                       QueryBlocks::row_of(output_floats, row), blocks_.width());
      kernels().softmax_gradient(QueryBlocks::row_of(weights, row), QueryBlocks::row_of(of_scores, row), mean,
                                 blocks_.scale(), block.keys);
    }
    if (gradients.query.defined())
      multiply({of_scores, QueryBlocks::of_keys(attention_.key, block), blocks_.of_queries(gradients.query, block)});
    add_to(gradients.key, block, of_scores, blocks_.of_queries(attention_.query, block));
  }

 private:
  /// `total += by_key.T @ by_width`
  static void add_to(const at::Tensor& total, const QueryBlock& block, const Matrices& by_key,
                     const Matrices& by_width) {
    if (!total.defined()) return;
    const Matrices sums = QueryBlocks::of_keys(total, block);
    multiply({by_key.transposed(), by_width, sums, sums});
  }

  static Matrices copy_of(const Matrices& original, Scratch<float>& scratch) {
    const int64_t rows = original.rows.size(), columns = original.columns.size();
    Matrices copy = floats_in(scratch, rows, columns);
    original.read(0, {0, rows}, {0, columns}, {copy.start, copy.rows.run().stride, 1});
    return copy;
  }

  const Attention& attention_;
  const QueryBlocks& blocks_;
  const at::Tensor& output_gradient_;
  Scratch<float> weights_, score_gradients_, incoming_, output_;
};

/// Where several tasks add up a gradient: a float32 tensor for each part of a head's blocks.
class Totals {
 public:
  Totals(const at::Tensor& gradient, int64_t parts) : gradient_(gradient), parts_(parts) {
    if (!gradient.defined()) return;
    for (at::Tensor& part : parts_) {
      const bool is_the_gradient = &part == parts_.data() && gradient.scalar_type() == c10::kFloat;
      part = is_the_gradient ? gradient.zero_() : at::zeros(gradient.sizes(), c10::kFloat);
    }
  }
  const at::Tensor& operator[](int64_t part) const { return parts_[part]; }
  void finish() const {
    if (!gradient_.defined()) return;
    for (size_t k = 1; k < parts_.size(); ++k) parts_[0].add_(parts_[k]);
    gradient_.copy_(parts_[0]);
  }

 private:
  const at::Tensor& gradient_;
  std::vector<at::Tensor> parts_;
};

}  // namespace

void attend(const Attention& attention) {
  const QueryBlocks blocks(attention);
  TaskQueue::run(blocks.heads() * blocks.in_a_head(), blocks.threads(), [&](const auto& next) {
    Scratch<float> scratch;
    while (const std::optional<int64_t> task = next()) {
      const QueryBlock block = blocks.at(*task / blocks.in_a_head(), *task % blocks.in_a_head());
      const Matrices weights = floats_in(scratch, block.rows, block.keys);
      const Matrices logsumexp =
          attention.logsumexp.defined() ? blocks.of_queries(attention.logsumexp, block) : Matrices();
      blocks.find_weights(block, weights, [&](int64_t row, float* scores, const float* mask, int64_t seen) {
        const float found = kernels().softmax(scores, mask, blocks.scale(), seen);
        if (logsumexp.start.data != nullptr) *QueryBlocks::row_of(logsumexp, row) = found;
      });
      multiply({weights, QueryBlocks::of_keys(attention.value, block), blocks.of_queries(attention.output, block)});
    }
  });
}

void find_gradients(const Attention& attention, const at::Tensor& output_gradient,
                    const AttentionGradients& gradients) {
  const QueryBlocks blocks(attention);
  // Each part costs a copy of two gradients, so there are no more than give every thread as many tasks.
  const int64_t to_share_evenly = blocks.threads() / std::gcd(blocks.threads(), blocks.heads());
  const int64_t parts = std::min({blocks.tasks_wanted_of_a_head(), to_share_evenly, blocks.in_a_head()});
  const Totals of_keys(gradients.key, parts), of_values(gradients.value, parts);
  TaskQueue::run(blocks.heads() * parts, blocks.threads(), [&](const auto& next) {
    GradientWorker worker(attention, blocks, output_gradient);
    while (const std::optional<int64_t> task = next()) {
      const int64_t part = *task % parts;
      for (int64_t index = part; index < blocks.in_a_head(); index += parts)
        worker.run(blocks.at(*task / parts, index), {gradients.query, of_keys[part], of_values[part]});
    }
  });
  of_keys.finish();
  of_values.finish();
}

}  // namespace braid
