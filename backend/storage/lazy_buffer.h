#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>

#include "ops/layout.h"
#include "ops/value_range.h"

namespace braid {

/// What a scan found in one view of a storage's integers.
struct ScannedView {
  Layout layout;
  int64_t offset;
  /// A value that the range leaves out.
  std::optional<int64_t> ignored;
  ValueRange range = {};
};

/// What a storage holds. A run takes it out of the LazyBuffer, and puts it back when it is over.
struct Contents {
  /// Drops what is known of the values, before they are written.
  void forget_values() {
    host_number.reset();
    scans.reset();
  }

  /// Null while the values are pending or were never written. It may have no address: see rearranged.h.
  c10::Storage backing = {};
  /// Set if the work that was to compute it failed. Any use of its values raises this.
  std::exception_ptr failure = {};
  /// Its value, if a builtin gave that on the host and nothing has written it since: see host_numbers.h.
  std::optional<int64_t> host_number = {};
  /// The value ranges that the latest few scans have found since it was written, or null.
  std::shared_ptr<std::vector<ScannedView>> scans = {};
};

/// Work that is yet to use some buffers: a trace that is open, or one that is running.
class Claimant {
 public:
  /// The last tensor on that slot's storage is gone.
  virtual void note_orphan(int slot) = 0;

 protected:
  ~Claimant() = default;
};

/// A buffer has either one claimant that writes it, or any number that only read it. So pending work can run in any
/// order. The exception is a trace and the part that it has split off, which may both claim a buffer: see Work.
struct Claim {
  Claimant* by;
  int slot;
  bool writes;
};

/// What stands behind a braid storage, as the context of its DataPtr. Its fields belong to the recorder's lock.
struct LazyBuffer final : Contents {
  /// Call these under the recorder's lock. They keep a free list, since a flush frees more buffers at once than
  /// malloc's thread cache holds.
  static void* operator new(size_t bytes);
  static void operator delete(void* memory);

  /// Others read and write its memory when they like, so no work on it may be pending: see record/exports.h.
  bool is_exported() const { return is_shared || !lease.expired(); }

  int64_t bytes = 0;
  c10::SmallVector<Claim, 1> claims;
  /// Its storage is gone, and it is deleted when its last claim is released.
  bool is_orphan = false;
  /// A random op filled it at its call.
  bool is_drawn = false;
  /// Collectives that are still filling a part of it. A plan might move or copy all of it, so none may touch it.
  int transfers = 0;
  /// Other processes may map its memory.
  bool is_shared = false;
  /// Held by each array that NumPy or DLPack has on its memory.
  std::weak_ptr<const void> lease;
  /// All buffers with a storage form a ring, the newest first, so that one can be found by its token.
  bool is_indexed = false;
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
