#pragma once

#include "backend/cpu/products/array.h"

namespace braid {

class ComputedMatrix;

/// Scaled dot-product attention without dropout, a block of queries and keys at a time, so that the scores stay in
/// cache. The arrays may have any strides, and have the sizes (batch, heads, positions, width).
struct Attention {
  Array query, key, value;
  /// It is added to the scores, and has a stride of 0 where it broadcasts. It may be absent.
  Array mask;
  bool is_causal;
  float scale;
  /// Forward writes these, and backward reads them. The second has one float for each query.
  Array output, logsumexp;
  /// Set where the keys or values come from a prologue instead of memory, which only forward supports. Each is a batch
  /// with one matrix for each batch entry and key head.
  const ComputedMatrix *computed_key = nullptr, *computed_value = nullptr;
};

/// Any of the three may be absent, if nothing needs it.
struct AttentionGradients {
  Array query, key, value;
};

/// It needs only the sizes.
int64_t threads_for_attention(const Attention& attention);
/// The logsumexp may be absent.
void attend(const Attention& attention);
void find_gradients(const Attention& attention, const Array& output_gradient, const AttentionGradients& gradients);

}  // namespace braid
