#include "backend/storage/gapped_storage.h"

#include <ATen/ceil_div.h>

#include <atomic>
#include <mutex>

#include "backend/storage/lazy_buffer.h"
#include "backend/storage/rearranged.h"
#include "backend/target/target.h"
#include "lowering/stats.h"

namespace braid {
namespace {

/// A gap has room for this many more appends like the latest, or for this fraction of its chunk if that is more. The
/// fraction makes the amortized cost of copying constant.
constexpr int64_t kAdditionsInAGap = 16, kChunkBytesForEachOfAGap = 8;
/// Chunks start on cache lines, which suits every dtype too.
constexpr int64_t kChunkAlignment = 64;

/// The memory that storages of several lengths share.
struct Room {
  Room(int64_t chunks, int64_t bytes_apart, int64_t taken)
      : memory(target().allocate(chunks * bytes_apart)), pitch(bytes_apart), taken_bytes(taken) {}

  at::Tensor bytes_of(int64_t chunks, int64_t chunk_bytes) const {
    return tensor_on(memory, {c10::kByte, {chunks, chunk_bytes}, {pitch, 1}}, 0);
  }

  const c10::Storage memory;
  const int64_t pitch;
  /// How much of each chunk is in use. Those bytes never change once they are written.
  std::atomic<int64_t> taken_bytes;
};

class Gapped final : public Rearranged {
 public:
  Gapped(std::shared_ptr<Room> room, int64_t chunk_count, int64_t bytes_of_each)
      : chunks(chunk_count), chunk_bytes(bytes_of_each), room_(std::move(room)) {}

  static Gapped* behind(const c10::Storage& storage) { return dynamic_cast<Gapped*>(Rearranged::of(storage)); }

  /// Null once the gaps have been closed.
  std::shared_ptr<Room> room() {
    const std::lock_guard lock(mutex_);
    return room_;
  }

  c10::Storage make_plain() override {
    const std::lock_guard lock(mutex_);
    if (!room_) return closed_;
    const Room adjacent(chunks, chunk_bytes, chunk_bytes);
    adjacent.bytes_of(chunks, chunk_bytes).copy_(room_->bytes_of(chunks, chunk_bytes));
    room_.reset();
    return closed_ = adjacent.memory;
  }

  const int64_t chunks, chunk_bytes;

 private:
  std::mutex mutex_;
  std::shared_ptr<Room> room_;
  c10::Storage closed_;
};

/// Takes the start of the gaps, if they suit this growth and are still free.
std::shared_ptr<Room> room_after(const c10::Storage& old, const Growth& growth) {
  Gapped* const gapped = Gapped::behind(old);
  if (gapped == nullptr || gapped->chunks != growth.chunks || gapped->chunk_bytes != growth.old_chunk_bytes)
    return nullptr;
  std::shared_ptr<Room> room = gapped->room();
  int64_t expected = growth.old_chunk_bytes;
  const bool is_taken = room && growth.new_chunk_bytes <= room->pitch &&
                        room->taken_bytes.compare_exchange_strong(expected, growth.new_chunk_bytes);
  return is_taken ? room : nullptr;
}

std::shared_ptr<Room> room_with_a_copy(const c10::Storage& old, const Growth& growth) {
  const auto [chunks, old_bytes, new_bytes] = growth;
  const int64_t gap =
      std::clamp(kAdditionsInAGap * (new_bytes - old_bytes), new_bytes / kChunkBytesForEachOfAGap, new_bytes);
  auto room = std::make_shared<Room>(chunks, at::round_up(new_bytes + gap, kChunkAlignment), new_bytes);
  room->bytes_of(chunks, old_bytes)
      .copy_(tensor_across_gaps(old, {c10::kByte, {chunks, old_bytes}, {old_bytes, 1}}, 0));
  return room;
}

}  // namespace

at::Tensor tensor_across_gaps(const c10::Storage& storage, const Layout& layout, int64_t offset) {
  Gapped* const gapped = Gapped::behind(storage);
  const std::shared_ptr<Room> room = gapped != nullptr ? gapped->room() : nullptr;
  const auto width = static_cast<int64_t>(c10::elementSize(layout.dtype));
  if (room && gapped->chunk_bytes % width == 0) {
    // Each dimension must either step from chunk to chunk, or stay inside one.
    const int64_t chunk = gapped->chunk_bytes / width, pitch = room->pitch / width;
    Layout spread = layout;
    int64_t last_in_a_chunk = offset % chunk;
    for (size_t d = 0; d < layout.sizes.size(); ++d) {
      if (layout.strides[d] % chunk == 0) {
        spread.strides[d] = layout.strides[d] / chunk * pitch;
      } else {
        last_in_a_chunk += (layout.sizes[d] - 1) * layout.strides[d];
      }
    }
    if (last_in_a_chunk < chunk) return tensor_on(room->memory, spread, offset / chunk * pitch + offset % chunk);
  }
  return tensor_on(plain_memory(storage), layout, offset);
}

c10::Storage lengthened(const c10::Storage& old, const Growth& growth) {
  std::shared_ptr<Room> room = room_after(old, growth);
  stats().appends_in_place += room ? 1 : 0;
  if (!room) room = room_with_a_copy(old, growth);
  return Rearranged::storage_for(std::make_unique<Gapped>(std::move(room), growth.chunks, growth.new_chunk_bytes),
                                 growth.chunks * growth.new_chunk_bytes);
}

}  // namespace braid
