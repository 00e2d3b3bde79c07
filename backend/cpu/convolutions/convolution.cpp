#include "backend/cpu/convolutions/convolution.h"

namespace braid {
namespace {

/// Fewer channels would leave most lanes idle, where a product can run its lanes along the pixels.
constexpr int64_t kFewestDepthwiseChannels = 4;

}  // namespace

Convolution::Convolution(const Array& input, const Array& weight, const Array& output, const Settings& settings)
    : gathered_from_(settings.is_transposed ? output : input),
      gathered_into_(settings.is_transposed ? input : output),
      weight_(weight),
      is_transposed_(settings.is_transposed),
      groups_(settings.groups) {
  std::ranges::copy_backward(settings.steps, steps_.end());
}

bool Convolution::has_gaps_in_output() const {
  return is_transposed_ && std::ranges::any_of(steps_, [](const Stepping& step) { return step.stride != 1; });
}

bool Convolution::is_one_product() {
  const auto is_dense = [](const Walk& terms) { return terms.is_one_run() && terms.run().stride == 1; };
  const auto& [depth, height, width] = weight_.space;
  const bool has_usual_layout =
      is_dense({weight_.channels, depth, height, width}) || is_dense({depth, height, width, weight_.channels});
  if (is_transposed_ || groups_ != 1 || !has_usual_layout) return false;
  const std::vector<Window>& windows = course_of(Way::Gather).windows;
  return windows.size() == 1 &&
         std::ranges::equal(windows[0], weight_.space,
                            [](const Slide& slide, const Walk::Axis& taps) { return slide.taps.count == taps.size; });
}

bool Convolution::scatters_slowly() const {
  constexpr int64_t kFewChannels = 3, kManyWindows = 16;
  const int64_t windows = steps_[0].stride * steps_[1].stride * steps_[2].stride;
  const int64_t taps = weight_.space[0].size * weight_.space[1].size * weight_.space[2].size;
  return groups_ == 1 && weight_.channels.size <= kFewChannels && std::min(windows, taps) >= kManyWindows;
}

bool Convolution::is_depthwise() const {
  return weight_.batch.size == groups_ && weight_.channels.size == 1 && groups_ >= kFewestDepthwiseChannels;
}

Filters Convolution::filters_of(const Images& weight, Way way) const {
  const Walk::Axis in_a_group{weight.batch.size / groups_, weight.batch.stride};
  Filters filters{
      weight.start, {groups_, in_a_group.size * in_a_group.stride}, in_a_group, weight.channels, weight.space};
  if (way == Way::Scatter) std::swap(filters.out_channels, filters.in_channels);
  return filters;
}

Course& Convolution::course_of(Way way) {
  Course& course = way == Way::Gather ? gathering_ : scattering_;
  if (!course.windows.empty()) return course;
  const Images& in = way == Way::Gather ? gathered_from_ : gathered_into_;
  std::vector<Window> windows = way == Way::Gather ? std::vector{gathering_window(steps_, weight_, gathered_into_)}
                                                   : scattering_windows(steps_, weight_, gathered_from_);
  if (!is_depthwise() && has_costly_border(in, windows)) windows = cut_by_outputs(in, windows);
  return course = Course(std::move(windows));
}

Sliding Convolution::sliding_of(Way way, const Images& in, const Weight& weight, const Array& bias,
                                const Images& out) const {
  Filters filters = filters_of(weight_, way);
  filters.start = weight.start;
  return {in, out, filters, bias.start, bias.exists() ? bias.strides[0] : 0, weight.packed};
}

void Convolution::slide(Way way, const Array& in, const Weight& weight, const Array& bias, const Array& out,
                        PixelsDone done) {
  const Sliding sliding = sliding_of(way, Images(in), weight, bias, Images(out));
  if (is_depthwise()) return depthwise::slide(sliding, course_of(way).windows, done);
  if (planewise::suits(sliding.filters, course_of(way).windows))
    return planewise::slide(sliding, course_of(way).windows, done);
  dense::slide(sliding, course_of(way), done);
}

void Convolution::run(const Array& input, const Weight& weight, const Array& bias, const Array& output,
                      PixelsDone done) {
  slide(forward_way(), input, weight, bias, output, done);
}

bool Convolution::can_run_lines(const Array& input, const Array& output) const {
  const bool is_pointwise =
      weight_.space[1].size * weight_.space[2].size == 1 && steps_[1].padding + steps_[2].padding == 0;
  const Images out(output);
  const bool keeps_its_order = weight_.channels.size + 1 < kShortestSharedSum &&
                               out.batch.size * out.space[1].size * out.space[2].size > kMostFewRows;
  const Walk elements{out.batch, out.space[1], out.space[2], out.channels};
  return !is_transposed_ && input.dim() == 4 && (is_depthwise() || (is_pointwise && keeps_its_order)) &&
         Images(input).has_float_pixels() && out.has_float_pixels() && elements.is_one_run() &&
         elements.run().stride == 1;
}

Range Convolution::lines_read(Range lines) const {
  const Slide down = gathering_window(steps_, weight_, gathered_into_)[1];
  const int64_t height = gathered_from_.space[1].size;
  const int64_t first = std::clamp<int64_t>(down.input_at(lines.first, 0), 0, height);
  return {first, std::clamp(down.input_at(lines.end() - 1, down.taps.count - 1) + 1, first, height) - first};
}

void Convolution::run_lines(Images input, const Weight& weight, const Array& bias, Images output, int64_t image,
                            Range lines, PixelsDone done) const {
  for (Images* images : {&input, &output}) {
    images->start = images->start + image * images->batch.stride;
    images->batch.size = 1;
  }
  Window window = gathering_window(steps_, weight_, output);
  window[1] = window[1].part(lines, {0, window[1].taps.count});
  const int64_t first_pixel = (image * output.space[1].size + lines.first) * output.space[2].size;
  const auto tell = [&](Range pixels, Range channels) { done({first_pixel + pixels.first, pixels.count}, channels); };
  Sliding sliding = sliding_of(Way::Gather, input, weight, bias, output);
  sliding.is_part = true;
  if (is_depthwise()) return depthwise::slide(sliding, window, tell);
  Course course({window});
  dense::slide(sliding, course, tell);
}

void Convolution::find_input_gradient(const Array& output_gradient, Elements weight, const Array& gradient) {
  slide(is_transposed_ ? Way::Gather : Way::Scatter, output_gradient, {weight}, {}, gradient, [](Range, Range) {});
}

void Convolution::find_bias_gradient(const Array& output_gradient, const Array& gradient) {
  float one = 1;
  const Images images(output_gradient);
  const Walk pixels = images.pixels();
  const Matrices ones{Elements(&one), {}, {}, {{pixels.size(), 0}}};
  of_bias_.run({ones,
                {images.start, {}, pixels, {images.channels}},
                {gradient.start, {}, {}, Walk::along(gradient, 0)},
                /*bias=*/{},
                FewRows::Never,
                FewRows::Never});
}

void Convolution::find_weight_gradient(const Array& output_gradient, const Array& input, const Array& gradient) {
  const Sliding sliding{Images(is_transposed_ ? output_gradient : input),
                        Images(is_transposed_ ? input : output_gradient), filters_of(Images(gradient), Way::Gather),
                        Elements(), 0};
  const Window window = gathering_window(steps_, weight_, sliding.out);
  if (is_depthwise()) return depthwise::find_filter_gradient(sliding, window);
  if (of_weight_.windows.empty())
    of_weight_ = Course(has_costly_border(sliding.in, window) ? cut_by_taps(sliding.in, window) : std::vector{window});
  dense::find_filter_gradient(sliding, of_weight_);
}

}  // namespace braid
