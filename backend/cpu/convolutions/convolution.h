#pragma once

#include "backend/cpu/convolutions/sliding.h"

namespace braid {

/// A convolution and its gradients, in 1 to 3 dimensions, prepared for the sizes and strides of some arrays that are
/// not empty. Any strides will do, and adjacent channels are the fastest.
class Convolution {
 public:
  struct Settings {
    c10::ArrayRef<Stepping> steps;
    bool is_transposed;
    int64_t groups;
  };

  /// Only the sizes count, and the strides of the weight.
  Convolution(const Array& input, const Array& weight, const Array& output, const Settings& settings);

  /// Whether `run` tells of the output's pixels by their numbers in the whole of it.
  bool finishes_pixels_in_order() { return course_of(forward_way()).windows.size() == 1 && !has_gaps_in_output(); }
  /// Whether its weight is the right factor of a single product, with the terms in the order in which they lie. `run`
  /// can then take that factor packed.
  bool is_one_product();
  /// Whether scattering would take many products with hardly any columns, as an inverse Fourier transform of sound
  /// does.
  bool scatters_slowly() const;

  struct Weight {
    Elements start;
    std::optional<Matrices> packed = std::nullopt;
  };
  /// The bias may be absent.
  void run(const Array& input, const Weight& weight, const Array& bias, const Array& output, PixelsDone done);
  /// Whether `run_lines` serves these arrays: images of floats with adjacent channels, and a depthwise or pointwise
  /// filter.
  bool can_run_lines(const Array& input, const Array& output) const;
  /// The lines of the input that these of the output read.
  Range lines_read(Range lines) const;
  /// As `run`, for some lines of one image, on any thread. It tells of the pixels by their numbers in the whole output.
  void run_lines(Images input, const Weight& weight, const Array& bias, Images output, int64_t image, Range lines,
                 PixelsDone done) const;
  void find_input_gradient(const Array& output_gradient, Elements weight, const Array& gradient);
  void find_bias_gradient(const Array& output_gradient, const Array& gradient);
  void find_weight_gradient(const Array& output_gradient, const Array& input, const Array& gradient);

 private:
  /// A convolution gathers, and the gradient of its input scatters. A transposed one does it the other way round.
  enum class Way : bool { Gather, Scatter };

  Way forward_way() const { return is_transposed_ ? Way::Scatter : Way::Gather; }
  bool has_gaps_in_output() const;
  bool is_depthwise() const;
  Filters filters_of(const Images& weight, Way way) const;
  Sliding sliding_of(Way way, const Images& in, const Weight& weight, const Array& bias, const Images& out) const;
  /// Each is worked out when it is first needed.
  Course& course_of(Way way);
  void slide(Way way, const Array& in, const Weight& weight, const Array& bias, const Array& out, PixelsDone done);

  /// The images that gathering reads and writes.
  Images gathered_from_, gathered_into_, weight_;
  PerDim<Stepping> steps_;
  bool is_transposed_;
  int64_t groups_;
  Course gathering_, scattering_, of_weight_;
  Multiplier of_bias_;
};

}  // namespace braid
