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

/// The one door to real memory. Whatever is not a plan and needs the values of braid tensors borrows them here: ops
/// that run at once, collectives, copies, reads and exports.
///
/// Going out, it runs the pending work that bears on a tensor, raises that tensor's error, and tells a capture that the
/// function cannot be repeated. Coming in, it lets only memory that is Braid's alone stand behind a braid storage.
/// Plans rely on that: they reuse such memory, expect nobody else to change it, and free it under Braid's locks. The
/// exception is an exported storage, which no plan touches.
class Loan {
 public:
  enum class Borrower : uint8_t {
    /// Its new results are new, and it keeps nothing.
    Aten,
    /// It may keep what it is given, and what it returns.
    Library,
    /// It may also be Python, which can tie an object to any storage that it sees. Letting go of that takes the GIL.
    CustomOp,
  };

  /// `reason` is for flushes. `describe` completes "it ..." for a capture, and is called only if the thread has one.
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

  /// For a borrower that works on until a GPU's stream reaches the event. Braid's stream then waits for that when it
  /// next uses any of the lent memory.
  void return_at(c10::Event done) const;

 private:
  struct Lent {
    std::array<const void*, 4> objects() const {
      return {braid.unsafeGetTensorImpl(), backing.unsafeGetTensorImpl(), storage.unsafeGetStorageImpl(),
              memory.unsafeGetStorageImpl()};
    }

    at::Tensor braid, backing;
    /// The braid tensor's storage and the borrower's, when they were lent, and where and how large the latter was.
    c10::Storage storage, memory;
    const void* address;
    size_t bytes;
    bool is_written;
  };

  /// Its parts are lent as any dense tensor is. A borrower that writes it may give it others.
  struct LentSparse {
    at::Tensor braid, backing;
    bool is_written;
  };

  at::Tensor lend_dense(const at::Tensor& tensor, Intent intent);
  at::Tensor lend_sparse(const at::Tensor& tensor, Intent intent);
  /// What the borrower gets to see of a storage's memory.
  c10::Storage show(const c10::Storage& storage, c10::Storage memory) const;
  const Lent* lent_on(const c10::Storage& memory) const { return find(memory.unsafeGetStorageImpl()); }
  /// The first that has this object for one of its tensors or storages, or null.
  const Lent* find(const void* object) const;
  void add(Lent lent);
  /// Memory with the same bytes that is Braid's alone.
  c10::Storage make_own(c10::Storage memory) const;

  Borrower borrower_;
  const char* reason_;
  c10::SmallVector<Lent, 2> lent_;
  /// What `find` gives, once there are too many to search.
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
