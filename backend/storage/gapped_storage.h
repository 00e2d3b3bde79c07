#pragma once

#include <ATen/core/Tensor.h>

#include "ops/layout.h"

/// The memory of a tensor that grows along one dimension, as a KV cache does. It is a kind of Rearranged memory. Its
/// bytes are equal *chunks*, one for each index of the outer dimensions, with a gap after each. A longer tensor can
/// extend the chunks into the gaps, so the two tensors share their common part and both keep their values.
namespace braid {

/// The tensor that this layout and offset describe, with its strides adjusted to skip any gaps. Any other kind of
/// rearranged storage is made plain.
at::Tensor tensor_across_gaps(const c10::Storage& storage, const Layout& layout, int64_t offset);

struct Growth {
  int64_t chunks, old_chunk_bytes, new_chunk_bytes;
};
/// A gapped storage whose chunks start with those of `old`. The caller must write the rest of each chunk before
/// anything else sees it. Nothing is copied if `old` has gaps that are wide enough, and that no other storage has
/// taken.
c10::Storage lengthened(const c10::Storage& old, const Growth& growth);

}  // namespace braid
