#include "lowering/streaming/block_size.h"

#include <algorithm>

namespace braid {
namespace {

/// Blocks that divide the rows leave no last one of another size, which would need steps of its own.
int64_t round_block(int64_t wanted, Sym rows, int64_t unit) {
  if (wanted < unit) unit = 1;
  const int64_t nearest = wanted / unit * unit;
  for (int64_t distance = 0; rows.is_constant() && 3 * distance <= wanted; distance += unit) {
    for (const int64_t block : {nearest - distance, nearest + distance}) {
      if (block > 0 && rows.hint() % block == 0) return block;
    }
  }
  return nearest;
}

}  // namespace

std::optional<int64_t> rows_in_a_block(const Chain& chain, const Savings& savings, const CostModel::Streaming& costs) {
  if (savings.widest_bytes == 0) return std::nullopt;
  const int64_t row_bytes = std::max<int64_t>(savings.widest_bytes / chain.rows.hint(), 1);
  int64_t wanted = costs.block_bytes / row_bytes;
  int64_t largest_whole = 0;
  for (const auto& [index, member] : chain.members) {
    for (const Touch& touch : member->touches()) {
      if (!touch.is_whole || !(touch.writes || member->is_call())) continue;
      largest_whole = std::max(largest_whole, touch.bytes);
      wanted = std::max(wanted, std::min(costs.block_per_whole_operand * touch.bytes / row_bytes,
                                         costs.enough_rows / member->inner_rows().hint()));
    }
  }
  const bool is_worth_time = savings.widest_bytes >= costs.bytes_worth_time;
  if (!is_worth_time && savings.widest_bytes < costs.width_per_whole_operand * largest_whole) return std::nullopt;
  wanted = std::max<int64_t>(std::min(wanted, costs.largest_block_bytes / row_bytes), 1);
  const int64_t block = round_block(wanted, chain.rows, costs.row_unit);
  return 2 * block <= chain.rows.hint() ? std::optional(block) : std::nullopt;
}

}  // namespace braid
