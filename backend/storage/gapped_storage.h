#pragma once

#include <ATen/core/Tensor.h>

#include "ops/layout.h"

/// The memory of a tensor that grows along one dimension, as a cache of keys does. Its bytes are equal *chunks*, one
/// for each index of the outer dimensions, and each is followed by a gap into which a longer tensor may continue it. So
/// the two share their common part, and both keep their values.
/// It is one kind of Rearranged memory.
namespace braid {

/// A tensor with the elements that this layout and offset mean, and other strides if the storage has gaps. Any other
/// rearranged storage is made plain.
at::Tensor tensor_across_gaps(const c10::Storage& storage, const Layout& layout, int64_t offset);

struct Growth {
  int64_t chunks, old_chunk_bytes, new_chunk_bytes;
};
/// A storage with gaps whose chunks start as those of `old` do. The caller must write the rest of each, before anything
/// else sees it. Nothing is copied if `old` has gaps that are wide enough and that no other storage has taken.
c10::Storage lengthened(const c10::Storage& old, const Growth& growth);

}  // namespace braid
