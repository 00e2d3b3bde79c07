#include "backend/cuda/replay/placements.h"

#include "backend/cuda/replay/block_pool.h"
#include "backend/storage/recorder_lock.h"
#include "backend/target/target.h"

namespace braid {
namespace {

/// A plan can serve every layer of a model, and all their outputs may be alive at once.
constexpr size_t kMaxPlacements = 256;

/// Under the recorder's lock, since any thread may drop a tensor that lies in it.
BlockPool& arena() {
  static BlockPool& instance = *new BlockPool;  // leaked: tensors outlive static destructors
  return instance;
}

void give_back_to_arena(void* start) {
  const RecorderLock lock;
  arena().give_back(static_cast<char*>(start));
}

c10::Storage storage_of_block(char* start, int64_t bytes) {
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes),
          c10::DataPtr(start, start, &give_back_to_arena, target().device()), target().allocator(), /*resizable=*/true};
}

c10::Storage allocate_anywhere(int64_t bytes) {
  char* start = arena().take(bytes);
  if (start != nullptr) return storage_of_block(start, bytes);
  const size_t segment = std::max(BlockPool::rounded(bytes), BlockPool::kLargestSmallBlock);
  return storage_of_block(arena().take_from(target().allocate(static_cast<int64_t>(segment)), bytes), bytes);
}

c10::Storage allocate_at(char* start, int64_t bytes) {
  arena().take_at(start, bytes);
  return storage_of_block(start, bytes);
}

}  // namespace

std::vector<c10::Storage> Placements::allocate(c10::IntArrayRef bytes) {
  const RecorderLock lock;
  std::vector<c10::Storage> storages(bytes.size());
  const auto fits = std::ranges::find_if(known_, [&](const std::vector<char*>& places) {
    for (size_t k = 0; k < bytes.size(); ++k) {
      if (bytes[k] > 0 && !arena().is_free(places[k], bytes[k])) return false;
    }
    return true;
  });
  const bool is_known = fits != known_.end();
  if (is_known) latest_ = fits - known_.begin();
  // A new placement differs from the latest only where it must, so that most later sections see the same inputs.
  for (size_t k = 0; k < bytes.size() && !known_.empty(); ++k) {
    char* place = known_[latest_][k];
    if (bytes[k] > 0 && (is_known || arena().is_free(place, bytes[k]))) storages[k] = allocate_at(place, bytes[k]);
  }
  if (is_known) return storages;
  std::vector<char*> places(bytes.size());
  for (size_t k = 0; k < bytes.size(); ++k) {
    if (bytes[k] == 0) continue;
    if (!storages[k]) storages[k] = allocate_anywhere(bytes[k]);
    places[k] = static_cast<char*>(storages[k].mutable_data());
  }
  if (known_.size() == kMaxPlacements) known_.clear();
  latest_ = known_.size();
  known_.push_back(std::move(places));
  return storages;
}

void release_idle_arena() {
  const RecorderLock lock;
  arena().release_idle_segments();
}

int64_t idle_arena_bytes() {
  const RecorderLock lock;
  return static_cast<int64_t>(arena().idle_bytes());
}

}  // namespace braid
