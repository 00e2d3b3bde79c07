#include <ATen/ops/sum.h>

#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/calls/weights.h"
#include "backend/cpu/convolutions/convolution.h"

namespace braid {
namespace {

constexpr int64_t kChannelsDim = 1;

/// The sizes have no say, since the layouts of the plan count on the answer.
bool suits_convolution(const std::vector<Operand>& operands, c10::function_ref<int64_t(Sym)> /*value_of*/) {
  const View& input = operands[0].view;
  const bool has_batch = input.dim() == operands[1].view.dim();
  return has_batch && input.dim() <= 2 + kSpatialDims && !(input.dtype == c10::kBFloat16 && processor().has_amx);
}

bool run_convolution(c10::ArrayRef<c10::IValue> arguments, Frame& frame) {
  enum Argument : uint8_t { kInput, kWeight, kBias, kSettings };
  Convolution convolution(arguments[kWeight].toTensor(), arguments.slice(kSettings));
  if (convolution.is_transposed() && convolution.scatters_slowly()) return false;
  const at::Tensor output = frame.result(0);
  const int64_t pixels_in_all = output.numel() / output.size(kChannelsDim);
  Weight weight =
      convolution.is_one_product() ? weight_of(frame, kWeight, 0, pixels_in_all) : Weight{frame.operand(kWeight)};
  convolution.set_weight(std::move(weight.tensor), std::move(weight.packed));
  const Epilogue epilogue = convolution.finishes_pixels_in_order() ? frame.take_epilogue() : Epilogue();
  convolution.run(arguments[kInput].toTensor(), arguments[kBias].toOptional<at::Tensor>().value_or(at::Tensor()),
                  output, [&](Range pixels, Range channels) {
                    epilogue.apply({pixels.first, pixels.count, channels.first, channels.count});
                  });
  return true;
}

bool run_convolution_backward(c10::ArrayRef<c10::IValue> arguments, Frame& frame) {
  enum Argument : uint8_t { kOutputGradient, kInput, kWeight, kBiasSizes, kSettings };
  enum Result : uint8_t { kOfInput, kOfWeight, kOfBias };
  const Convolution convolution(arguments[kWeight].toTensor(), arguments.slice(kSettings));
  if (frame.wants(kOfInput) && !convolution.is_transposed() && convolution.scatters_slowly()) return false;
  const at::Tensor& incoming = arguments[kOutputGradient].toTensor();
  if (frame.wants(kOfWeight))
    convolution.find_weight_gradient(incoming, arguments[kInput].toTensor(), frame.result(kOfWeight));
  if (frame.wants(kOfBias)) {
    c10::DimVector other_dims{0};
    for (int64_t dim = kChannelsDim + 1; dim < incoming.dim(); ++dim) other_dims.push_back(dim);
    at::Tensor of_bias = frame.result(kOfBias);
    at::sum_out(of_bias, incoming, other_dims);
  }
  // Last, since the next step reads it.
  if (frame.wants(kOfInput)) convolution.find_input_gradient(incoming, frame.result(kOfInput));
  return true;
}

}  // namespace

const OwnOp kConvolution{"braid::convolution", suits_convolution, run_convolution, kChannelsDim, /*weight=*/1};
const OwnOp kConvolutionBackward{"braid::convolution_backward", suits_convolution, run_convolution_backward};

}  // namespace braid
