// Which builtins can run on parts of their tensors, and which may be repeated.

#include <c10/core/WrapDimMinimal.h>

#include <algorithm>
#include <map>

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

/// The tensors align at the right. Along each of these dimensions of the widest, the others are as long or broadcast.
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

Axes scatter_axes(const Builtin& builtin, const CallStep& call) {
  Axes axes = rowwise_axes(builtin, call);
  std::ranges::move(axes_of_scatter(builtin, call), std::back_inserter(axes));
  return axes;
}

Axes product_axes(const Builtin& builtin, const CallStep& call) {
  // The factors of addmm are integer constants only if they are 1.
  const auto is_tensor_or_one = [](const Input& input) {
    const auto* constant = std::get_if<c10::IValue>(&input);
    return std::holds_alternative<TensorRef>(input) || (constant != nullptr && constant->isInt());
  };
  return axes_of_product(call, std::ranges::all_of(builtin.arguments(), is_tensor_or_one));
}

Axes batch_axes(const CallStep& call) {
  return elementwise_axes(call, /*broadcasts=*/true, [](int64_t from_end) { return from_end < -2; });
}

int64_t rows_of(const Operand& matrices) { return matrices.view.dim() - 2; }

Axes distance_axes(const Builtin& /*builtin*/, const CallStep& call) {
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

/// Without the namespace, and the same for an in-place form.
std::string_view base_name(const Operator& op) {
  std::string_view name = op.schema().name();
  name.remove_prefix(name.find("::") + 2);
  name.remove_suffix(name.ends_with('_') ? 1 : 0);
  return name;
}

bool is_pointwise(const Operator& op) {
  return op.handle.hasTag(at::Tag::pointwise) && !op.effects.is_random && op.schema().returns().size() == 1;
}

using AxesFinder = Axes (*)(const Builtin&, const CallStep&);

/// Only a declared op's constants are the same in every run of a plan.
AxesFinder finder_for(const Operator& op) {
  static const std::map<std::string_view, AxesFinder> finders{{"mm", product_axes},
                                                              {"addmm", product_axes},
                                                              {"bmm", product_axes},
                                                              {"baddbmm", product_axes},
                                                              {"topk", rowwise_axes},
                                                              {"sort", rowwise_axes},
                                                              {"cumsum", rowwise_axes},
                                                              {"cumprod", rowwise_axes},
                                                              {"scatter", rowwise_axes},
                                                              {"scatter_add", scatter_axes},
                                                              {"scatter_reduce", scatter_axes},
                                                              {"index_add", axes_of_index_add},
                                                              {"index_put", axes_of_index_put},
                                                              {"_index_put_impl", axes_of_index_put},
                                                              {"embedding_dense_backward", axes_of_embedding_gradient},
                                                              {"_cdist_forward", distance_axes},
                                                              {"_cdist_backward", distance_gradient_axes}};
  const auto found = finders.find(base_name(op));
  return op.is_declared() && found != finders.end() ? found->second : nullptr;
}

}  // namespace

Axes Builtin::axes(const CallStep& call) const {
  const auto is_odd = [](const Operand& operand) { return operand.view.has_math_bits() || operand.view.empty(); };
  if (call.operands.empty() || std::ranges::any_of(call.operands, is_odd)) return {};
  if (call.results.empty() || (call.results[0].buffer < 0 && call.results.size() == 1 && !call.operands[0].is_written))
    return {};
  if (const AxesFinder find = finder_for(op_)) return find(*this, call);
  return is_pointwise(op_) ? elementwise_axes(call, /*broadcasts=*/true, [](int64_t) { return true; }) : Axes();
}

std::optional<int64_t> Builtin::work_to_repeat(const CallStep& call) const {
  if (call.results[0].buffer < 0) return std::nullopt;
  if (finder_for(op_) == product_axes) return depth_of_product(call);
  if (finder_for(op_) == distance_axes) return kWorkPerCoordinate * call.operands[0].view.sizes.back().hint();
  return is_pointwise(op_) ? std::optional(kWorkOfAFunction) : std::nullopt;
}

}  // namespace braid
