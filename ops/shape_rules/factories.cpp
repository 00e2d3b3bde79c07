// Ops that make a tensor from numbers alone.

#include <ATen/native/RangeUtils.h>

#include <cmath>

#include "ops/shape_rules/common.h"

namespace braid::shape {
namespace {

/// Up to here, a count of steps is the same in doubles as in the integers that some of arange's kernels use.
constexpr double kLargestExactBound = 0x1p50;

std::optional<c10::ScalarType> requested_dtype(const c10::FunctionSchema& schema, Arguments arguments) {
  return named(schema, arguments, "dtype").toOptional<c10::ScalarType>();
}

}  // namespace

Prediction arange(const c10::FunctionSchema& schema, Arguments arguments) {
  const c10::Scalar start = named(schema, arguments, "start").toOptional<c10::Scalar>().value_or(0);
  const c10::Scalar end = named(schema, arguments, "end").toScalar();
  const c10::Scalar step = named(schema, arguments, "step").toOptional<c10::Scalar>().value_or(1);
  const std::optional<c10::ScalarType> dtype = requested_dtype(schema, arguments);
  const bool gives_integers = dtype && c10::isIntegralType(*dtype, /*includeBool=*/true);
  for (const c10::Scalar& number : {start, end, step}) {
    TORCH_CHECK(std::abs(number.toDouble()) <= kLargestExactBound);
    TORCH_CHECK(!gives_integers || !number.isFloatingPoint());  // kernels differ in how they round those
  }
  return {{dense({at::native::compute_arange_size<double>(start, end, step)})}};
}

Prediction linspace(const c10::FunctionSchema& schema, Arguments arguments) {
  const c10::ScalarType dtype = c10::dtype_or_default(requested_dtype(schema, arguments));
  for (const char* name : {"start", "end"}) check_fits(named(schema, arguments, name).toScalar(), dtype);
  return {{dense({named(schema, arguments, "steps").toInt()})}};
}

Prediction eye(const c10::FunctionSchema& schema, Arguments arguments) {
  const int64_t rows = named(schema, arguments, "n").toInt();
  return {{dense({rows, named(schema, arguments, "m").toOptional<int64_t>().value_or(rows)})}};
}

Prediction randperm(const c10::FunctionSchema& schema, Arguments arguments) {
  const int64_t count = named(schema, arguments, "n").toInt();
  const c10::ScalarType dtype = requested_dtype(schema, arguments).value_or(c10::kLong);
  TORCH_CHECK(c10::isIntegralType(dtype, /*includeBool=*/false));  // floats have limits of their own
  check_fits(count, dtype);
  return {{dense({count})}};
}

}  // namespace braid::shape
