// The kernel for dropout's mask, run on the host. The reference goes element by element, with ATen's own Philox.

#include "backend/cuda/dropout/mask_draw.h"

#include <ATen/core/PhiloxRNGEngine.h>
#include <gtest/gtest.h>

namespace braid {
namespace {

constexpr uint64_t kMaskSeed = 0xFEDCBA9876543210;
/// In draws of four words. The next one carries into the counter's second word.
constexpr uint64_t kMaskPosition = 0xFFFFFFFF;
constexpr int64_t kMaskThreads = 96;

float as_uniform(uint32_t word) { return static_cast<float>(word) * 0x1p-32F + 0x1p-33F; }

bool eager_keeps(int64_t element, int64_t width, double probability) {
  const int64_t group = element / width, turn = group / kMaskThreads;
  const int64_t word = width == 1 ? turn : turn * std::max<int64_t>(width, 4) + element % width;
  at::Philox4_32 engine(kMaskSeed, group % kMaskThreads, kMaskPosition + word / 4);
  for (int64_t skipped = 0; skipped < word % 4; ++skipped) engine();
  return as_uniform(engine()) < static_cast<float>(1 - probability);
}

class MaskOfWidth : public testing::TestWithParam<unsigned> {};

TEST_P(MaskOfWidth, IsEagersInsideAndOutsideAGraph) {
  constexpr double kProbability = 0.3;
  constexpr unsigned char kUntouched = 9;
  const unsigned width = GetParam();
  const int64_t elements = (9 * kMaskThreads + 5) * width;
  const auto seed = static_cast<long long>(kMaskSeed), offset_of_replay = static_cast<long long>(4 * kMaskPosition - 8);
  for (const bool is_in_a_graph : {false, true}) {
    std::vector<unsigned char> mask(elements + kMaskThreads * kWidestMaskGroup, kUntouched);
    double scale = 0;
    MaskKernelArguments draw{mask.data(), elements, width, mask_threshold(kProbability, c10::kFloat), &scale, 2.5};
    if (is_in_a_graph) {
      std::tie(draw.seed_place, draw.offset_place, draw.offset) = std::tuple(&seed, &offset_of_replay, 8);
    } else {
      std::tie(draw.seed, draw.offset) = std::pair(kMaskSeed, 4 * kMaskPosition);
    }
    for (unsigned thread = 0; thread < kMaskThreads; ++thread) draw_share_of_mask(draw, thread, kMaskThreads);
    EXPECT_EQ(scale, 2.5);
    for (int64_t k = 0; k < std::ssize(mask); ++k)
      ASSERT_EQ(mask[k], k < elements ? eager_keeps(k, width, kProbability) : kUntouched) << "at " << k;
  }
}

INSTANTIATE_TEST_SUITE_P(All, MaskOfWidth, testing::Values(1, 2, 4, 8));

TEST(MaskThreshold, IsTheFirstWordThatEagerDrops) {
  for (const double probability : {0.0, 1e-9, 0.1, 0.5, 0.9, 1 - 1e-6}) {
    for (const c10::ScalarType dtype : {c10::kFloat, c10::kDouble}) {
      const double share = dtype == c10::kDouble ? 1 - probability : static_cast<float>(1 - probability);
      const uint32_t threshold = mask_threshold(probability, dtype);
      EXPECT_LT(as_uniform(threshold - 1), share);
      EXPECT_GE(as_uniform(threshold), share);
    }
  }
  EXPECT_EQ(mask_threshold(1 - 1e-12, c10::kDouble), 0);
}

TEST(DropoutScale, IsZeroIfNothingIsKept) {
  EXPECT_EQ(dropout_scale(0.75, c10::kFloat), 4);
  EXPECT_EQ(dropout_scale(1, c10::kFloat), 0);
}

}  // namespace
}  // namespace braid
