#include "backend/execute/arena.h"

#include <gtest/gtest.h>

#include <random>

namespace braid {
namespace {

/// Step k writes buffer k, and reads one of the few before it.
Plan plan_of_calls(int steps, std::mt19937& random) {
  Procedure procedure(std::vector<Buffer>(steps, Buffer{1}));
  for (int step = 0; step < steps; ++step) {
    CallStep call{nullptr, {}, {View{step}}, step};
    if (step > 0) call.operands.push_back({View{std::max(step - 1 - static_cast<int>(random() % 6), 0)}});
    procedure.steps.emplace_back(std::move(call));
  }
  return assemble_plan(std::move(procedure), find_codegen("interp", TargetKind::Cpu));
}

bool never(size_t /*step*/) { return false; }

TEST(Arena, BuffersThatAreAliveTogetherNeverOverlap) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 50; ++trial) {
    const Plan plan = plan_of_calls(60, random);
    std::vector<int64_t> bytes(plan.buffers.size());
    for (int64_t& size : bytes) size = 1 + static_cast<int64_t>(random() % 50'000);
    const Arena arena = ArenaPlanner(plan).lay_out(bytes, never);
    EXPECT_LT(arena.bytes, std::accumulate(bytes.begin(), bytes.end(), int64_t{0}) / 3);
    for (size_t later = 0; later < bytes.size(); ++later) {
      ASSERT_TRUE(arena.offsets[later] >= 0 && arena.offsets[later] + bytes[later] <= arena.bytes);
      for (size_t earlier = 0; earlier < later; ++earlier) {
        const bool are_apart = arena.offsets[earlier] + bytes[earlier] <= arena.offsets[later] ||
                               arena.offsets[later] + bytes[later] <= arena.offsets[earlier];
        ASSERT_TRUE(are_apart || plan.lifetimes[earlier].last < plan.lifetimes[later].first);
      }
    }
  }
}

TEST(Arena, ABufferThatWouldRaiseThePeakStaysOutside) {
  std::mt19937 random(1);
  Plan plan = plan_of_calls(20, random);
  plan.buffers.back().is_live = true;
  std::vector<int64_t> bytes(plan.buffers.size(), 1000);
  bytes[1] = bytes.back() = 20 << 20;
  const Arena arena = ArenaPlanner(plan).lay_out(bytes, never);
  EXPECT_EQ(arena.offsets[1], Arena::kOutside);
  EXPECT_NE(arena.offsets[2], Arena::kOutside);
}

}  // namespace
}  // namespace braid
