#pragma once

#include <ATen/core/stack.h>

/// A sparse tensor is a shape around dense tensors, its indices and values. Those of a braid one are ordinary braid
/// tensors, so it is lent and adopted part by part.
namespace braid {

/// In any sparse layout.
bool has_sparse_layout(const at::Tensor& tensor);

/// The tensors themselves, and no views of them. The values come last.
torch::jit::Stack parts_of(const at::Tensor& sparse);

/// Gives `sparse` the shape of `model`, around these parts.
void set_parts(const at::Tensor& sparse, const at::Tensor& model, const torch::jit::Stack& parts);
/// The same for a new tensor, on the device of the parts.
at::Tensor sparse_like(const at::Tensor& model, const torch::jit::Stack& parts);

}  // namespace braid
