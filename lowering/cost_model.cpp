#include "lowering/cost_model.h"

namespace braid {

const CostModel& cpu_costs() {
  static constexpr CostModel kCosts{
      // The CPU's BLAS is slow at products with one row or column.
      .operators = {.fuses_matrix_vector_products = true, .doubles_are_cheap = true},
      .inlining = {.most_recompute = 36},
      .pieces = {.bytes_worth_more_kernels = 256 << 10},
      .merging = {.points_swept_serially = 1 << 11, .fewest_long_rows = 8},
  };
  return kCosts;
}

/// Beside a CPU, a GPU has more compute for each byte, dearer launches, and many more threads to keep busy.
const CostModel& cuda_costs() {
  static constexpr CostModel kCosts{
      .operators = {.fuses_matrix_vector_products = false, .doubles_are_cheap = false},
      .inlining = {.most_recompute = 100},
      .pieces = {.bytes_worth_more_kernels = 8 << 20},
      .merging = {.points_swept_serially = 1 << 14, .fewest_long_rows = 128},
  };
  return kCosts;
}

}  // namespace braid
