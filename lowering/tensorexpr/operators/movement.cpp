#include <c10/core/WrapDimMinimal.h>

#include "lowering/tensorexpr/operators/operators.h"

namespace braid::te {
namespace {

/// Each input is stored into its own slice, so that its producer can write there directly.
bool cat(OpBuilder& op) {
  const std::vector<View> inputs = op.views(0);
  if (inputs.size() > op.costs().operators.most_cat_inputs) return false;
  View slice = op.operation().results[0];
  const int64_t dim = c10::maybe_wrap_dim(op.constant(1).toInt(), slice.dim());
  for (const View& input : inputs) {
    if (input.empty()) continue;
    slice.sizes = input.sizes;
    op.set_domain(input.sizes);
    op.store(slice, op.load(input), op.all_axes(), /*is_piece=*/true);
    slice.offset = slice.offset + input.sizes[dim] * slice.strides[dim];
  }
  return true;
}

bool flip(OpBuilder& op) {
  View self = op.view(0);
  for (const int64_t given : self.dim() > 0 ? op.constant(1).toIntVector() : std::vector<int64_t>()) {
    const int64_t dim = c10::maybe_wrap_dim(given, self.dim());
    self.offset = self.offset + (self.sizes[dim] - 1) * self.strides[dim];
    self.strides[dim] = 0 - self.strides[dim];
  }
  op.set_domain(self.sizes);
  op.output(0, op.load(self));
  return true;
}

template <bool kUpper>
bool triangle(OpBuilder& op) {
  const View& self = op.view(0);
  op.set_domain(self.sizes);
  const DType counter = at_most(op.count({self.dim() - 2, self.dim() - 1}), INT32_MAX) ? DType::Int : DType::Long;
  const Term above = op.index({self.dim() - 1}, counter) - op.index({self.dim() - 2}, counter);
  Term diagonal = op.input(1, DType::Long);
  if (counter == DType::Int) diagonal = widen(min(max(diagonal, -INT32_MAX), INT32_MAX), counter);
  op.output(0, select(kUpper ? above >= diagonal : above <= diagonal, op.load(self), 0));
  return true;
}

}  // namespace

void add_movement_operators(OperatorTable& table) {
  table.insert({{"cat", cat}, {"flip", flip}, {"triu", triangle<true>}, {"tril", triangle<false>}});
}

}  // namespace braid::te
