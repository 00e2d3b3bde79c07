#include "backend/cpu/attention/attention.h"

#include <cmath>

#include "backend/cpu/attention/query_blocks.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// The weights are divided by their total only at the end, in the output. A row that is masked everywhere gives zeros.
void attend_in_block(const Attention& attention, const QueryBlocks& blocks, const QueryBlock& block) {
  thread_local Scratch<float> for_weights, for_sums;
  thread_local std::vector<SoftmaxSoFar> kept_rows;
  std::vector<SoftmaxSoFar>& rows = kept_rows;
  rows.assign(block.rows, {});
  const Matrices sums = floats_in(for_sums, block.rows, blocks.width());
  const int64_t at_once = blocks.keys_at_once();
  for (int64_t part = 0; part * at_once < block.keys; ++part) {
    const Range keys = Range::part_of(block.keys, at_once, part);
    const Matrices weights =
        blocks.find_weights(block, keys, for_weights, [&](int64_t row, float* scores, const float* mask, int64_t seen) {
          const float correction = kernels().continue_softmax(scores, mask, attention.scale, seen, rows[row]);
          if (correction != 1) kernels().scale_row(row_of(sums, row), blocks.width(), correction);
        });
    blocks.multiply_by_keys({weights, QueryBlocks::of_keys(attention.value, block, keys, attention.computed_value),
                             sums, part > 0 ? sums : Matrices()});
  }
  const Matrices logsumexp = attention.logsumexp.exists() ? blocks.of_queries(attention.logsumexp, block) : Matrices();
  for (int64_t row = 0; row < block.rows; ++row) {
    const auto [peak, total] = rows[row];
    if (total != 0) kernels().scale_row(row_of(sums, row), blocks.width(), 1 / total);
    if (attention.logsumexp.exists()) *row_of(logsumexp, row) = total != 0 ? peak + std::log(total) : 0;
  }
  blocks.of_queries(attention.output, block).write(0, {0, block.rows}, {0, blocks.width()}, block_of(sums));
}

}  // namespace

void attend(const Attention& attention) {
  const QueryBlocks blocks(attention);
  TaskQueue::run(blocks.heads() * blocks.in_a_head(), blocks.threads(), [&](const auto& next) {
    while (const std::optional<int64_t> task = next()) {
      // Under a causal mask the last blocks are the longest, so they alternate with the first.
      const int64_t turn = *task % blocks.in_a_head(),
                    index = turn % 2 == 0 ? turn / 2 : blocks.in_a_head() - 1 - turn / 2;
      attend_in_block(attention, blocks, blocks.at(*task / blocks.in_a_head(), index));
    }
  });
}

}  // namespace braid
