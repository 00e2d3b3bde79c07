#pragma once

#include <ATen/core/Tensor.h>

/// Backward gives each slice of a tensor, as in `x[:, t]`, a gradient of the whole tensor's size that is zero outside
/// the slice, and adds those up. For a loop over the slices, that takes time in proportion to the square of their
/// number. So while they are in one trace, each is added to its own part of the total, and its zeros are never written.
namespace braid {

/// Some evenly spaced indices along one dimension.
struct Slice {
  at::Tensor of(const at::Tensor& whole) const { return whole.slice(dim, begin, end, step); }
  bool is_apart_from(const Slice& other) const {
    return dim == other.dim && (end <= other.begin || other.end <= begin);
  }

  int64_t dim, begin, end, step;
};

/// Records a new tensor that is the gradient inside the slice, and zero outside it.
/// Assumes: the slice lies within the sizes, and has those of the gradient.
at::Tensor pad_slice_gradient(const at::Tensor& gradient, c10::IntArrayRef sizes, const Slice& slice);

/// Does `total += addend` if the addend is still as `pad_slice_gradient` made it, and returns whether it has. `add` is
/// the op itself.
bool add_slice_gradient(at::Tensor& total, const at::Tensor& addend, void (*add)(at::Tensor&, const at::Tensor&));

}  // namespace braid
