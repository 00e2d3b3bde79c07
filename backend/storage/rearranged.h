#pragma once

#include <c10/core/Storage.h>

#include <memory>

namespace braid {

/// Backing memory that some routine keeps in an order of its own, as for a growing cache or a packed weight. Its
/// storage has the usual size, and no address. Whoever needs one calls `plain_memory`, and from then on uses that in
/// its place. So every write goes to plain memory. Several threads may read one such storage at once.
class Rearranged {
 public:
  virtual ~Rearranged() = default;

  static c10::Storage storage_for(std::unique_ptr<Rearranged> contents, int64_t bytes);
  /// Null for an ordinary storage, or none.
  static Rearranged* of(const c10::Storage& storage) {
    return storage ? storage.data_ptr().cast_context<Rearranged>(destroy) : nullptr;
  }

  /// Ordinary memory with the same values, and the same in every call. The rearranged form is given up.
  virtual c10::Storage make_plain() = 0;

  /// A fork waits for each `plain_memory` in progress, or its child would find the memory half moved, and locked.
  static void prepare_to_fork();
  static void resume_in_parent();
  static void resume_in_child();

 private:
  static void destroy(void* contents);
};

inline bool is_rearranged(const c10::Storage& storage) { return Rearranged::of(storage) != nullptr; }
/// An ordinary storage is returned as it is.
c10::Storage plain_memory(const c10::Storage& storage);

}  // namespace braid
