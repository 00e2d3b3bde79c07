#include <c10/core/WrapDimMinimal.h>

#include <algorithm>

#include "lowering/tensorexpr/operators/operators.h"

namespace braid::te {
namespace {

/// Sets the domain to the result's, unless an argument that should be a tensor is a host number.
bool start_lookup(OpBuilder& op, size_t index_argument) {
  if (op.is_number(0) || op.is_number(index_argument) || op.view(0).dim() == 0) return false;
  op.set_domain(op.operation().results[0].sizes);
  return true;
}

bool embedding(OpBuilder& op) {
  if (!start_lookup(op, 1) || op.view(0).dim() != 2) return false;
  const Term row = op.load(op.view(1), op.all_axes());
  op.output(0, op.gather(op.view(0), {-1, op.view(1).dim()}, {{0, row}}));
  return true;
}

bool index_select(OpBuilder& op) {
  if (!start_lookup(op, 2) || op.view(2).dim() > 1) return false;
  const int64_t dim = c10::maybe_wrap_dim(op.constant(1).toInt(), op.view(0).dim());
  op.output(0, op.gather(op.view(0), op.all_axes(), {{dim, op.load(op.view(2), {dim})}}));
  return true;
}

bool gather(OpBuilder& op) {
  if (!start_lookup(op, 2) || op.view(2).dim() != op.view(0).dim()) return false;
  View self = op.view(0);
  const int64_t dim = c10::maybe_wrap_dim(op.constant(1).toInt(), self.dim());
  for (int64_t d = 0; d < self.dim(); ++d) {
    if (d != dim) self.sizes[d] = op.view(2).sizes[d];
  }
  op.output(0, op.gather(self, op.all_axes(), {{dim, op.load(op.view(2))}}));
  return true;
}

/// The indices' common shape stands in the result where they stood, or first if they are not neighbours.
bool index_by_tensors(OpBuilder& op) {
  if (op.is_number(0)) return false;
  const View& self = op.view(0);
  const std::vector<View> indices = op.views(1);
  AxisList indexed;
  int64_t index_rank = 0;
  for (int64_t d = 0; d < std::ssize(indices); ++d) {
    if (indices[d].buffer < 0) continue;
    indexed.push_back(d);
    index_rank = std::max(index_rank, indices[d].dim());
  }
  if (indexed.empty()) return false;
  op.set_domain(op.operation().results[0].sizes);
  const int64_t first_axis = indexed.back() - indexed.front() + 1 == std::ssize(indexed) ? indexed.front() : 0;
  std::vector<OpBuilder::Lookup> lookups;
  AxisList axes;
  int64_t kept = 0;
  for (int64_t d = 0; d < self.dim(); ++d) {
    if (std::ranges::count(indexed, d) == 0) {
      axes.push_back(kept < first_axis ? kept : kept + index_rank);
      ++kept;
      continue;
    }
    AxisList index_axes;
    for (int64_t k = index_rank - indices[d].dim(); k < index_rank; ++k) index_axes.push_back(first_axis + k);
    lookups.push_back({d, op.load(indices[d], index_axes), /*counts_from_end=*/true});
    axes.push_back(-1);
  }
  op.output(0, op.gather(self, axes, lookups));
  return true;
}

}  // namespace

void add_indexing_operators(OperatorTable& table) {
  table.insert({{"embedding", embedding},
                {"index_select", index_select},
                {"gather", gather},
                {"index.Tensor", index_by_tensors}});
}

}  // namespace braid::te
