// Random fills and dropout. Their results are laid out as their input, so these rules mostly check the distribution.

#include <cmath>

#include "ops/shape_rules/common.h"

namespace braid::shape {
namespace {

void check_probability(const c10::IValue& p) { TORCH_CHECK(p.toDouble() >= 0 && p.toDouble() <= 1); }

}  // namespace

Prediction bernoulli(const c10::FunctionSchema& schema, Arguments arguments) {
  check_probability(named(schema, arguments, "p"));
  return {{dense(arguments[0].toTensor().sizes())}};
}

Prediction dropout(const c10::FunctionSchema& schema, Arguments arguments) {
  check_probability(named(schema, arguments, "p"));
  const Layout output = like(arguments[0].toTensor());
  return {{output, output}};
}

Prediction normal(const c10::FunctionSchema& schema, Arguments arguments) {
  TORCH_CHECK(named(schema, arguments, "std").toDouble() >= 0);
  return like_self(schema, arguments);
}

Prediction uniform(const c10::FunctionSchema& schema, Arguments arguments) {
  const double from = named(schema, arguments, "from").toDouble();
  const double to = named(schema, arguments, "to").toDouble();
  TORCH_CHECK(from <= to && std::isfinite(to - from));
  for (const double number : {from, to, to - from}) check_fits(number, arguments[0].toTensor().scalar_type());
  return like_self(schema, arguments);
}

Prediction exponential(const c10::FunctionSchema& schema, Arguments arguments) {
  TORCH_CHECK(named(schema, arguments, "lambd").toDouble() > 0);
  return like_self(schema, arguments);
}

Prediction random_integers(const c10::FunctionSchema& schema, Arguments arguments) {
  const c10::ScalarType dtype = arguments[0].toTensor().scalar_type();
  const int64_t from = named(schema, arguments, "from").toInt();
  const std::optional<int64_t> to = named(schema, arguments, "to").toOptional<int64_t>();
  TORCH_CHECK(c10::isIntegralType(dtype, /*includeBool=*/false));  // floats have limits of their own
  TORCH_CHECK(to && from < *to && (from >= 0 || c10::isSignedType(dtype)));
  for (const int64_t number : {from, *to - 1}) check_fits(number, dtype);
  return like_self(schema, arguments);
}

}  // namespace braid::shape
