#pragma once

#include "backend/calls/named_arguments.h"

namespace braid::calls {

/// A convolution's arguments along one dimension.
struct Stepping {
  int64_t stride = 1, padding = 0, dilation = 1;
};

/// The input and output have the sizes (batch, channels, space...). The number of groups follows from their channels
/// and the weight's.
struct Convolution {
  static constexpr int64_t kChannelsDim = 1;

  static std::optional<Convolution> of(const NamedArguments& arguments);

  int64_t groups(SizeOf size_of) const;
  double multiplications(SizeOf size_of) const;

  const View &input, &weight;
  /// Null if there is none.
  const View* bias;
  const View& output;
  /// For each dimension of space.
  c10::SmallVector<Stepping, 3> steps;
  bool is_transposed;
};

struct ConvolutionGradients {
  static std::optional<ConvolutionGradients> of(const NamedArguments& arguments);

  double multiplications(SizeOf size_of) const;

  /// Its `bias` is null, and its `output` is the gradient of the output.
  Convolution forward;
  /// Each is null if nothing needs it.
  const View *of_input, *of_weight, *of_bias;
};

}  // namespace braid::calls
