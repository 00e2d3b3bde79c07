#include "backend/storage/rearranged.h"

#include <shared_mutex>

#include "backend/target/backing.h"

namespace braid {
namespace {

/// Shared by the threads that are making memory plain. Leaked: tensors outlive static destructors.
std::shared_mutex*& fork_gate() {
  static auto* gate = new std::shared_mutex;
  return gate;
}

}  // namespace

void Rearranged::prepare_to_fork() { fork_gate()->lock(); }

void Rearranged::resume_in_parent() { fork_gate()->unlock(); }

/// The child cannot unlock the old mutex, because the thread that locked it has another id here.
void Rearranged::resume_in_child() { fork_gate() = new std::shared_mutex; }

void Rearranged::destroy(void* contents) { delete static_cast<Rearranged*>(contents); }

c10::Storage Rearranged::storage_for(std::unique_ptr<Rearranged> contents, int64_t bytes) {
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes),
          c10::DataPtr(nullptr, contents.release(), destroy, target().device())};
}

c10::Storage plain_memory(const c10::Storage& storage) {
  Rearranged* const contents = Rearranged::of(storage);
  if (contents == nullptr) return storage;
  const BackingScope scope;
  const std::shared_lock no_fork(*fork_gate());
  return contents->make_plain();
}

}  // namespace braid
