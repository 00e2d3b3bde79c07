#include "backend/cpu/convolutions/convolution.h"

namespace braid {
namespace {

enum Setting : uint8_t { kStride, kPadding, kDilation, kTransposed, kOutputPadding, kGroups };

/// Fewer channels would leave most lanes idle, where a product can run its lanes along the pixels.
constexpr int64_t kFewestDepthwiseChannels = 4;

}  // namespace

Convolution::Convolution(const at::Tensor& weight, c10::ArrayRef<c10::IValue> settings)
    : weight_(weight), is_transposed_(settings[kTransposed].toBool()), groups_(settings[kGroups].toInt()) {
  const int64_t dims = weight.dim() - 2;
  for (int64_t dim = 0; dim < dims; ++dim) {
    const auto along = [&](Setting setting) {
      const c10::ArrayRef<c10::IValue> values = settings[setting].toListRef();
      return values[values.size() == 1 ? 0 : dim].toInt();  // one value stands for every dimension
    };
    steps_[kSpatialDims - dims + dim] = {along(kStride), along(kPadding), along(kDilation)};
  }
}

bool Convolution::finishes_pixels_in_order() const {
  return !is_transposed_ || std::ranges::all_of(steps_, [](const Stepping& step) { return step.stride == 1; });
}

bool Convolution::is_one_product() const {
  const bool has_usual_layout = weight_.is_contiguous() || weight_.is_contiguous(c10::MemoryFormat::ChannelsLast);
  return !is_transposed_ && groups_ == 1 && has_usual_layout;
}

void Convolution::set_weight(at::Tensor weight, std::optional<Matrices> packed) {
  weight_ = std::move(weight);
  packed_weight_ = std::move(packed);
}

bool Convolution::scatters_slowly() const {
  constexpr int64_t kFewChannels = 3, kManyWindows = 16;
  const int64_t windows = steps_[0].stride * steps_[1].stride * steps_[2].stride;
  const int64_t taps = weight_.numel() / weight_.size(0) / weight_.size(1);
  return groups_ == 1 && weight_.size(1) <= kFewChannels && std::min(windows, taps) >= kManyWindows;
}

bool Convolution::is_depthwise() const {
  return weight_.size(0) == groups_ && weight_.size(1) == 1 && groups_ >= kFewestDepthwiseChannels;
}

Filters Convolution::filters_of(const at::Tensor& weight, Way way) const {
  const Images all(weight);
  const Walk::Axis in_a_group{all.batch.size / groups_, all.batch.stride};
  Filters filters{all.start, {groups_, in_a_group.size * in_a_group.stride}, in_a_group, all.channels, all.space};
  if (way == Way::Scatter) std::swap(filters.out_channels, filters.in_channels);
  return filters;
}

void Convolution::slide(Way way, const at::Tensor& in, const at::Tensor& bias, const at::Tensor& out,
                        PixelsDone done) const {
  const Sliding sliding{Images(in),
                        Images(out),
                        filters_of(weight_, way),
                        bias.defined() ? Elements(bias) : Elements(),
                        bias.defined() ? bias.stride(0) : 0,
                        packed_weight_};
  const std::vector<Window> windows = way == Way::Scatter
                                          ? scattering_windows(steps_, Images(weight_), sliding.out)
                                          : std::vector{gathering_window(steps_, Images(weight_), sliding.out)};
  (is_depthwise() ? depthwise::slide : dense::slide)(sliding, windows, done);
}

void Convolution::run(const at::Tensor& input, const at::Tensor& bias, const at::Tensor& output,
                      PixelsDone done) const {
  slide(is_transposed_ ? Way::Scatter : Way::Gather, input, bias, output, done);
}

void Convolution::find_input_gradient(const at::Tensor& output_gradient, const at::Tensor& gradient) const {
  slide(is_transposed_ ? Way::Gather : Way::Scatter, output_gradient, {}, gradient, [](Range, Range) {});
}

void Convolution::find_weight_gradient(const at::Tensor& output_gradient, const at::Tensor& input,
                                       const at::Tensor& gradient) const {
  const Sliding sliding{Images(is_transposed_ ? output_gradient : input),
                        Images(is_transposed_ ? input : output_gradient), filters_of(gradient, Way::Gather), Elements(),
                        0};
  const Window window = gathering_window(steps_, Images(weight_), sliding.out);
  (is_depthwise() ? depthwise::find_filter_gradient : dense::find_filter_gradient)(sliding, window);
}

}  // namespace braid
