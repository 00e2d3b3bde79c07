#include "backend/record/sparse_parts.h"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <c10/core/DeviceGuard.h>

namespace braid {
namespace {

at::SparseTensorImpl& coordinates_of(const at::Tensor& sparse) {
  return *static_cast<at::SparseTensorImpl*>(sparse.unsafeGetTensorImpl());
}

at::SparseCsrTensorImpl& compressed_of(const at::Tensor& sparse) {
  return *static_cast<at::SparseCsrTensorImpl*>(sparse.unsafeGetTensorImpl());
}

}  // namespace

bool has_sparse_layout(const at::Tensor& tensor) {
  return tensor.is_sparse() || tensor.unsafeGetTensorImpl()->is_sparse_compressed();
}

torch::jit::Stack parts_of(const at::Tensor& sparse) {
  if (sparse.is_sparse()) return {coordinates_of(sparse).indices(), coordinates_of(sparse).values()};
  const at::SparseCsrTensorImpl& compressed = compressed_of(sparse);
  return {compressed.compressed_indices(), compressed.plain_indices(), compressed.values()};
}

void set_parts(const at::Tensor& sparse, const at::Tensor& model, const torch::jit::Stack& parts) {
  if (sparse.is_sparse()) {
    const at::SparseTensorImpl& shape = coordinates_of(model);
    at::SparseTensorImpl& impl = coordinates_of(sparse);
    impl.raw_resize_(shape.sparse_dim(), shape.dense_dim(), model.sizes());
    impl.set_indices_and_values_unsafe(parts[0].toTensor(), parts[1].toTensor());
    impl.set_coalesced(shape.coalesced());
  } else {
    compressed_of(sparse).set_layout(model.layout());
    compressed_of(sparse).set_member_tensors(parts[0].toTensor(), parts[1].toTensor(), parts[2].toTensor(),
                                             model.sizes());
  }
  sparse.unsafeGetTensorImpl()->_set_conj(model.is_conj());
  sparse.unsafeGetTensorImpl()->_set_neg(model.is_neg());
}

at::Tensor sparse_like(const at::Tensor& model, const torch::jit::Stack& parts) {
  const c10::Device device = parts.back().toTensor().device();
  const c10::DispatchKeySet keys(c10::computeDispatchKey(model.scalar_type(), model.layout(), device));
  // The constructors make empty parts, on the current device of their type.
  const c10::DeviceGuard on_device(device);
  at::Tensor sparse =
      model.is_sparse() ? at::detail::make_tensor<at::SparseTensorImpl>(keys, model.dtype())
                        : at::detail::make_tensor<at::SparseCsrTensorImpl>(keys, device, model.layout(), model.dtype());
  set_parts(sparse, model, parts);
  return sparse;
}

}  // namespace braid
