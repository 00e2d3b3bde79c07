#include "backend/execute/scatter_axes.h"

#include <ATen/ops/_index_put_impl.h>
#include <ATen/ops/where.h>
#include <c10/core/WrapDimMinimal.h>

#include <map>

#include "backend/execute/frame.h"
#include "backend/execute/summations.h"

namespace braid {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;

/// `add` gets the op's arguments, with the total for `self` and a source of the total's dtype. That is the last tensor.
CallAxis summing_axis(const Builtin& builtin, const CallStep& call, const std::vector<int64_t>& dims,
                      const std::function<void(Arguments, const Frame&)>& add) {
  const size_t source = call.operands.size() - 1;
  const auto run = [add, source, builtin = builtin.shared_from_this()](Frame& frame) {
    frame.leave_to_aten();
    const c10::ScalarType dtype = frame.call().operands[0].view.dtype;
    torch::jit::Stack arguments;
    builtin->bind_arguments(
        frame.trace(), [&](size_t k) { return k == source ? frame.operand(k).to(dtype) : frame.operand(k); },
        arguments);
    add(arguments, frame);
  };
  const auto own_axes = [dims](const CallStep& adding) {
    CallAxis axis{dims, {kUncut}};
    axis.operand_dims.resize(adding.operands.size(), kUncut);
    return std::vector{axis};
  };
  const auto adding = std::make_shared<FunctionRoutine>(builtin.name(), run, own_axes, builtin.capture_obstacle());
  return {dims, {kUncut}, plain_summation(call, /*has_start=*/true, adding)};
}

/// Each element's own value counts only where no other arrives, or as one more term of a mean. So a second total counts
/// the arrivals.
void count_arrivals(Summation& summation, const std::string& reduction, bool includes_self) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::map<std::string, double> identities{
      {"sum", 0}, {"mean", 0}, {"prod", 1}, {"amax", -kInfinity}, {"amin", kInfinity}};
  summation.dtypes.push_back(summation.dtypes[0]);
  const auto open = [includes_self, identity = identities.at(reduction)](Frame& frame) {
    frame.result(1).fill_(includes_self ? 1 : 0);
    includes_self ? frame.result(0).copy_(frame.operand(0)) : frame.result(0).fill_(identity);
  };
  const auto close = [is_mean = reduction == "mean"](Frame& frame) {
    const at::Tensor total = frame.operand(1), counts = frame.operand(2);
    destination_of(frame).copy_(at::where(counts.gt(0), is_mean ? total.div(counts) : total, frame.operand(0)));
  };
  summation.open = std::make_shared<FunctionRoutine>(summation.open->name(), open);
  summation.close = std::make_shared<FunctionRoutine>(summation.close->name(), close);
}

}  // namespace

std::vector<CallAxis> axes_of_index_add(const Builtin& builtin, const CallStep& call) {
  enum Argument : uint8_t { kSelf, kDim, kIndex, kSource, kAlpha };
  if (call.operands.size() != 3 || call.operands[1].view.dim() != 1 || call.operands[2].view.dim() == 0) return {};
  const int64_t dim = c10::maybe_wrap_dim(builtin.constant(kDim).toInt(), call.operands[2].view.dim());
  return {summing_axis(builtin, call, {kUncut, 0, dim}, [dim](Arguments arguments, const Frame& /*frame*/) {
    arguments[kSelf].toTensor().index_add_(dim, arguments[kIndex].toTensor(), arguments[kSource].toTensor(),
                                           arguments[kAlpha].toScalar());
  })};
}

/// Along the first dimension of the indices, where those stand side by side and have all of theirs.
std::vector<CallAxis> axes_of_index_put(const Builtin& builtin, const CallStep& call) {
  enum Argument : uint8_t { kSelf, kIndices, kValues, kAccumulates, kIsUnsafe };
  if (!builtin.constant(kAccumulates).toBool() || !std::holds_alternative<TensorRef>(builtin.arguments()[kValues]))
    return {};
  const std::vector<int>& list = std::get<TensorListRef>(builtin.arguments()[kIndices]).operands;
  const auto indices = std::ssize(call.operands) - 2;
  const auto first = std::ranges::find_if(list, [](int operand) { return operand >= 0; }) - list.begin();
  const View& index = call.operands[1].view;
  const View& values = call.operands.back().view;
  if (indices == 0 || index.dim() == 0 || values.dim() != call.operands[0].view.dim() - indices + index.dim())
    return {};
  std::vector<int64_t> dims{kUncut};
  for (int64_t k = 0; k < indices; ++k) {
    const View& other = call.operands[1 + k].view;
    const bool is_mask = c10::elementSize(other.dtype) == 1;
    if (list[first + k] < 0 || is_mask || other.dim() != index.dim() || !same(other.sizes[0], values.sizes[first]))
      return {};
    dims.push_back(0);
  }
  dims.push_back(first);
  return {summing_axis(builtin, call, dims, [](Arguments arguments, const Frame& /*frame*/) {
    at::Tensor total = arguments[kSelf].toTensor();
    at::_index_put_impl_(total, arguments[kIndices].toOptionalTensorList(), arguments[kValues].toTensor(),
                         /*accumulate=*/true, arguments.size() > kIsUnsafe && arguments[kIsUnsafe].toBool());
  })};
}

std::vector<CallAxis> axes_of_scatter(const Builtin& builtin, const CallStep& call) {
  enum Argument : uint8_t { kSelf, kDim, kIndex, kSource, kReduction, kIncludesSelf };
  if (call.operands.size() != 3) return {};
  const View& index = call.operands[1].view;
  const View& source = call.operands[2].view;
  if (index.dim() == 0 || index.dim() != source.dim()) return {};
  const int64_t dim = c10::maybe_wrap_dim(builtin.constant(kDim).toInt(), index.dim());
  const bool is_add = builtin.arguments().size() <= kReduction;
  const std::string reduction = is_add ? "sum" : builtin.constant(kReduction).toStringRef();
  const bool includes_self = is_add || builtin.constant(kIncludesSelf).toBool();
  const bool counts = reduction == "mean" || !includes_self;
  const bool is_known = reduction != "max" && reduction != "min";
  if ((counts && !(c10::isFloatingType(source.dtype) && is_known)) || !same(index.sizes[dim], source.sizes[dim]))
    return {};
  CallAxis axis = summing_axis(builtin, call, {kUncut, dim, dim}, [=](Arguments arguments, const Frame& frame) {
    const at::Tensor &total = arguments[kSelf].toTensor(), &places = arguments[kIndex].toTensor();
    if (reduction == "sum" || reduction == "mean") {
      total.scatter_add_(dim, places, arguments[kSource].toTensor());
    } else {
      total.scatter_reduce_(dim, places, arguments[kSource].toTensor(), reduction);
    }
    if (counts) frame.operand(3).scatter_add_(dim, places, total.new_ones({}).expand(places.sizes()));
  });
  if (counts) count_arrivals(axis.summation.value(), reduction, includes_self);
  return {axis};
}

std::vector<CallAxis> axes_of_embedding_gradient(const Builtin& builtin, const CallStep& call) {
  enum Argument : uint8_t { kGradient, kIndices, kRows, kPaddingIndex, kScalesByFrequency };
  if (call.operands.size() != 2 || builtin.constant(kScalesByFrequency).toBool()) return {};
  const auto add = [padding = builtin.constant(kPaddingIndex).toInt()](Frame& frame) {
    frame.leave_to_aten();
    const at::Tensor total = frame.operand(0);
    total.index_add_(0, frame.operand(2).flatten(),
                     frame.operand(1).reshape({-1, total.size(1)}).to(total.scalar_type()));
    if (padding >= 0 && padding < total.size(0)) total[padding].zero_();
  };
  const auto adding = std::make_shared<FunctionRoutine>(builtin.name(), add);
  std::vector<CallAxis> axes;
  for (int64_t d = 0; d < call.operands[1].view.dim(); ++d)
    axes.push_back({{d, d}, {kUncut}, plain_summation(call, /*has_start=*/false, adding)});
  return axes;
}

}  // namespace braid
