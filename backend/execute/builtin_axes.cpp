// Which builtins can run on parts of their tensors, and which may be repeated.

#include <c10/core/WrapDimMinimal.h>

#include <algorithm>

#include "backend/calls/product.h"
#include "backend/execute/builtin.h"
#include "backend/execute/frame.h"
#include "backend/execute/product_axes.h"
#include "backend/execute/scatter_axes.h"
#include "backend/execute/summations.h"

namespace braid {
namespace {

/// Estimates, in multiply-adds: for each coordinate of a distance, and for a function that has no fused form.
constexpr int64_t kWorkPerCoordinate = 4, kWorkOfAFunction = 64;

using Axes = std::vector<CallAxis>;

/// The tensors' dimensions align at the right. An axis is a dimension for which `is_free` holds, and along which every
/// tensor has the same size or broadcasts.
Axes elementwise_axes(const CallStep& call, bool broadcasts, c10::function_ref<bool(int64_t from_end)> is_free) {
  const View& shape = call.results[0].buffer >= 0 ? call.results[0] : call.operands[0].view;
  Axes axes;
  for (int64_t from_end = -shape.dim(); from_end < 0; ++from_end) {
    bool fits = is_free(from_end);
    const auto dim_of = [&](const View& view) {
      const int64_t dim = view.dim() + from_end;
      if (!fits || view.buffer < 0 || (broadcasts && (dim < 0 || view.sizes[dim].is(1)))) return kUncut;
      fits = dim >= 0 && same(view.sizes[dim], shape.sizes.end()[from_end]);
      return dim;
    };
    CallAxis axis;
    for (const Operand& operand : call.operands) axis.operand_dims.push_back(dim_of(operand.view));
    for (const View& result : call.results) axis.result_dims.push_back(dim_of(result));
    if (fits) axes.push_back(std::move(axis));
  }
  return axes;
}

/// For an op that works along its `dim`, and takes each index of the other dimensions on its own.
Axes rowwise_axes(const Builtin& builtin, const CallStep& call) {
  const int64_t rank = call.operands[0].view.dim();
  const int64_t dim = builtin.constant(builtin.op().schema().argumentIndexWithName("dim").value()).toInt();
  return elementwise_axes(call, /*broadcasts=*/false,
                          [&](int64_t from_end) { return rank + from_end != c10::maybe_wrap_dim(dim, rank); });
}

Axes batch_axes(const CallStep& call) {
  return elementwise_axes(call, /*broadcasts=*/true, [](int64_t from_end) { return from_end < -2; });
}

int64_t rows_of(const Operand& matrices) { return matrices.view.dim() - 2; }

Axes distance_axes(const CallStep& call) {
  const int64_t rows = call.results[0].dim() - 2;
  Axes axes = batch_axes(call);
  axes.push_back({{rows_of(call.operands[0]), kUncut}, {rows}});
  axes.push_back({{kUncut, rows_of(call.operands[1])}, {rows + 1}});
  return axes;
}

/// The operands are the gradient, the points that it is for, the other points, and the distances.
Axes distance_gradient_axes(const Builtin& builtin, const CallStep& call) {
  const auto add = [builtin = builtin.shared_from_this()](Frame& frame) {
    frame.leave_to_aten();
    torch::jit::Stack stack;
    builtin->bind_arguments(
        frame.trace(), [&](size_t k) { return frame.operand(k + 1); }, stack);
    builtin->op().handle.callBoxed(stack);
    frame.operand(0).add_(stack[0].toTensor());
  };
  const auto adding = std::make_shared<FunctionRoutine>(builtin.name(), add, nullptr, builtin.capture_obstacle());
  const int64_t rows = rows_of(call.operands[0]);
  Axes axes = batch_axes(call);
  axes.push_back({{rows, rows_of(call.operands[1]), kUncut, rows}, {rows}});
  axes.push_back({{rows + 1, kUncut, rows_of(call.operands[2]), rows + 1},
                  {kUncut},
                  plain_summation(call, /*has_start=*/false, adding)});
  return axes;
}

bool is_pointwise(const Operator& op) {
  return op.handle.hasTag(at::Tag::pointwise) && !op.effects.is_random && op.schema().returns().size() == 1;
}

/// Only a declared op's constants are the same in every run of a plan.
Computes declared_kind(const Operator& op) { return op.is_declared() ? op.effects.computes : Computes::Other; }

}  // namespace

Axes Builtin::axes(const CallStep& call) const {
  const auto is_odd = [](const Operand& operand) { return operand.view.has_math_bits() || operand.view.empty(); };
  if (call.operands.empty() || std::ranges::any_of(call.operands, is_odd)) return {};
  if (call.results.empty() || (call.results[0].buffer < 0 && call.results.size() == 1 && !call.operands[0].is_written))
    return {};
  if (is_pointwise(op_)) return elementwise_axes(call, /*broadcasts=*/true, [](int64_t) { return true; });
  if (!op_.is_declared()) return {};
  if (op_.effects.computes == Computes::Product) return axes_of_product(*this, call);
  if (op_.effects.computes == Computes::Distances) return distance_axes(call);
  if (op_.effects.computes == Computes::DistanceGradients) return distance_gradient_axes(*this, call);
  Axes axes = op_.effects.is_rowwise ? rowwise_axes(*this, call) : Axes();
  std::ranges::move(axes_of_scatter(*this, call), std::back_inserter(axes));
  return axes;
}

std::optional<int64_t> Builtin::work_to_repeat(const CallStep& call) const {
  if (call.results[0].buffer < 0) return std::nullopt;
  if (declared_kind(op_) == Computes::Product) return calls::Product::of(named(call)).value().depth().hint();
  if (declared_kind(op_) == Computes::Distances) return kWorkPerCoordinate * call.operands[0].view.sizes.back().hint();
  return is_pointwise(op_) ? std::optional(kWorkOfAFunction) : std::nullopt;
}

}  // namespace braid
