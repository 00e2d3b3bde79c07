#include "backend/execute/fixed_places.h"

#include <ATen/native/ConvUtils.h>
#include <ATen/ops/cudnn_convolution.h>

#include <algorithm>

namespace braid {
namespace {

/// The steps that ATen takes around cuDNN for images and volumes.
bool convolve_with_cudnn(const torch::jit::Stack& arguments, const Frame& frame) {
  enum Argument : uint8_t {
    kInput,
    kWeight,
    kBias,
    kStride,
    kPadding,
    kDilation,
    kTransposed,
    kOutputPadding,
    kGroups
  };
  const at::Tensor &input = arguments[kInput].toTensor(), &weight = arguments[kWeight].toTensor();
  const int64_t spatial_dims = input.dim() - 2;
  if (!input.is_cuda() || input.is_complex() || spatial_dims < 2 || arguments[kTransposed].toBool()) return false;
  const auto for_each_dim = [&](Argument argument) {
    std::vector<c10::SymInt> values = arguments[argument].toSymIntVector();
    values.resize(spatial_dims, c10::SymInt(values.at(0)));
    return values;
  };
  const auto stride = for_each_dim(kStride), padding = for_each_dim(kPadding), dilation = for_each_dim(kDilation);
  const auto bias = arguments[kBias].toOptional<at::Tensor>();
  const c10::SymInt groups = arguments[kGroups].toSymInt();
  const at::native::ConvBackend backend =
      at::native::select_conv_backend(input, weight, bias, stride, padding, dilation, /*transposed=*/false,
                                      for_each_dim(kOutputPadding), groups, std::nullopt);
  if (backend != at::native::ConvBackend::Cudnn) return false;
  // cuDNN's op takes its memory format from the result, whose strides may fit two formats.
  at::Tensor result = frame.result(0);
  const c10::MemoryFormat format = at::native::_determine_backend_memory_format(input, weight, backend);
  if (result.suggest_memory_format() != format || !result.is_contiguous(format)) return false;

  const at::Context& flags = at::globalContext();
  at::cudnn_convolution_symint_out(result, input, weight, padding, stride, dilation, groups, flags.benchmarkCuDNN(),
                                   flags.deterministicCuDNN() || flags.deterministicAlgorithms(),
                                   flags.allowTF32CuDNN(at::Float32Op::CONV));
  if (bias && bias->defined()) result.add_(at::native::reshape_bias(input.dim(), *bias));
  return true;
}

}  // namespace

bool write_to_fixed_places(const Operator& op, torch::jit::Stack& arguments, const Frame& frame) {
  const std::vector<View>& results = frame.call().results;
  const auto is_wanted = [](const View& result) { return result.buffer >= 0; };
  const auto has_place = [&](const View& result) {
    return static_cast<bool>(frame.execution().storage(result.buffer));
  };
  if (!std::ranges::all_of(results, is_wanted) || std::ranges::none_of(results, has_place)) return false;
  if (op.schema().name() == "aten::convolution") return convolve_with_cudnn(arguments, frame);
  if (!op.window_out_form) return false;
  // CUDA's kernels take the layout of every result from the input, and a pass may have given it another.
  const c10::MemoryFormat format = arguments[op.argument_for("self").value()].toTensor().suggest_memory_format();
  for (size_t k = 0; k < results.size(); ++k) {
    if (!frame.result(k).is_contiguous(format)) return false;
  }
  for (size_t k = 0; k < results.size(); ++k) arguments.emplace_back(frame.result(k));
  op.window_out_form->callBoxed(arguments);
  return true;
}

}  // namespace braid
