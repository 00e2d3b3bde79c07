#include "backend/execute/scatter_axes.h"

#include <ATen/ops/_index_put_impl.h>
#include <ATen/ops/where.h>

#include <map>

#include "backend/calls/scatter.h"
#include "backend/execute/frame.h"
#include "backend/execute/summations.h"

namespace braid {
namespace {

using calls::Scatter;
using Cuts = std::vector<std::pair<const View*, int64_t>>;

/// A mean, or a scatter without `include_self`, needs a second total that counts the updates of each element.
bool needs_counts(const Scatter& scatter) { return scatter.fold == Scatter::Fold::Mean || !scatter.includes_start; }

/// A list of indices can be cut along its tensors' first dimension, if they index consecutive dimensions, have equal
/// ranks, and are not masks or broadcast along it.
std::vector<Cuts> cuts_of_list(const Scatter& scatter) {
  const auto is_given = [](const View* index) { return index != nullptr; };
  const int64_t given = std::ranges::count_if(scatter.indices, is_given);
  const int64_t first = std::ranges::find_if(scatter.indices, is_given) - scatter.indices.begin();
  const int64_t index_dims = given > 0 ? scatter.indices[first]->dim() : 0;
  if (index_dims == 0 || scatter.source.dim() != scatter.result.dim() - given + index_dims) return {};
  Cuts cuts{{&scatter.source, first}};
  for (const View* index : c10::ArrayRef<const View*>(scatter.indices).slice(first, given)) {
    if (index == nullptr || index->dim() != index_dims) return {};
    const bool is_mask = c10::elementSize(index->dtype) == 1;
    if (is_mask || !same(index->sizes[0], scatter.source.sizes[first])) return {};
    cuts.emplace_back(index, 0);
  }
  return {cuts};
}

/// For each axis, the dimensions of the source and the indices.
std::vector<Cuts> cuts_of(const Scatter& scatter) {
  const View& source = scatter.source;
  if (source.dim() == 0 || scatter.fold == Scatter::Fold::Replace || scatter.divides_by_count) return {};
  if (needs_counts(scatter) && !c10::isFloatingType(source.dtype)) return {};
  if (scatter.indexing == Scatter::Indexing::List) return cuts_of_list(scatter);
  const View& index = *scatter.indices[0];
  const int64_t dim = scatter.dim;
  std::vector<Cuts> axes;
  if (scatter.indexing == Scatter::Indexing::Rows) {
    for (int64_t d = 0; d < index.dim(); ++d) axes.push_back({{&source, d}, {&index, d}});
  } else if (scatter.indexing == Scatter::Indexing::Slices) {
    if (index.dim() == 1) axes.push_back({{&source, dim}, {&index, 0}});
  } else if (index.dim() == source.dim() && same(index.sizes[dim], source.sizes[dim])) {
    axes.push_back({{&source, dim}, {&index, dim}});
  }
  return axes;
}

void add_elements(const Scatter& part, const at::Tensor& total, const at::Tensor& source, const Frame& frame) {
  using enum Scatter::Fold;
  const at::Tensor index = frame.tensor(*part.indices[0]);
  if (part.fold == Sum || part.fold == Mean) {
    total.scatter_add_(part.dim, index, source);
  } else {
    const std::map<Scatter::Fold, std::string_view> names{{Product, "prod"}, {Max, "amax"}, {Min, "amin"}};
    total.scatter_reduce_(part.dim, index, source, names.at(part.fold));
  }
  if (!needs_counts(part)) return;
  frame.tensor(frame.call().operands.back().view)
      .scatter_add_(part.dim, index, total.new_ones({}).expand(index.sizes()));
}

void add_part(const Scatter& part, Frame& frame) {
  frame.leave_to_aten();
  at::Tensor total = frame.tensor(part.result);
  const at::Tensor source = frame.tensor(part.source).to(total.scalar_type());
  switch (part.indexing) {
    case Scatter::Indexing::Slices:
      total.index_add_(part.dim, frame.tensor(*part.indices[0]), source,
                       part.factor != nullptr ? value_in(frame.trace(), *part.factor).toScalar() : 1);
      break;
    case Scatter::Indexing::Elements:
      add_elements(part, total, source, frame);
      break;
    case Scatter::Indexing::List: {
      c10::List<std::optional<at::Tensor>> indices;
      for (const View* index : part.indices)
        indices.push_back(index != nullptr ? std::optional(frame.tensor(*index)) : std::nullopt);
      at::_index_put_impl_(total, indices, source, /*accumulate=*/true, /*unsafe=*/part.trusts_indices);
      break;
    }
    case Scatter::Indexing::Rows:
      total.index_add_(0, frame.tensor(*part.indices[0]).flatten(), source.reshape({-1, total.size(1)}));
      if (part.padding_row >= 0 && part.padding_row < total.size(0)) total[part.padding_row].zero_();
  }
}

std::shared_ptr<const Routine> folding_routine(const std::shared_ptr<const Builtin>& adding) {
  const auto run = [adding](Frame& frame) { add_part(Scatter::of(adding->named(frame.call())).value(), frame); };
  const auto own_axes = [adding](const CallStep& call) {
    return c10::fmap(cuts_of(Scatter::of(adding->named(call)).value()),
                     [&](const Cuts& cuts) { return axis_through(call, cuts); });
  };
  return std::make_shared<FunctionRoutine>(adding->name(), run, own_axes, adding->capture_obstacle());
}

void count_arrivals(Summation& summation, const Scatter& scatter) {
  using enum Scatter::Fold;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::map<Scatter::Fold, double> identities{
      {Sum, 0}, {Mean, 0}, {Product, 1}, {Max, -kInfinity}, {Min, kInfinity}};
  summation.dtypes.push_back(summation.dtypes[0]);
  const auto open = [includes_start = scatter.includes_start, identity = identities.at(scatter.fold)](Frame& frame) {
    frame.result(1).fill_(includes_start ? 1 : 0);
    includes_start ? frame.result(0).copy_(frame.operand(0)) : frame.result(0).fill_(identity);
  };
  const auto close = [is_mean = scatter.fold == Mean](Frame& frame) {
    const at::Tensor total = frame.operand(1), counts = frame.operand(2);
    destination_of(frame).copy_(at::where(counts.gt(0), is_mean ? total.div(counts) : total, frame.operand(0)));
  };
  summation.open = std::make_shared<FunctionRoutine>(summation.open->name(), open);
  summation.close = std::make_shared<FunctionRoutine>(summation.close->name(), close);
}

}  // namespace

std::vector<CallAxis> axes_of_scatter(const Builtin& builtin, const CallStep& call) {
  const std::optional<Scatter> scatter = Scatter::of(builtin.named(call));
  if (!scatter) return {};
  const bool has_start = scatter->start != nullptr;
  std::vector<CallAxis> axes;
  for (const Cuts& cuts : cuts_of(*scatter)) {
    Summation summation = plain_summation(call, has_start, folding_routine(builtin.adding_to_total(has_start)));
    if (needs_counts(*scatter)) count_arrivals(summation, *scatter);
    axes.emplace_back(axis_through(call, cuts)).summation = std::move(summation);
  }
  return axes;
}

}  // namespace braid
