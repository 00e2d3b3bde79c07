#include "lowering/target_model.h"

namespace braid {

const TargetModel& cpu_model() {
  constexpr Numerics kNumerics{
      .rounds_numbers_like_tensors = true,
      .keeps_single_factors_precise = true,
      .elu_gradient_keeps_nan = true,  // as the vector loop does
      .sums_batches_in_double = true,
      .scans_floats_in_double = true,
      .rounds_complex_products_apart = true,
  };
  static const TargetModel model{"cpu", kNumerics, cpu_costs()};
  return model;
}

const TargetModel& cuda_model() {
  constexpr Numerics kNumerics{
      .rounds_thresholds = true,
      .divides_through_reciprocal = true,
      .applies_value_last = true,
      .rounds_each_gradient_step = true,
      .simplifies_reduced_precision_powers = true,
  };
  static const TargetModel model{"cuda", kNumerics, cuda_costs()};
  return model;
}

}  // namespace braid
