#include <optional>

#include "backend/cpu/convolutions/sliding.h"

namespace braid::dense {
namespace {

/// The matrices that a window makes of each tensor, one for each group.
class Unfolding {
 public:
  Unfolding(const Filters& filters, const Window& window, bool has_taps_inside)
      : filters_(filters), window_(window), has_taps_inside_(has_taps_inside) {}

  /// A row for each pixel of the output, and a column for each of its terms.
  Matrices input(const Images& in) const {
    Matrices unfolded{
        in.start, {{filters_.groups.size, filters_.in_channels.size * in.channels.stride}}, {in.batch}, {}};
    PerDim<Walk::Axis> taps{};
    for (int d = 0; d < kSpatialDims; ++d) {
      const Slide& slide = window_[d];
      unfolded.start = unfolded.start + slide.first_input * in.space[d].stride;
      unfolded.rows.add_inner({slide.outputs.count, slide.stride * in.space[d].stride});
      taps[d] = {slide.taps.count, slide.dilation * in.space[d].stride};
    }
    unfolded.columns = terms({filters_.in_channels.size, in.channels.stride}, taps);
    return unfolded;
  }

  /// A row for each term, and a column for each channel of the output.
  Matrices weight() const {
    Elements start = filters_.start;
    PerDim<Walk::Axis> taps{};
    for (int d = 0; d < kSpatialDims; ++d) {
      start = start + window_[d].taps.first * filters_.taps[d].stride;
      taps[d] = window_[d].taps.in(filters_.taps[d]);
    }
    return {start, {filters_.groups}, terms(filters_.in_channels, taps), {filters_.out_channels}};
  }

  Matrices output(const Images& out) const {
    Matrices pixels = by_channel(out.start, out.channels.stride, {out.batch});
    for (int d = 0; d < kSpatialDims; ++d) {
      pixels.start = pixels.start + window_[d].outputs.first * out.space[d].stride;
      pixels.rows.add_inner(window_[d].outputs.in(out.space[d]));
    }
    return pixels;
  }

  /// A column for each channel of the output.
  Matrices by_channel(Elements start, int64_t stride, Walk rows) const {
    const int64_t channels = filters_.out_channels.size;
    return {start, {{filters_.groups.size, channels * stride}}, std::move(rows), {{channels, stride}}};
  }

 private:
  Walk terms(Walk::Axis channels, const PerDim<Walk::Axis>& taps) const {
    if (has_taps_inside_) return {channels, taps[0], taps[1], taps[2]};
    return {taps[0], taps[1], taps[2], channels};
  }

  const Filters& filters_;
  const Window& window_;
  bool has_taps_inside_;
};

/// With one input channel in a group, and at most this many output channels, the GEMM is vectorized along the pixels.
constexpr int64_t kMostChannelsByPlane = 4;

/// An image with this few channels, such as an RGB one, keeps its planes. Transposing it would go one element at a
/// time.
constexpr int64_t kMostChannelsLeftInPlanes = 4;

Arrangement arrangement_for(const Sliding& sliding, const Window& window, bool is_for_gradient) {
  const Filters& filters = sliding.filters;
  const bool has_few_channels = filters.in_channels.size == 1 && filters.out_channels.size <= kMostChannelsByPlane;
  const bool has_few_planes = sliding.in.channels.size <= kMostChannelsLeftInPlanes &&
                              sliding.in.space[2].stride == 1 && window[2].taps.count > 1 &&
                              std::abs(window[2].dilation) == 1;
  const bool is_by_plane = (has_few_channels && window[2].stride == 1) || (has_few_planes && !is_for_gradient);
  return is_by_plane ? Arrangement::ByPlane : Arrangement::ByPixel;
}

/// A pointwise convolution is a plain product, which takes its factors in any layout.
class Input {
 public:
  Input(const Sliding& sliding, c10::ArrayRef<Window> windows, bool is_for_gradient) : given_(sliding.in) {
    const bool is_pointwise = std::ranges::all_of(sliding.filters.taps, [](Walk::Axis taps) { return taps.size == 1; });
    if (!is_pointwise || PaddedImages::need_a_border(given_, windows))
      padded_.emplace(given_, windows, arrangement_for(sliding, windows[0], is_for_gradient));
  }
  const Images& images() const { return padded_ ? padded_->images() : given_; }

 private:
  const Images& given_;
  std::optional<PaddedImages> padded_;
};

}  // namespace

void slide(const Sliding& sliding, Course& course, PixelsDone done) {
  const Input input(sliding, course.windows, /*is_for_gradient=*/false);
  const Filters& filters = sliding.filters;
  // The terms come in the order in which the weight lies, since that is the factor that is packed.
  const bool has_taps_inside = filters.in_channels.stride != 1 && filters.out_channels.stride != 1;
  for (size_t k = 0; k < course.windows.size(); ++k) {
    const Unfolding unfold(filters, course.windows[k], has_taps_inside);
    Product product{unfold.input(input.images()), sliding.packed_filters.value_or(unfold.weight()),
                    unfold.output(sliding.out)};
    product.bias = unfold.by_channel(sliding.bias, sliding.bias_stride, {{product.rows(), 0}});
    product.few_rows = sliding.is_part ? FewRows::Never : FewRows::IfFew;
    product.few_columns = FewRows::Never;
    course.multipliers[k].run(product, [&](int64_t group, Range pixels, Range channels) {
      done(pixels, {group * filters.out_channels.size + channels.first, channels.count});
    });
  }
}

void find_filter_gradient(const Sliding& sliding, Course& course) {
  const Input input(sliding, course.windows, /*is_for_gradient=*/true);
  for (size_t k = 0; k < course.windows.size(); ++k) {
    // Here it is the input that is copied, and its channels are adjacent.
    const Unfolding unfold(sliding.filters, course.windows[k], /*has_taps_inside=*/false);
    course.multipliers[k].run({unfold.input(input.images()).transposed(), unfold.output(sliding.out), unfold.weight(),
                               /*bias=*/{}, FewRows::Never, FewRows::Never});
  }
}

}  // namespace braid::dense
