// Allocation and views. They change metadata only, and record nothing.

#include "register/aten/storage_ops.h"

#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/util/strides.h>

#include "backend/record/exports.h"
#include "backend/record/loan.h"
#include "backend/record/watcher.h"
#include "backend/storage/lazy_buffer.h"
#include "backend/target/backing.h"
#include "register/registrations.h"

namespace braid {
namespace {

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

void check_options(std::optional<c10::Device> device, std::optional<bool> pin_memory) {
  if (device) check_braid_device(*device);
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
}

thread_local bool new_tensors_are_overwritten = false;

bool fills_new_memory() {
  const at::Context& context = at::globalContext();
  return context.deterministicAlgorithms() && context.deterministicFillUninitializedMemory();
}

at::Tensor filled_if_asked(at::Tensor tensor) {
  if (fills_new_memory() && !new_tensors_are_overwritten) at::native::fill_empty_deterministic_(tensor);
  return tensor;
}

at::Tensor empty(c10::IntArrayRef size, std::optional<c10::ScalarType> dtype, std::optional<c10::Layout> /*layout*/,
                 std::optional<c10::Device> device, std::optional<bool> pin_memory,
                 std::optional<c10::MemoryFormat> format) {
  check_options(device, pin_memory);
  return filled_if_asked(
      at::detail::empty_generic(size, c10::GetAllocator(kBraid), kKeys, c10::dtype_or_default(dtype), format));
}

at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride, std::optional<c10::ScalarType> dtype,
                         std::optional<c10::Layout> /*layout*/, std::optional<c10::Device> device,
                         std::optional<bool> pin_memory) {
  check_options(device, pin_memory);
  return filled_if_asked(
      at::detail::empty_strided_generic(size, stride, c10::GetAllocator(kBraid), kKeys, c10::dtype_or_default(dtype)));
}

/// Autograd's stand-in for a gradient of zeros, which has no memory.
at::Tensor zero_tensor(c10::IntArrayRef size, std::optional<c10::ScalarType> dtype,
                       std::optional<c10::Layout> /*layout*/, std::optional<c10::Device> /*device*/,
                       std::optional<bool> /*pin_memory*/) {
  static auto* const allocator = new at::native::ZeroTensorAllocator(braid_device());
  return at::detail::empty_generic(size, allocator, kKeys.add(c10::DispatchKey::ZeroTensor),
                                   c10::dtype_or_default(dtype), std::nullopt);
}

void grow_to_fit(const at::Tensor& self, c10::IntArrayRef size, c10::IntArrayRef stride, int64_t offset) {
  at::detail::check_size_nonnegative(size);
  const size_t bytes = at::detail::computeStorageNbytes(size, stride, self.itemsize(), offset);
  if (bytes > self.storage().nbytes()) resize_storage(self.storage(), bytes);
}

const at::Tensor& resize_(const at::Tensor& self, c10::IntArrayRef size, std::optional<c10::MemoryFormat> format) {
  TORCH_CHECK(format != c10::MemoryFormat::Preserve, "Unsupported memory format ", *format);
  c10::TensorImpl& impl = *self.unsafeGetTensorImpl();
  const auto old_bytes = static_cast<int64_t>(self.storage().nbytes());
  if (self.sizes() != size) {
    grow_to_fit(self, size, c10::contiguous_strides(size), self.storage_offset());
    impl.set_sizes_contiguous(size);
  }
  if (format) impl.empty_tensor_restride(*format);
  if (fills_new_memory()) at::native::fill_resize_deterministic_(self, old_bytes);
  return self;
}

at::Tensor& set_window(at::Tensor& self, c10::Storage source, int64_t offset, c10::IntArrayRef size,
                       c10::IntArrayRef stride) {
  at::native::checkSetStorage(self, std::move(source), offset, size, stride);
  const c10::DimVector strides = stride.data() != nullptr ? c10::DimVector(stride) : c10::contiguous_strides(size);
  grow_to_fit(self, size, strides, offset);
  self.unsafeGetTensorImpl()->set_sizes_and_strides(size, strides, offset);
  return self;
}

at::Tensor& set_empty(at::Tensor& self) { return set_window(self, new_lazy_storage(0), 0, {0}, {}); }

/// Lets Module.to keep its Parameter objects, and so its tied weights.
bool has_compatible_shallow_copy_type(const at::Tensor& self, const at::Tensor& from) {
  const auto is_plain = [](const at::Tensor& tensor) {
    return tensor.layout() == c10::kStrided && !tensor.is_quantized() && !tensor.is_nested() &&
           (tensor.is_cpu() || tensor.is_cuda() || tensor.is_privateuseone());
  };
  return (is_plain(self) && is_plain(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

/// Work on a braid tensor waits for whatever it needs, whichever stream it was given to.
void record_stream(at::Tensor& /*self*/, c10::Stream /*stream*/) {}

}  // namespace

OverwrittenTensors::OverwrittenTensors() : outer_(std::exchange(new_tensors_are_overwritten, true)) {}
OverwrittenTensors::~OverwrittenTensors() { new_tensors_are_overwritten = outer_; }

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable() && !is_exported(storage), "Trying to resize storage that is not resizable");
  const auto kept = static_cast<int64_t>(std::min(bytes, storage.nbytes()));
  // The storage changes last, so that running out of memory or Ctrl-C leaves it as it was.
  const c10::Storage resized = new_lazy_storage(static_cast<int64_t>(bytes));
  if (kept > 0) {
    const Layout raw{c10::kByte, {kept}, {1}};
    const at::Tensor from = tensor_on(storage, raw, 0), to = tensor_on(resized, raw, 0);
    if (Watcher::current() != nullptr) {
      to.copy_(from);  // it is a temporary of the program's
    } else {
      Loan loan(Loan::Borrower::Aten, "a tensor is resized", [] { return "resizes a tensor"; });
      const at::Tensor source = loan.lend(from, Intent::Read), destination = loan.lend(to, Intent::Write);
      const BackingScope scope;
      destination.copy_(source);
    }
  }
  storage.set_data_ptr_noswap(resized.set_data_ptr(c10::DataPtr(nullptr, braid_device())));
  storage.set_nbytes(bytes);
}

void register_storage_ops(torch::Library& aten) {
  aten.impl("empty.memory_format", &empty);
  aten.impl("empty_strided", &empty_strided);
  aten.impl("_efficientzerotensor", &zero_tensor);
  aten.impl("resize_", &resize_);
  aten.impl("set_", &set_empty);
  aten.impl("set_.source_Storage_storage_offset", &set_window);
  aten.impl("set_.source_Storage", static_cast<at::Tensor& (*)(at::Tensor&, c10::Storage)>(&at::native::set_));
  aten.impl("set_.source_Tensor", &at::native::set_tensor_);
  aten.impl("is_set_to", &at::native::is_set_to);
  aten.impl("as_strided", &at::native::as_strided_tensorimpl);
  aten.impl("view", &at::native::view);
  aten.impl("_reshape_alias", &at::native::_reshape_alias);
  aten.impl("unfold", &at::native::unfold);
  aten.impl("view_as_real", &at::native::view_as_real);
  aten.impl("view_as_complex", &at::native::view_as_complex);
  aten.impl("record_stream", &record_stream);
  aten.impl("_has_compatible_shallow_copy_type", &has_compatible_shallow_copy_type);
  library_for("aten", c10::DispatchKey::AutogradPrivateUse1)
      .impl("_has_compatible_shallow_copy_type", &has_compatible_shallow_copy_type);
}

}  // namespace braid
