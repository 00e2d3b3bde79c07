#pragma once

#include <ATen/core/stack.h>
#include <c10/core/Event.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/flat_hash_map.h>

#include "backend/storage/lazy_buffer.h"

namespace braid {

enum class Intent : uint8_t {
  Read,
  Write,
  /// Every byte of the storage is written before any is read, so it need not have been computed.
  Replace,
};

/// The only way to real memory outside a plan. Immediate ops, collectives, copies, reads and exports all borrow the
/// values of braid tensors here.
///
/// To lend a tensor, it runs the pending work that affects it, raises its error if it has one, and tells any capture
/// that the function cannot be repeated. To adopt a result, it makes sure that Braid is the only owner of its memory.
/// Plans rely on that: they reuse such memory, assume that nobody else changes it, and free it under Braid's locks. The
/// exception is an exported storage, which no plan touches.
class Loan {
 public:
  enum class Borrower : uint8_t {
    /// An ATen op. Its results are newly allocated, and it keeps no reference to anything.
    Aten,
    /// It may keep references to its arguments and its results.
    Library,
    /// It may also be Python code, which can attach an object to any storage that it sees. Freeing that takes the GIL.
    CustomOp,
  };

  /// `reason` labels any flush that it causes. `describe` finishes the sentence "it ..." in a capture's error, and is
  /// called only if the thread is capturing.
  Loan(Borrower borrower, const char* reason, c10::function_ref<std::string()> describe);

  /// The backing tensor with the same view of the same values; the same object if the tensor is lent again. A tensor of
  /// another device is returned as it is.
  at::Tensor lend(const at::Tensor& tensor, Intent intent);

  bool has_lent(const c10::Storage& memory) const { return lent_on(memory) != nullptr; }

  /// Gives each tensor that was lent for writing the sizes and the memory that the borrower left it with.
  void update_written();

  /// Replaces the backing tensors among the values with braid ones. One that was lent for writing comes back as itself,
  /// and a view of lent memory as a view. Other memory is taken over if these values are all that holds it, and copied
  /// otherwise.
  void adopt(torch::jit::Stack& values) const;

  /// For a borrower that keeps working on another GPU stream until this event. Braid's stream waits for the event when
  /// it next uses any of the lent memory.
  void return_at(c10::Event done) const;

 private:
  struct Lent {
    std::array<const void*, 4> objects() const {
      return {braid.unsafeGetTensorImpl(), backing.unsafeGetTensorImpl(), storage.unsafeGetStorageImpl(),
              memory.unsafeGetStorageImpl()};
    }

    at::Tensor braid, backing;
    /// The braid storage and its backing storage at the time of lending, and the latter's address and size then.
    c10::Storage storage, memory;
    const void* address;
    size_t bytes;
    bool is_written;
  };

  /// Its indices and values are lent as dense tensors. A borrower that writes it may replace them.
  struct LentSparse {
    at::Tensor braid, backing;
    bool is_written;
  };

  at::Tensor lend_dense(const at::Tensor& tensor, Intent intent);
  at::Tensor lend_sparse(const at::Tensor& tensor, Intent intent);
  /// What the borrower gets to see of a storage's memory.
  c10::Storage show(const c10::Storage& storage, c10::Storage memory) const;
  const Lent* lent_on(const c10::Storage& memory) const { return find(memory.unsafeGetStorageImpl()); }
  /// The first entry that has this object as one of its tensors or storages, or null.
  const Lent* find(const void* object) const;
  void add(Lent lent);
  /// Memory with the same bytes that is Braid's alone.
  c10::Storage make_own(c10::Storage memory) const;

  Borrower borrower_;
  const char* reason_;
  c10::SmallVector<Lent, 2> lent_;
  /// An index for `find`, which is filled once there are too many entries for a linear search.
  ska::flat_hash_map<const void*, size_t> places_;
  std::vector<LentSparse> lent_sparse_;
};

/// For a borrower that fills part of a storage after its call has returned. While this exists, ops on the storage run
/// at once and in place, so a write to the rest leaves that part alone.
class Transfer {
 public:
  explicit Transfer(c10::Storage storage);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

 private:
  c10::Storage storage_;
};

}  // namespace braid
