#include "backend/cpu/products/convolution.h"

#include <ATen/ceil_div.h>
#include <ATen/core/ivalue.h>

#include "backend/cpu/products/blocked_product.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

enum ConvolutionArgument : uint8_t {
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

/// Fewer pixels in an image, or in a row of a plane, would leave too many lanes idle.
constexpr int64_t kFewestPixels = 96, kNarrowestPlane = 12;
/// For so few images, oneDNN loses more by rearranging the weights than idle lanes lose here.
constexpr int64_t kSmallBatch = 4, kFewestPixelsInSmallBatch = 32;
/// Positions along a dimension are 32-bit, with room for their sums.
constexpr int64_t kLargestExtent = 1 << 26;
/// The multiplications that are worth waking a thread for.
constexpr int64_t kPlaneGrain = 1 << 17;

/// A list of one value stands for every dimension.
int64_t along(const c10::IValue& list, int64_t dim) {
  const c10::ArrayRef<c10::IValue> values = list.toListRef();
  return values[values.size() == 1 ? 0 : dim].toInt();
}

std::optional<Slide> slide_along(c10::ArrayRef<c10::IValue> arguments, int64_t dim) {
  const int64_t input = arguments[kInput].toTensor().size(2 + dim), taps = arguments[kWeight].toTensor().size(2 + dim);
  const int64_t stride = along(arguments[kStride], dim), padding = along(arguments[kPadding], dim);
  const int64_t dilation = along(arguments[kDilation], dim);
  if (std::max({input, stride, padding, dilation}) > kLargestExtent) return std::nullopt;
  const int64_t output = (input + 2 * padding - dilation * (taps - 1) - 1) / stride + 1;
  const auto narrow = [](int64_t value) { return static_cast<int32_t>(value); };
  return Slide{narrow(input), narrow(output), narrow(taps), narrow(stride), narrow(padding), narrow(dilation)};
}

bool is_pointwise(const Slide& slide) { return slide.taps == 1 && slide.stride == 1 && slide.padding == 0; }

}  // namespace

std::optional<Convolution> Convolution::if_kernels_suit(c10::ArrayRef<c10::IValue> arguments,
                                                        const VectorKernels& kernels) {
  Convolution made;
  made.input_ = arguments[kInput].toTensor();
  made.weight_ = arguments[kWeight].toTensor();
  if (arguments[kBias].isTensor()) made.bias_ = arguments[kBias].toTensor();
  made.groups_ = arguments[kGroups].toInt();
  const int64_t dims = made.weight_.dim() - 2;
  if (arguments[kTransposed].toBool() || dims > 2 || made.input_.dim() != made.weight_.dim()) return std::nullopt;
  for (const at::Tensor* tensor : {&made.input_, &made.weight_, &made.bias_}) {
    if (tensor->defined() && (!tensor->is_contiguous() || tensor->numel() == 0)) return std::nullopt;
  }
  const std::optional<Slide> down = dims == 2 ? slide_along(arguments, 0) : Slide();
  const std::optional<Slide> across = slide_along(arguments, dims - 1);
  if (!down || !across) return std::nullopt;
  made.down_ = *down;
  made.across_ = *across;
  if (!made.suits_products() && !made.suits_planes(kernels)) return std::nullopt;
  return made;
}

bool Convolution::suits_products() const {
  const int64_t fewest_pixels = input_.size(0) <= kSmallBatch ? kFewestPixelsInSmallBatch : kFewestPixels;
  return groups_ == 1 && is_pointwise(down_) && is_pointwise(across_) && count(&Slide::output) >= fewest_pixels;
}

bool Convolution::suits_planes(const VectorKernels& kernels) const {
  const bool is_depthwise = weight_.size(1) == 1 && groups_ > 1;
  return is_depthwise && across_.stride <= 2 && std::max(down_.taps, across_.taps) <= kernels.most_plane_taps &&
         std::min(down_.output, across_.output) >= kNarrowestPlane;
}

void Convolution::run(const at::Tensor& out, const VectorKernels& kernels) const {
  if (suits_products()) return run_as_products(out, kernels);
  run_as_planes(out, kernels);
}

void Convolution::run_as_planes(const at::Tensor& out, const VectorKernels& kernels) const {
  const int64_t filters = weight_.size(0), filters_per_plane = filters / groups_;
  const int64_t input_size = count(&Slide::input), output_size = count(&Slide::output), taps = count(&Slide::taps);
  const float* input = input_.const_data_ptr<float>();
  const float* weight = weight_.const_data_ptr<float>();
  const float* biases = bias();
  float* output = out.data_ptr<float>();
  share_out(out.size(0) * filters, at::ceil_div(kPlaneGrain, output_size * taps), [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const int64_t filter = plane % filters;
      kernels.convolve_plane(input + plane / filters_per_plane * input_size, weight + filter * taps,
                             biases != nullptr ? biases[filter] : 0, down_, across_, output + plane * output_size);
    }
  });
}

void Convolution::run_as_products(const at::Tensor& out, const VectorKernels& kernels) const {
  const int64_t filters = weight_.size(0), channels = weight_.size(1), pixels = count(&Slide::output);
  multiply_in_blocks({.batch = out.size(0),
                      .rows = filters,
                      .depth = channels,
                      .columns = pixels,
                      .left = {{weight_.const_data_ptr<float>(), channels, 1}},
                      .right = {{input_.const_data_ptr<float>(), pixels, 1}, channels * pixels},
                      .bias = {{bias(), 1, 0}},
                      .out = {{out.data_ptr<float>(), pixels, 1}, filters * pixels}},
                     kernels);
}

}  // namespace braid
