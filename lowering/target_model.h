#pragma once

#include <string_view>

#include "lowering/cost_model.h"

namespace braid {

/// Where eager's own kernels round differently from one target to another. Fused formulas follow them.
struct Numerics {
  /// A number in a tensor's place, and the alpha of add and sub, are rounded to the op's dtype as a tensor would be.
  /// Otherwise they keep the precision of its compute type.
  bool rounds_numbers_like_tensors = false;
  /// The second operand of mul and div keeps its precision if it has one element, even if it is a tensor.
  bool keeps_single_factors_precise = false;
  /// The bound of `threshold` is rounded to the op's dtype.
  bool rounds_thresholds = false;
  /// A division by a number or by a count multiplies by its reciprocal.
  bool divides_through_reciprocal = false;
  /// addcmul and addcdiv combine their two tensors first, and apply `value` in a last fused multiply-add.
  bool applies_value_last = false;
  /// In reduced precision, the gradients of tanh and sigmoid round after each step.
  bool rounds_each_gradient_step = false;
  /// In reduced precision too, a power such as 0.5 or -1 is a root or a division. Otherwise it is left to the builtin.
  bool simplifies_reduced_precision_powers = false;
  /// The gradient of ELU is NaN at a NaN. Otherwise a NaN counts as positive.
  bool elu_gradient_keeps_nan = false;
  /// Batch norm sums in double, so its variance may lie beyond the range of the elements' type.
  bool sums_batches_in_double = false;
  /// cumsum, cumprod and logcumsumexp of float32 keep their running totals in double.
  bool scans_floats_in_double = false;
  /// A product of complex numbers rounds each of its four products. Otherwise complex ops are left to their builtins.
  bool rounds_complex_products_apart = false;
};

/// All that lowering knows about a target. It is plain data, so any machine can lower for any target.
struct TargetModel {
  std::string_view name;
  Numerics numerics;
  CostModel costs;
};

const TargetModel& cpu_model();
const TargetModel& cuda_model();

}  // namespace braid
