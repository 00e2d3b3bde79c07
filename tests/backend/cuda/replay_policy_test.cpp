#include "backend/cuda/replay/replay_policy.h"

#include <gtest/gtest.h>

namespace braid {
namespace {

/// Buffer k + 1 is made from buffer k. The first is an input and the last is live.
Plan chain(int length) {
  std::vector<Buffer> buffers(length + 1);
  buffers.front().is_input = buffers.back().is_live = true;
  Procedure procedure(buffers);
  for (int k = 0; k < length; ++k) procedure.steps.emplace_back(CallStep{nullptr, {{View{k}}}, {View{k + 1}}, k});
  return assemble_plan(std::move(procedure), find_codegen("interp", TargetKind::Cpu));
}

TEST(Sections, WhatCannotBeCapturedSplitsThePlan) {
  std::vector<const char*> obstacles(7);
  obstacles[4] = "it waits";
  const std::vector<Section> sections = split_into_sections(chain(7), obstacles);
  ASSERT_EQ(sections.size(), 3);
  EXPECT_EQ(sections[0].obstacle, nullptr);
  EXPECT_STREQ(sections[1].obstacle, "it waits");
  EXPECT_NE(sections[2].obstacle, nullptr) << "two steps are not worth a graph";
  ASSERT_EQ(sections[0].externals.size(), 2);
  EXPECT_EQ(sections[0].externals[0].buffer, 0);
  EXPECT_TRUE(sections[0].externals[0].has_contents);
  EXPECT_EQ(sections[0].externals[1].buffer, 4);
  EXPECT_TRUE(sections[0].externals[1].is_written);
}

TEST(Sections, LargeOutputsOfEverChangingSizesGetNoPlaces) {
  const Section section = split_into_sections(chain(4), std::vector<const char*>(4))[0];
  constexpr int64_t kLarge = 64 << 20;
  EXPECT_TRUE(is_worth_places(section, {kLarge, kLarge}, /*shapes=*/1, /*sightings=*/4));
  EXPECT_TRUE(is_worth_places(section, {kLarge, 1024}, /*shapes=*/200, /*sightings=*/1));
  EXPECT_FALSE(is_worth_places(section, {kLarge, kLarge}, /*shapes=*/200, /*sightings=*/4));
}

TEST(SizeWatch, SettlesForAFewSizesThatReturnOrOneThatStays) {
  const auto settles = [](uint64_t sizes, int runs_of_each, int visits) {
    SizeWatch watch;
    bool has_settled = false;
    for (uint64_t run = 0; run < sizes * runs_of_each * visits; ++run)
      has_settled = watch.observe(run / runs_of_each % sizes, /*have_changed=*/run % runs_of_each == 0);
    return has_settled;
  };
  EXPECT_FALSE(settles(16, 30, 1));
  EXPECT_TRUE(settles(16, 1, 4));
  EXPECT_FALSE(settles(200, 30, 8));
  EXPECT_TRUE(settles(200, SizeWatch::kRunsUntilSettled, 1));
}

TEST(AddressWatch, StagesOnlyWhatNeverSettles) {
  AddressWatch watch;
  for (int64_t run = 1; run < AddressWatch::kMissesBeforeStaging; ++run)
    ASSERT_FALSE(watch.observe({64, 512 * run}, {8, 8}, false, 3));
  EXPECT_TRUE(watch.observe({64, 0}, {8, 8}, false, 3));
  EXPECT_FALSE(watch.is_staged(0));
  EXPECT_TRUE(watch.is_staged(1));
}

TEST(AddressWatch, LeavesRecurringAddressesAndLargeBuffersAlone) {
  AddressWatch recurring;
  AddressWatch large;
  for (int64_t run = 0; run < 1000; ++run) {
    recurring.observe({512 * (run % 30)}, {8}, run >= 30, 3);
    large.observe({512 * run}, {AddressWatch::kMaxStagedBytes + 1}, false, 3);
  }
  EXPECT_FALSE(recurring.is_staged(0));
  EXPECT_FALSE(large.is_staged(0));
}

TEST(AddressWatch, LeavesWhatWasPushedAsideAndMoreCopiesThanSteps) {
  AddressWatch pushed;
  AddressWatch crowded;
  for (int64_t run = 0; run < AddressWatch::kMissesBeforeStaging; ++run) {
    pushed.observe({512 * run, run / 10}, {8, 8}, false, 3);
    crowded.observe({run, run, run, run}, {8, 8, 8, 8}, false, 3);
  }
  EXPECT_TRUE(pushed.is_staged(0));
  EXPECT_FALSE(pushed.is_staged(1));
  EXPECT_FALSE(crowded.is_staged(0));
}

TEST(CaptureBudget, AsksForMoreSightingsUntilCapturesAreRepaid) {
  CaptureBudget budget;
  EXPECT_FALSE(budget.allows(1));
  int captures = 0;
  for (; budget.allows(2) && captures < 1000; ++captures) budget.note_capture();
  EXPECT_EQ(captures, 16);
  EXPECT_TRUE(budget.allows(3));
  budget.note_replay();
  EXPECT_TRUE(budget.allows(2));
}

TEST(CaptureRetries, WaitTwiceAsLongAfterEachFailure) {
  CaptureRetries retries;
  EXPECT_FALSE(retries.must_wait());
  for (const int64_t times : {1, 2, 4}) {
    retries.note_failure();
    int64_t waited = 0;
    while (retries.must_wait()) ++waited;
    EXPECT_EQ(waited, times * CaptureRetries::kFirstWait);
  }
}

}  // namespace
}  // namespace braid
