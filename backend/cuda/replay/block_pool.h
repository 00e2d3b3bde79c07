#pragma once

#include <ATen/ceil_div.h>
#include <c10/core/Storage.h>

#include <array>
#include <map>
#include <set>

namespace braid {

/// Divides segments of memory into blocks, which merge again when they are free. Small and large blocks keep to
/// segments of their own. It never touches the memory.
class BlockPool {
 public:
  static constexpr size_t kGranule = 512;
  static constexpr size_t kLargestSmallBlock = 1 << 20;

  /// The best fit, or null.
  char* take(size_t bytes);
  bool is_free(char* start, size_t bytes) const;
  /// Assumes: is_free.
  void take_at(char* start, size_t bytes);
  /// Takes the start of a new segment.
  char* take_from(c10::Storage segment, size_t bytes);
  /// Returns false if no block starts there.
  bool give_back(char* start);

  void release_idle_segments();
  size_t idle_bytes() const;

  static size_t rounded(size_t bytes) { return at::round_up(bytes, kGranule); }

 private:
  struct Block {
    size_t bytes;
    char* segment;
    bool is_small, is_free;
  };
  using Place = std::map<char*, Block>::iterator;

  auto& free_like(Place block) { return free_[block->second.is_small ? 0 : 1]; }
  /// Returns the second part.
  Place split(Place block, size_t bytes);

  std::map<char*, c10::Storage> segments_;
  std::map<char*, Block> blocks_;
  /// The free blocks in order of size: the small ones, and then the large ones.
  std::array<std::set<std::pair<size_t, char*>>, 2> free_;
};

}  // namespace braid
