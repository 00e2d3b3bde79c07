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

  /// Whether the pixel numbers that `run` passes to `done` count through the whole output, as an epilogue needs.
  bool finishes_pixels_in_order() { return course_of(forward_way()).windows.size() == 1 && !has_gaps_in_output(); }
  /// Whether the convolution is a single GEMM whose K dimension follows the weight's memory order. `run` can then take
  /// the weight in packed form.
  bool is_one_product();
  /// Whether a transposed pass would need many GEMMs with very few columns each, as in an inverse STFT.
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
  /// The image rows of the input that these rows of the output read.
  Range lines_read(Range lines) const;
  /// As `run`, for some rows of one image, on any thread. `done` gets pixel numbers in the whole output.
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
