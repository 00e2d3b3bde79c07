#include "backend/cuda/replay/block_pool.h"

namespace braid {

char* BlockPool::take(size_t bytes) {
  const auto& candidates = free_[bytes <= kLargestSmallBlock ? 0 : 1];
  const auto best = candidates.lower_bound({rounded(bytes), nullptr});
  if (best == candidates.end()) return nullptr;
  char* start = best->second;
  take_at(start, bytes);
  return start;
}

bool BlockPool::is_free(char* start, size_t bytes) const {
  const auto next = blocks_.upper_bound(start);
  if (next == blocks_.begin()) return false;
  const auto& [first, block] = *std::prev(next);
  return block.is_free && static_cast<size_t>(start - first) + rounded(bytes) <= block.bytes;
}

BlockPool::Place BlockPool::split(Place block, size_t bytes) {
  Block rest = block->second;
  rest.bytes -= bytes;
  block->second.bytes = bytes;
  return blocks_.emplace_hint(std::next(block), block->first + bytes, rest);
}

void BlockPool::take_at(char* start, size_t bytes) {
  auto block = std::prev(blocks_.upper_bound(start));
  auto& free = free_like(block);
  free.erase({block->second.bytes, block->first});
  if (block->first != start) {
    free.emplace(start - block->first, block->first);
    block = split(block, start - block->first);
  }
  if (block->second.bytes > rounded(bytes)) {
    const auto rest = split(block, rounded(bytes));
    free.emplace(rest->second.bytes, rest->first);
  }
  block->second.is_free = false;
}

char* BlockPool::take_from(c10::Storage segment, size_t bytes) {
  char* start = static_cast<char*>(segment.mutable_data());
  blocks_[start] = {segment.nbytes(), start, bytes <= kLargestSmallBlock, true};
  segments_[start] = std::move(segment);
  take_at(start, bytes);
  return start;
}

bool BlockPool::give_back(char* start) {
  auto block = blocks_.find(start);
  if (block == blocks_.end()) return false;
  auto& free = free_like(block);
  const auto unlist_if_mergeable = [&](Place other) {
    return other != blocks_.end() && other->second.is_free && other->second.segment == block->second.segment &&
           free.erase({other->second.bytes, other->first}) > 0;
  };
  const auto absorb_next = [&] { block->second.bytes += blocks_.extract(std::next(block)).mapped().bytes; };
  if (block != blocks_.begin() && unlist_if_mergeable(std::prev(block))) {
    --block;
    absorb_next();
  }
  if (unlist_if_mergeable(std::next(block))) absorb_next();
  block->second.is_free = true;
  free.emplace(block->second.bytes, block->first);
  return true;
}

void BlockPool::release_idle_segments() {
  std::erase_if(segments_, [&](const auto& segment) {
    const auto block = blocks_.find(segment.first);
    if (!block->second.is_free || block->second.bytes != segment.second.nbytes()) return false;
    free_like(block).erase({block->second.bytes, block->first});
    blocks_.erase(block);
    return true;
  });
}

size_t BlockPool::idle_bytes() const {
  size_t total = 0;
  for (const auto& blocks : free_) {
    for (const auto& [bytes, start] : blocks) total += bytes;
  }
  return total;
}

}  // namespace braid
