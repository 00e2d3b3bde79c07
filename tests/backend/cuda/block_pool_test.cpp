#include "backend/cuda/replay/block_pool.h"

#include <c10/core/CPUAllocator.h>
#include <gtest/gtest.h>

#include <random>

namespace braid {
namespace {

TEST(BlockPool, AgreesWithAMapOfEveryGranule) {
  constexpr size_t kGranules = 64;
  constexpr size_t kBytes = kGranules * BlockPool::kGranule;
  BlockPool pool;
  char* const base = pool.take_from({c10::Storage::use_byte_size_t(), kBytes, c10::GetCPUAllocator()}, 1);
  ASSERT_TRUE(pool.give_back(base));
  std::string used(kGranules, '.');
  std::map<size_t, size_t> taken;
  std::mt19937 random(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int step = 0; step < 20000; ++step) {
    size_t first = random() % kGranules;
    const size_t count = 1 + random() % 6;
    const size_t bytes = count * BlockPool::kGranule - random() % BlockPool::kGranule;
    const std::string gap(count, '.');
    char* start = base + first * BlockPool::kGranule;
    ASSERT_EQ(pool.is_free(start, bytes), used.substr(first, count) == gap);
    if (taken.contains(first)) {
      ASSERT_TRUE(pool.give_back(start));
      const size_t freed = taken.extract(first).mapped();
      used.replace(first, freed, freed, '.');
      continue;
    }
    if (pool.is_free(start, bytes)) {
      pool.take_at(start, bytes);
    } else {
      start = pool.take(bytes);
      ASSERT_EQ(start != nullptr, used.find(gap) != std::string::npos);
      if (start == nullptr) continue;
      first = (start - base) / BlockPool::kGranule;
      ASSERT_EQ(used.substr(first, count), gap);
    }
    used.replace(first, count, count, '#');
    taken[first] = count;
    pool.release_idle_segments();
    ASSERT_EQ(pool.idle_bytes(), std::ranges::count(used, '.') * BlockPool::kGranule);
  }
  for (const auto& [first, count] : taken) pool.give_back(base + first * BlockPool::kGranule);
  EXPECT_TRUE(pool.is_free(base, kBytes));
  pool.release_idle_segments();
  EXPECT_FALSE(pool.is_free(base, 1));
}

}  // namespace
}  // namespace braid
