#include "lowering/cost_model.h"

namespace braid {
namespace {

constexpr int64_t kMiB = 1 << 20;

}  // namespace

const CostModel& cpu_costs() {
  static constexpr CostModel kCosts{
      // The CPU's BLAS is slow at products with one row or column.
      .operators = {.fuses_thin_products = true, .doubles_are_cheap = true, .follows_sizes_alone = true},
      .scans = {.enough_rows = 16, .enough_columns = 1024, .library_splits_lines = false},
      .caches = {.fewest_bytes_appended_to = 0},
      .inlining = {.most_recompute = 36, .most_recompute_in_cache = 16},
      .pieces = {.bytes_worth_more_kernels = 256 << 10},
      .merging = {.points_swept_serially = 1 << 11, .fewest_long_rows = 8},
      .memory = {.bytes_worth_waiting = 128 * kMiB},
      .streaming = {.wide_bytes = 16 * kMiB,
                    .block_bytes = 2 * kMiB,
                    .enough_rows = 256,
                    .largest_block_bytes = 128 * kMiB,
                    .bytes_worth_time = 128 * kMiB},
      .recomputing = {.multiplications_per_instruction = 1,
                      .huge_bytes = 512 * kMiB,
                      .peak_worth_lowering = 512 * kMiB},
  };
  return kCosts;
}

/// Beside a CPU, a GPU has more compute for each byte, dearer launches, and many more threads to keep busy.
const CostModel& cuda_costs() {
  static constexpr CostModel kCosts{
      .operators = {.fuses_thin_products = false, .doubles_are_cheap = false, .follows_sizes_alone = false},
      .scans = {.enough_rows = 1024, .enough_columns = 1 << 15, .library_splits_lines = true},
      .caches = {.fewest_bytes_appended_to = 8 * kMiB},
      .inlining = {.most_recompute = 100, .most_recompute_in_cache = 100},
      .pieces = {.bytes_worth_more_kernels = 8 << 20},
      .merging = {.points_swept_serially = 1 << 14, .fewest_long_rows = 512},
      .memory = {.bytes_worth_waiting = 512 * kMiB},
      .streaming = {.wide_bytes = 256 * kMiB,
                    .block_bytes = 64 * kMiB,
                    .enough_rows = 2048,
                    .largest_block_bytes = 512 * kMiB,
                    .bytes_worth_time = 1024 * kMiB},
      .recomputing = {.multiplications_per_instruction = 2,
                      .huge_bytes = 8192 * kMiB,
                      .peak_worth_lowering = 8192 * kMiB},
  };
  return kCosts;
}

}  // namespace braid
