#include "backend/cpu/calls/weights.h"

#include "backend/plan/plan_cache.h"
#include "backend/storage/lazy_buffer.h"

namespace braid {
namespace {

std::optional<WeightShape> shape_of(const Layout& layout, int64_t column_dim, const c10::Storage& storage) {
  const WeightShape shape{layout.numel() / layout.sizes[column_dim], layout.sizes[column_dim],
                          layout.strides[column_dim] == 1};
  int64_t reach = 1;
  for (const int64_t dim : layout.stride_order()) {
    if (layout.sizes[dim] > 1 && layout.strides[dim] != reach) return std::nullopt;
    reach *= layout.sizes[dim];
  }
  const bool is_matrix = shape.has_adjacent_columns || layout.strides[column_dim] == shape.terms;
  const bool is_whole = storage.nbytes() == reach * sizeof(float);
  return layout.dtype == c10::kFloat && is_matrix && is_whole && is_worth_keeping(shape) ? std::optional(shape)
                                                                                         : std::nullopt;
}

}  // namespace

Weight weight_of(const Frame& frame, size_t operand, int64_t column_dim, int64_t rows) {
  const View& view = frame.call().operands[operand].view;
  c10::Storage& storage = frame.execution().storage(view.buffer);
  const Layout layout = frame.layout_of(view);
  // Packing changes the order of the sums, and one rank may have unpacked its weights to save them.
  const bool may_be_kept = storage && frame.execution().plan().buffers[view.buffer].is_input &&
                           !must_repeat_bits(frame.trace()) && frame.call().twin == 0;
  const std::optional<WeightShape> shape = may_be_kept ? shape_of(layout, column_dim, storage) : std::nullopt;
  if (!shape) return {frame.operand_at_any_strides(operand), std::nullopt};
  WeightInUse in_use = use_weight(storage, *shape, rows);
  return {tensor_on(std::move(in_use.memory), layout, 0), std::move(in_use.packed)};
}

}  // namespace braid
