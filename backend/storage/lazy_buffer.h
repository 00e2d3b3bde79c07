#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "backend/storage/fault.h"
#include "ops/layout.h"

namespace braid {

/// What stands behind a braid storage, as the context of its DataPtr. Its fields belong to the recorder's lock.
struct LazyBuffer {
  int64_t bytes = 0;
  /// Null while the contents are pending or were never written.
  c10::Storage backing;
  /// Set if an op that was to write it failed, or depended on one that did.
  Damage damage;
  /// Its contents, if a builtin gave them on the host and nothing has written them since: see host_numbers.h.
  std::optional<int64_t> host_number;
  /// Its number in the open trace, or -1.
  int slot = -1;
  /// Its storage is gone; the open trace, which still needs it, deletes it.
  bool is_orphan = false;
  /// All buffers with a storage form a ring, so that one can be found by its token.
  const void* token = nullptr;
  LazyBuffer* previous = this;
  LazyBuffer* next = this;
};

/// A DataPtr with a new LazyBuffer. Its address is a unique token that no other storage's range overlaps, and is not
/// memory: a raw read faults instead of seeing stale data.
c10::DataPtr allocate_lazy(size_t bytes);

LazyBuffer& buffer_of(const c10::StorageImpl& storage);
inline LazyBuffer& buffer_of(const c10::TensorImpl& tensor) {
  return buffer_of(*tensor.unsafe_storage().unsafeGetStorageImpl());
}

c10::Storage new_lazy_storage(int64_t bytes);
/// A braid storage whose contents are already in this memory.
c10::Storage adopt_storage(const c10::Storage& backing);
/// A storage can be resized under its tensors, as FSDP does.
void check_fits_storage(const c10::TensorImpl& tensor, int64_t storage_bytes);
/// A braid or backing tensor, by the storage's device.
at::Tensor tensor_on(c10::Storage storage, const Layout& layout, int64_t offset);

/// The bytes of all braid storages, computed or not.
struct LazyBytes {
  int64_t current, peak;
};
LazyBytes lazy_bytes();
void reset_peak_lazy_bytes();

}  // namespace braid
