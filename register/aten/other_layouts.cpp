// Sparse and nested tensors, whose ops run at once on the backing device's kernels; and quantized ones, which are
// refused.

#include <algorithm>

#include "backend/record/immediate.h"
#include "backend/target/backing.h"
#include "register/registrations.h"

namespace braid {
namespace {

using c10::DispatchKey;

/// They only make, show, move or resize a sparse tensor's dense parts. ATen's kernels for them do that with ordinary
/// ops on any device, so they need no values, and give views that alias as eager's do.
constexpr auto kHandleParts = std::to_array<std::string_view>({"_coalesced_",
                                                               "_dimI",
                                                               "_dimV",
                                                               "_indices",
                                                               "_nnz",
                                                               "_pin_memory",
                                                               "_sparse_coo_tensor_with_dims",
                                                               "_sparse_coo_tensor_with_dims_and_tensors",
                                                               "_values",
                                                               "ccol_indices",
                                                               "clone",
                                                               "col_indices",
                                                               "copy_",
                                                               "copy_sparse_to_sparse_",
                                                               "crow_indices",
                                                               "dense_dim",
                                                               "empty",
                                                               "empty_like",
                                                               "indices",
                                                               "is_coalesced",
                                                               "is_pinned",
                                                               "resize_",
                                                               "resize_as_sparse_",
                                                               "row_indices",
                                                               "sparse_dim",
                                                               "sparse_resize_",
                                                               "sparse_resize_and_clear_",
                                                               "values",
                                                               "zero_",
                                                               "zeros"});

template <DispatchKey kHostKey>
void call_host_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.callBoxedForDispatchKey(kHostKey, *stack);
}

void run_on_backing(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  run_at_once(Operator(handle), *stack, "it takes or gives a sparse or nested tensor");
}

void refuse_quantized(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, "braid does not support quantized tensors (in ", op.schema().name(),
                              "); keep them on the CPU or on CUDA");
}

/// The fallback is not enough: where an op also has a composite kernel, which is for dense tensors, that would come
/// first.
template <DispatchKey kHostKey>
void register_layout() {
  constexpr DispatchKey kLayout = c10::toFunctionalityKey(kHostKey);
  const DispatchKey own = c10::toRuntimePerBackendFunctionalityKey(kLayout, c10::BackendComponent::PrivateUse1Bit);
  const DispatchKey backing =
      c10::toRuntimePerBackendFunctionalityKey(kLayout, c10::toBackendComponent(backing_dispatch_key()));
  torch::Library& aten = library_for("aten", own);
  constexpr std::string_view kPrefix = "aten::";
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getRegistrationsForDispatchKey(backing)) {
    if (!name.name.starts_with(kPrefix)) continue;
    const bool handles_parts =
        kLayout != DispatchKey::NestedTensor && std::ranges::count(kHandleParts, name.name.substr(kPrefix.size())) > 0;
    aten.impl(c10::toString(name).c_str(),
              handles_parts ? torch::CppFunction::makeFromBoxedFunction<&call_host_kernel<kHostKey>>()
                            : torch::CppFunction::makeFromBoxedFunction<&run_on_backing>());
  }
  library_for("_", own).fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_backing>());
}

}  // namespace

void register_other_layouts() {
  register_layout<DispatchKey::SparseCPU>();
  register_layout<DispatchKey::SparseCsrCPU>();
  register_layout<DispatchKey::NestedTensorCPU>();
  library_for("_", DispatchKey::QuantizedPrivateUse1)
      .fallback(torch::CppFunction::makeFromBoxedFunction<&refuse_quantized>());
}

}  // namespace braid
