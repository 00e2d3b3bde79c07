#include "backend/storage/lazy_buffer.h"

#include <ATen/EmptyTensor.h>

#include <unordered_map>

#include "backend/storage/recorder_lock.h"
#include "backend/target/backing.h"

namespace braid {
namespace {

/// Tokens are taken in turn from the 2^62 addresses above this one, which no process can map.
constexpr uint64_t kFirstToken = uint64_t{1} << 62;
constexpr uint64_t kTokenAlignment = 512;

// All under the recorder's lock.
uint64_t next_token = 0;
LazyBytes total_bytes{0, 0};
/// As many as a long trace has results.
std::array<void*, 2048> spare_memory;
size_t spare_count = 0;

LazyBuffer& ring() {
  static LazyBuffer& head = *new LazyBuffer;
  return head;
}

/// It gets the ring's newer buffers only when a token is looked up, which most programs never do.
std::unordered_map<const void*, LazyBuffer*>& buffers_by_token() {
  static auto& instance = *new std::unordered_map<const void*, LazyBuffer*>;
  return instance;
}

void delete_lazy(void* context) {
  auto* buffer = static_cast<LazyBuffer*>(context);
  const RecorderLock lock;
  total_bytes.current -= buffer->bytes;
  buffer->previous->next = buffer->next;
  buffer->next->previous = buffer->previous;
  if (buffer->is_indexed) buffers_by_token().erase(buffer->token);
  buffer->is_orphan = true;
  for (const Claim& claim : buffer->claims) claim.by->note_orphan(claim.slot);
  if (buffer->claims.empty()) delete buffer;
}

/// PyTorch pickles a storage through a tensor made from its bare address.
LazyBuffer& buffer_at(const void* token) {
  const RecorderLock lock;
  if (token == nullptr) return ring();  // which has no bytes either
  for (LazyBuffer* buffer = ring().next; buffer != &ring() && !buffer->is_indexed; buffer = buffer->next) {
    buffers_by_token()[buffer->token] = buffer;
    buffer->is_indexed = true;
  }
  if (const auto found = buffers_by_token().find(token); found != buffers_by_token().end()) return *found->second;
  TORCH_CHECK(false,
              "braid: this memory was not allocated by Braid. A slice of a storage, or a tensor made from a raw "
              "pointer, cannot live on the braid device");
}

}  // namespace

void* LazyBuffer::operator new(size_t bytes) {
  return spare_count > 0 ? spare_memory[--spare_count] : ::operator new(bytes);
}

void LazyBuffer::operator delete(void* memory) {
  if (spare_count == spare_memory.size()) return ::operator delete(memory);
  spare_memory[spare_count++] = memory;
}

c10::DataPtr allocate_lazy(size_t bytes) {
  settle_backing_device();
  const c10::Device device = braid_device();
  const RecorderLock lock;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  void* token = bytes == 0 ? nullptr : reinterpret_cast<void*>(kFirstToken + next_token % kFirstToken);
  next_token += (bytes / kTokenAlignment + 1) * kTokenAlignment;
  auto* buffer = new LazyBuffer;
  buffer->bytes = static_cast<int64_t>(bytes);
  buffer->token = token;
  buffer->previous = &ring();
  buffer->next = ring().next;
  ring().next = buffer->next->previous = buffer;
  total_bytes.current += buffer->bytes;
  total_bytes.peak = std::max(total_bytes.peak, total_bytes.current);
  return {token, buffer, &delete_lazy, device};
}

LazyBuffer& buffer_of(const c10::StorageImpl& storage) {
  auto* buffer = storage.data_ptr().cast_context<LazyBuffer>(&delete_lazy);
  return buffer != nullptr ? *buffer : buffer_at(storage.data());
}

[[gnu::flatten]] c10::Storage new_lazy_storage(int64_t bytes) {
  static c10::Allocator* const allocator = c10::GetAllocator(kBraid);
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes), allocate_lazy(bytes), allocator,
          /*resizable=*/true};
}

void check_fits_storage(const c10::TensorImpl& tensor, int64_t storage_bytes) {
  const size_t needed =
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
  TORCH_CHECK(std::cmp_less_equal(needed, storage_bytes), "braid: a tensor of size ", tensor.sizes(),
              " does not fit in its storage of ", storage_bytes, " bytes");
}

at::Tensor tensor_on(c10::Storage storage, const Layout& layout, int64_t offset) {
  const c10::DispatchKey key = storage.device_type() == kBraid
                                   ? c10::DispatchKey::PrivateUse1
                                   : c10::computeDispatchKey(c10::kFloat, c10::kStrided, storage.device());
  auto impl = c10::make_intrusive<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(key),
                                                   c10::scalarTypeToTypeMeta(layout.dtype));
  impl->set_sizes_and_strides(c10::IntArrayRef(layout.sizes), c10::IntArrayRef(layout.strides), offset);
  if (layout.is_conj) impl->_set_conj(true);
  if (layout.is_neg) impl->_set_neg(true);
  return at::Tensor(std::move(impl));
}

LazyBytes lazy_bytes() {
  const RecorderLock lock;
  return total_bytes;
}

void reset_peak_lazy_bytes() {
  const RecorderLock lock;
  total_bytes.peak = total_bytes.current;
}

}  // namespace braid
