#include "register/registrations.h"

namespace braid {
namespace {

void refuse(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, "braid does not support sparse or quantized tensors yet (in ", op.schema().name(),
                              "); keep them on the CPU or on CUDA");
}

}  // namespace

void register_unsupported_layouts() {
  using c10::DispatchKey;
  for (const DispatchKey key :
       {DispatchKey::SparsePrivateUse1, DispatchKey::SparseCsrPrivateUse1, DispatchKey::QuantizedPrivateUse1}) {
    library_for("_", key).fallback(torch::CppFunction::makeFromBoxedFunction<&refuse>());
  }
}

}  // namespace braid
