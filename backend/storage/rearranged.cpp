#include "backend/storage/rearranged.h"

#include "backend/target/backing.h"

namespace braid {

void Rearranged::destroy(void* contents) { delete static_cast<Rearranged*>(contents); }

c10::Storage Rearranged::storage_for(std::unique_ptr<Rearranged> contents, int64_t bytes) {
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes),
          c10::DataPtr(nullptr, contents.release(), destroy, target().device())};
}

c10::Storage plain_memory(const c10::Storage& storage) {
  Rearranged* const contents = Rearranged::of(storage);
  if (contents == nullptr) return storage;
  const BackingScope scope;
  return contents->make_plain();
}

}  // namespace braid
