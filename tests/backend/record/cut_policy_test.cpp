#include "backend/record/cut_policy.h"

#include <gtest/gtest.h>

#include <set>
#include <vector>

namespace braid {
namespace {

/// The place within the loop's body of each cut.
std::vector<size_t> cuts_in_a_loop(CutPolicy policy, size_t body, size_t ops) {
  std::vector<size_t> places;
  for (size_t k = 0; k < ops; ++k) {
    const CutPolicy::NextOp op{(k % body + 1) * 0x9e3779b97f4a7c15, k % body % 10 == 0, false, 0};
    if (policy.cut_before(op).reason != nullptr) {
      places.push_back(k % body);
      policy.note_cut();
    }
    policy.note_op(op);
  }
  return places;
}

TEST(CutPolicy, ALoopThatNeverReadsIsCutAtOnePlace) {
  const std::vector<size_t> places = cuts_in_a_loop(CutPolicy(false), 997, 20 * CutPolicy::kHardLimit);
  EXPECT_GE(places.size(), 20);
  EXPECT_EQ(std::set(places.begin(), places.end()).size(), 1);
}

TEST(CutPolicy, SegmentsEndBeforeBuiltins) {
  const std::vector<size_t> places = cuts_in_a_loop(CutPolicy(true), 997, 10 * CutPolicy::kSegmentOps);
  EXPECT_GE(places.size(), 8);
  for (const size_t place : places) EXPECT_EQ(place % 10, 0);
}

/// The ops that are recorded before the first cut.
size_t ops_until_a_cut(CutPolicy& policy) {
  const CutPolicy::NextOp op{1, /*is_builtin=*/true, false, 0};
  size_t ops = 0;
  for (; policy.cut_before(op).reason == nullptr; ++ops) policy.note_op(op);
  return ops;
}

TEST(CutPolicy, ASegmentWaitsAWhileForAWideValueToGo) {
  CutPolicy policy(true);
  policy.note_wide_value(/*needs_gradient=*/false);
  EXPECT_EQ(ops_until_a_cut(policy), CutPolicy::kOpsAfterWideValue);
  policy.note_cut();
  policy.note_wide_value(/*needs_gradient=*/true);
  EXPECT_EQ(ops_until_a_cut(policy), CutPolicy::kLimitWithWideValues);
  policy.note_cut();
  policy.note_wide_value(/*needs_gradient=*/true);
  policy.note_wide_value_gone();
  EXPECT_EQ(ops_until_a_cut(policy), CutPolicy::kSegmentOps);
}

}  // namespace
}  // namespace braid
