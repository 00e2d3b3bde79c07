#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace braid {

/// Scaled dot-product attention without dropout, a block of queries at a time, so that the scores stay in cache. The
/// tensors are float32 or bfloat16, at any strides, and have the sizes (batch, heads, positions, width).
struct Attention {
  at::Tensor query, key, value;
  /// It is added to the scores, and broadcasts. It may be undefined.
  at::Tensor mask;
  bool is_causal;
  std::optional<double> scale;
  /// Forward writes these, and backward reads them. The second has one float for each query.
  at::Tensor output, logsumexp;
};

/// Any of the three may be undefined, if nothing needs it.
struct AttentionGradients {
  at::Tensor query, key, value;
};

/// The logsumexp may be undefined.
void attend(const Attention& attention);
void find_gradients(const Attention& attention, const at::Tensor& output_gradient, const AttentionGradients& gradients);

}  // namespace braid
