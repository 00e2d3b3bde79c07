// DLPack's exchange table, through which C code takes a Python tensor without calling its __dlpack__. PyTorch's table
// would give a braid tensor's token for an address.

#include <ATen/dlpack.h>
#include <dlfcn.h>

#include "register/registrations.h"

namespace braid {
namespace {

// Set once, from Python. The table's functions are called with the GIL held.
const DLPackExchangeAPI* pytorchs_table = nullptr;
/// Python functions from a braid tensor to its backing tensor. The second keeps that for as long as the first lives.
void* export_function = nullptr;
void* lend_function = nullptr;

/// Returns what `take` does for the result of the Python function, or -1 with Python's error set.
int with_backing(void* function, void* tensor, c10::function_ref<int(void*)> take) {
  static auto* const call =
      reinterpret_cast<void* (*)(void*, ...)>(dlsym(RTLD_DEFAULT, "PyObject_CallFunctionObjArgs"));
  static auto* const drop = reinterpret_cast<void (*)(void*)>(dlsym(RTLD_DEFAULT, "Py_DecRef"));
  void* const backing = call(function, tensor, nullptr);
  if (backing == nullptr) return -1;
  const int status = take(backing);
  drop(backing);
  return status;
}

// Asking PyTorch first costs the tensors of other devices nothing.

int take_owned(void* tensor, DLManagedTensorVersioned** out) {
  const auto take = [&](void* any) { return pytorchs_table->managed_tensor_from_py_object_no_sync(any, out); };
  if (const int status = take(tensor); status != 0 || (*out)->dl_tensor.device.device_type != kDLExtDev) return status;
  (*out)->deleter(*out);
  return with_backing(export_function, tensor, take);
}

int take_borrowed(void* tensor, DLTensor* out) {
  const auto take = [&](void* any) { return pytorchs_table->dltensor_from_py_object_no_sync(any, out); };
  if (const int status = take(tensor); status != 0 || out->device.device_type != kDLExtDev) return status;
  return with_backing(lend_function, tensor, take);
}

/// Takes and returns addresses. The caller keeps the functions alive.
int64_t make_table(int64_t original, int64_t exports, int64_t lends) {
  pytorchs_table = std::bit_cast<const DLPackExchangeAPI*>(original);
  export_function = std::bit_cast<void*>(exports);
  lend_function = std::bit_cast<void*>(lends);
  static DLPackExchangeAPI table = *pytorchs_table;
  table.managed_tensor_from_py_object_no_sync = take_owned;
  table.dltensor_from_py_object_no_sync = take_borrowed;
  return std::bit_cast<int64_t>(&table);
}

}  // namespace

void define_dlpack_ops(torch::Library& library) { library.def("_dlpack_exchange_table", &make_table); }

}  // namespace braid
