#include "backend/cuda/dropout/mask_draw.h"

#include <ATen/ceil_div.h>

#include <algorithm>

namespace braid {
namespace {

constexpr int64_t kVectorBytes = 16, kWordsPerDraw = 4;

/// ATen rounds it to the type of its arithmetic.
double share_kept(double probability, c10::ScalarType dtype) {
  return dtype == c10::kDouble ? 1 - probability : static_cast<float>(1 - probability);
}

}  // namespace

int64_t mask_group_width(const Layout& input, int64_t alignment) {
  const auto element_bytes = static_cast<int64_t>(c10::elementSize(input.dtype));
  if (!input.fills(input.numel() * element_bytes)) return 1;
  int64_t width = std::min(alignment, kVectorBytes / element_bytes);
  while (input.numel() % width != 0) width /= 2;
  return width;
}

uint32_t mask_threshold(double probability, c10::ScalarType dtype) {
  // cuRAND's float for a word never falls as the word rises, and is 1 for the last.
  const auto is_kept = [share = share_kept(probability, dtype)](uint32_t word) {
    return static_cast<float>(word) * 0x1p-32F + 0x1p-33F < share;
  };
  uint32_t threshold = 0;
  for (uint32_t bit = 1U << 31; bit > 0; bit /= 2) threshold |= is_kept(threshold + bit - 1) ? bit : 0;
  return threshold;
}

double dropout_scale(double probability, c10::ScalarType dtype) {
  return probability == 1 ? 0 : 1 / share_kept(probability, dtype);
}

uint64_t mask_offset_step(int64_t elements, int64_t resident_threads) {
  return at::ceil_div(elements, resident_threads * kWordsPerDraw) * kWordsPerDraw;
}

}  // namespace braid
