#include "backend/cpu/calls/weights.h"

namespace braid {
namespace {

std::optional<WeightShape> as_matrix(const Array& weight, int64_t column_dim) {
  const Layout layout{c10::kFloat, weight.sizes, weight.strides};
  const WeightShape shape{weight.numel() / weight.sizes[column_dim], weight.sizes[column_dim],
                          weight.strides[column_dim] == 1};
  const bool is_matrix = shape.has_adjacent_columns || weight.strides[column_dim] == shape.terms;
  const bool suits = weight.start.are_floats() && is_matrix && is_worth_keeping(shape) &&
                     layout.fills(weight.numel() * weight.start.width());
  return suits ? std::optional(shape) : std::nullopt;
}

}  // namespace

PreparedWeight::PreparedWeight(const View& view, const Array& shape, std::optional<int64_t> column_dim)
    : view_(view), format_(shape.start.format), matrix_(column_dim ? as_matrix(shape, *column_dim) : std::nullopt) {}

PreparedWeight::InRun PreparedWeight::in(const Frame& frame, int64_t rows) const {
  c10::Storage& storage = frame.execution().storage(view_.buffer);
  const bool is_whole = matrix_ && storage && storage.nbytes() == matrix_->terms * matrix_->columns * sizeof(float);
  const bool may_be_kept = is_whole && frame.execution().plan().buffers[view_.buffer].is_input;
  if (!may_be_kept) return {{frame.address(view_), format_}, {}};
  WeightInUse in_use = use_weight(storage, *matrix_, rows);
  const Elements start(in_use.memory.mutable_data(), format_);
  return {start, std::move(in_use)};
}

}  // namespace braid
