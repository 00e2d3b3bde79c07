#include "backend/record/exports.h"

#include <ATen/MapAllocator.h>
#include <c10/util/error.h>
#include <fcntl.h>

#include "backend/record/loan.h"
#include "backend/storage/recorder_lock.h"
#include "backend/target/backing.h"

namespace braid {
namespace {

constexpr int kSharedMapping = at::ALLOCATOR_MAPPED_SHAREDMEM | at::ALLOCATOR_MAPPED_KEEPFD;
constexpr int kNewNamelessFile = kSharedMapping | at::ALLOCATOR_MAPPED_EXCLUSIVE | at::ALLOCATOR_MAPPED_UNLINK;
constexpr int kOpenFile = kSharedMapping | at::ALLOCATOR_MAPPED_NOCREATE | at::ALLOCATOR_MAPPED_FROMFD;

void check_memory_can_be_shared() {
  TORCH_CHECK_NOT_IMPLEMENTED(
      target().device().is_cpu(),
      "braid: processes cannot share memory on the CUDA target, where nothing orders one's work against another's. "
      "Send or share tensor.cpu() instead");
}

c10::Storage storage_on(c10::DataPtr mapping, size_t bytes) {
  return {c10::Storage::use_byte_size_t(), bytes, std::move(mapping), /*allocator=*/nullptr, /*resizable=*/false};
}

void put_in_shared_memory(const c10::Storage& storage, c10::Storage memory) {
  const RecorderLock lock;
  LazyBuffer& buffer = buffer_of(*storage.unsafeGetStorageImpl());
  buffer.is_shared = true;
  buffer.backing = std::move(memory);
}

}  // namespace

at::Tensor export_tensor(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.has_storage(), "braid: a tensor inside one of torch.func's transforms has no memory to export");
  Loan loan(Loan::Borrower::Library, "a tensor's memory is exported",
            [] { return "gives a tensor's memory to NumPy, DLPack or another process"; });
  // The lease comes first, so that no thread records more work on the storage while the pending work runs.
  std::shared_ptr<const void> lease;
  {
    const RecorderLock lock;
    LazyBuffer& buffer = buffer_of(*tensor.unsafeGetTensorImpl());
    lease = buffer.lease.lock();
    if (!lease) buffer.lease = lease = std::make_shared<char>();
  }
  at::Tensor backing = loan.lend(tensor, Intent::Write);
  // The borrower waits for the caller's stream, which must therefore follow Braid's.
  target().run_in_callers_order([] {});
  return backing;
}

bool is_exported(const c10::Storage& storage) {
  const RecorderLock lock;
  return buffer_of(*storage.unsafeGetStorageImpl()).is_exported();
}

void share_memory(const c10::Storage& storage) {
  check_memory_can_be_shared();
  const size_t bytes = storage.nbytes();
  if (bytes == 0 || shared_file_of(storage)) return;
  TORCH_CHECK(!is_exported(storage),
              "braid: a tensor cannot move to shared memory while NumPy or DLPack has an array on it. "
              "Call share_memory_() first, or delete the array");
  const Layout raw{c10::kByte, {static_cast<int64_t>(bytes)}, {1}};
  const at::Tensor old = export_tensor(tensor_on(storage, raw, 0));
  c10::Storage memory =
      storage_on(at::MapAllocator::makeDataPtr(at::NewProcessWideShmHandle(), kNewNamelessFile, bytes, nullptr), bytes);
  const BackingScope scope;
  tensor_on(memory, raw, 0).copy_(old);
  put_in_shared_memory(storage, std::move(memory));
}

std::optional<int> shared_file_of(const c10::Storage& storage) {
  const RecorderLock lock;
  const LazyBuffer& buffer = buffer_of(*storage.unsafeGetStorageImpl());
  if (!buffer.is_shared) return std::nullopt;
  return at::MapAllocator::fromDataPtr(buffer.backing.data_ptr())->fd();
}

c10::Storage storage_on_shared_file(int descriptor, int64_t bytes) {
  check_memory_can_be_shared();
  c10::Storage storage = new_lazy_storage(bytes);
  const int own = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  TORCH_CHECK(own >= 0, "braid: cannot open the shared memory of a tensor: ", c10::utils::str_error(errno));
  put_in_shared_memory(
      storage, storage_on(at::MapAllocator::makeDataPtr(at::WITH_FD, "", own, kOpenFile, bytes, nullptr), bytes));
  return storage;
}

}  // namespace braid
