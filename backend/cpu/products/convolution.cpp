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

/// With fewer filters in a group, unfolding the image costs more than multiplying it. Fewer pixels leave lanes idle.
constexpr int64_t kFewestFilters = 16, kFewestPixels = 32;
/// Offsets within a padded channel are 32-bit, with room for the lanes past its end.
constexpr int64_t kMostPaddedPixels = 1 << 26;
/// The multiplications that are worth waking a thread for.
constexpr int64_t kPlaneGrain = 1 << 17;

/// A list of one value stands for every dimension.
int64_t along(const c10::IValue& list, int64_t dim) {
  const c10::ArrayRef<c10::IValue> values = list.toListRef();
  return values[values.size() == 1 ? 0 : dim].toInt();
}

}  // namespace

std::optional<Convolution> Convolution::if_kernels_suit(c10::ArrayRef<c10::IValue> arguments) {
  Convolution made;
  made.input_ = arguments[kInput].toTensor();
  made.weight_ = arguments[kWeight].toTensor();
  if (arguments[kBias].isTensor()) made.bias_ = arguments[kBias].toTensor();
  made.groups_ = arguments[kGroups].toInt();
  const int64_t dims = made.weight_.dim() - 2;
  if (arguments[kTransposed].toBool() || dims > kSpatialDims || made.input_.dim() != made.weight_.dim()) return {};
  for (const at::Tensor* tensor : {&made.input_, &made.weight_, &made.bias_}) {
    if (tensor->defined() && (!tensor->is_contiguous() || tensor->numel() == 0)) return {};
  }
  int64_t padded_pixels = 1;
  for (int64_t d = 0; d < dims; ++d) {
    const int64_t input = made.input_.size(2 + d), taps = made.weight_.size(2 + d);
    const int64_t stride = along(arguments[kStride], d), padding = along(arguments[kPadding], d);
    const int64_t dilation = along(arguments[kDilation], d);
    if (std::max({input, stride, padding, dilation}) > kMostPaddedPixels) return {};
    padded_pixels *= input + 2 * padding + stride;
    if (padded_pixels > kMostPaddedPixels) return {};
    const int64_t output = (input + 2 * padding - dilation * (taps - 1) - 1) / stride + 1;
    const auto narrow = [](int64_t value) { return static_cast<int32_t>(value); };
    made.slides_[kSpatialDims - dims + d] = {narrow(input),  narrow(output),  narrow(taps),
                                             narrow(stride), narrow(padding), narrow(dilation)};
  }
  if (!made.suits_products() && !made.suits_planes()) return {};
  return made;
}

int64_t Convolution::count(int32_t Slide::*size) const {
  return int64_t{slides_[0].*size} * slides_[1].*size * slides_[2].*size;
}

bool Convolution::suits_products() const {
  return weight_.size(0) / groups_ >= kFewestFilters && count(&Slide::output) >= kFewestPixels;
}

bool Convolution::suits_planes() const {
  const auto& [deep, down, across] = slides_;
  return is_depthwise() && weight_.dim() <= 4 && across.stride <= 2 && across.taps <= kMostPlaneTaps &&
         count(&Slide::output) >= kFewestPixels;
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
  const float* bias = bias_.defined() ? bias_.const_data_ptr<float>() : nullptr;
  float* output = out.data_ptr<float>();
  share_out(out.size(0) * filters, at::ceil_div(kPlaneGrain, output_size * taps), [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const int64_t filter = plane % filters;
      kernels.convolve_plane(input + plane / filters_per_plane * input_size, weight + filter * taps,
                             bias != nullptr ? bias[filter] : 0, slides_[1], slides_[2], output + plane * output_size);
    }
  });
}

/// There is one product for each image and group.
void Convolution::run_as_products(const at::Tensor& out, const VectorKernels& kernels) const {
  const int64_t filters = weight_.size(0) / groups_, channels = weight_.size(1);
  const int64_t depth = channels * count(&Slide::taps), pixels = count(&Slide::output);
  const float* input = input_.const_data_ptr<float>();
  const float* weight = weight_.const_data_ptr<float>();
  const float* bias = bias_.defined() ? bias_.const_data_ptr<float>() : nullptr;
  float* output = out.data_ptr<float>();
  const auto matrices = [&](int64_t index) {
    const int64_t first_filter = index % groups_ * filters;
    return BlockedProduct::Matrices{{weight + first_filter * depth, depth, 1},
                                    {bias != nullptr ? bias + first_filter : nullptr, 1, 0},
                                    {output + index * filters * pixels, pixels, 1}};
  };
  const bool is_pointwise = std::ranges::all_of(
      slides_, [](const Slide& slide) { return slide.taps == 1 && slide.stride == 1 && slide.padding == 0; });
  const auto pack_right = [&](int64_t index, Patch patch, float* packed) {
    const float* image = input + index * channels * count(&Slide::input);
    if (!is_pointwise) return kernels.pack_unfolded({image, slides_.data()}, patch, packed);
    kernels.pack(Source{image, pixels, 1}.from(patch.first_row, patch.first_column), patch.rows, patch.columns, packed);
  };
  multiply_in_blocks({out.size(0) * groups_, filters, depth, pixels, matrices, pack_right}, kernels);
}

}  // namespace braid
