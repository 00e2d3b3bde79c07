#include "backend/lazy_buffer.h"

#include <atomic>

#include "backend/recorder.h"
#include "backend/target.h"

namespace braid {
namespace {

/// Tokens are taken in turn from the 2^62 addresses above this one, which no process can map.
constexpr uint64_t kFirstToken = uint64_t{1} << 62;
constexpr uint64_t kTokenAlignment = 512;

std::atomic<uint64_t> next_token{0};
std::atomic<int64_t> current_bytes{0};
std::atomic<int64_t> peak_bytes{0};

void delete_lazy(void* context) {
  auto* buffer = static_cast<LazyBuffer*>(context);
  current_bytes.fetch_sub(buffer->bytes, std::memory_order_relaxed);
  release_buffer(buffer);
}

}  // namespace

c10::DataPtr allocate_lazy(size_t bytes) {
  const uint64_t token = kFirstToken + next_token.fetch_add((bytes / kTokenAlignment + 1) * kTokenAlignment, std::memory_order_relaxed) % kFirstToken;
  const c10::Device device = braid_device();
  auto* buffer = new LazyBuffer{static_cast<int64_t>(bytes)};
  const int64_t total = current_bytes.fetch_add(buffer->bytes, std::memory_order_relaxed) + buffer->bytes;
  if (total > peak_bytes.load(std::memory_order_relaxed)) peak_bytes.store(total, std::memory_order_relaxed);
  return {bytes == 0 ? nullptr : reinterpret_cast<void*>(token), buffer, &delete_lazy, device};  // NOLINT(performance-no-int-to-ptr)
}

LazyBuffer& buffer_of(const c10::StorageImpl& storage) {
  auto* buffer = storage.data_ptr().cast_context<LazyBuffer>(&delete_lazy);
  TORCH_CHECK(buffer != nullptr, "braid: this storage was not allocated by Braid. A slice of a storage, or a tensor made from a raw pointer, cannot live on the braid device");
  return *buffer;
}

c10::Storage new_lazy_storage(int64_t bytes) {
  static c10::Allocator* const allocator = c10::GetAllocator(kBraid);
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes), allocate_lazy(bytes), allocator, /*resizable=*/true};
}

at::Tensor tensor_on(c10::Storage storage, const Layout& layout, int64_t offset) {
  const c10::DeviceType device = storage.device_type();
  const c10::DispatchKey key = device == kBraid ? c10::DispatchKey::PrivateUse1 : device == c10::kCUDA ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU;
  auto impl = c10::make_intrusive<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(key), c10::scalarTypeToTypeMeta(layout.dtype));
  impl->set_sizes_and_strides(c10::IntArrayRef(layout.sizes), c10::IntArrayRef(layout.strides), offset);
  if (layout.is_conj) impl->_set_conj(true);
  if (layout.is_neg) impl->_set_neg(true);
  return at::Tensor(std::move(impl));
}

LazyBytes lazy_bytes() { return {current_bytes, peak_bytes}; }
void reset_peak_lazy_bytes() { peak_bytes = current_bytes.load(); }

}  // namespace braid
