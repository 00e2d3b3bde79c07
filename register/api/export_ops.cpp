// The ops behind Tensor.numpy, DLPack and torch.multiprocessing.

#include "backend/record/exports.h"
#include "register/registrations.h"

namespace braid {

void define_export_ops(torch::Library& library) {
  library.def("_export", &export_tensor);
  // The fallbacks of these keys would export a copy.
  for (const c10::DispatchKey key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative})
    library_for("braid", key).impl("_export", torch::CppFunction::makeFallthrough());
  library.def("_share_memory", &share_memory);
  library.def("_shared_file_of",
              [](const c10::Storage& storage) -> std::optional<int64_t> { return shared_file_of(storage); });
  library.def("_storage_on_shared_file", [](int64_t descriptor, int64_t bytes) {
    return storage_on_shared_file(static_cast<int>(descriptor), bytes);
  });
}

}  // namespace braid
