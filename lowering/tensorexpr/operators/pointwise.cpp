#include <climits>
#include <numbers>

#include "lowering/tensorexpr/operators/operators.h"

namespace braid::te {
namespace {

/// The dtype that an op computes in.
enum class Promote : uint8_t {
  Common,   // eager's promotion of the operands
  ToFloat,  // the same, but integers become the result's floating dtype
  Result,
  Logical,  // every operand is tested against zero
};

/// An op's operands in the dtype that it computes in.
class Operands {
 public:
  Operands(OpBuilder& op, DType dtype) : op(op), dtype_(dtype) {}

  /// Tensors are rounded to the dtype, and on some targets so are numbers in their place. Other numbers keep the
  /// precision of its compute type, as in most eager kernels.
  Term operator[](size_t i) const {
    const bool stays_precise = op.is_number(i) && !(op.takes_tensor(i) && numerics().rounds_numbers_like_tensors);
    return stays_precise && is_floating() ? op.input(i, dtype_) : rounded(i);
  }
  Term rounded(size_t i) const { return cast(op.input(i, dtype_), dtype_); }
  /// An operand that eager's kernel takes as a tensor, even where the schema has a number.
  Term like_tensor(size_t i) const { return numerics().rounds_numbers_like_tensors ? rounded(i) : (*this)[i]; }
  /// The second operand of mul or div.
  Term factor(size_t i) const {
    const bool single = op.is_number(i) || product(op.view(i).sizes).is(1);
    return single && numerics().keeps_single_factors_precise && is_floating() ? op.input(i, dtype_) : (*this)[i];
  }
  Term threshold(size_t i) const { return numerics().rounds_thresholds ? rounded(i) : (*this)[i]; }
  Term step(Term x) const { return cast(x, dtype_); }
  Term mask(size_t i) const { return op.input(i, DType::Bool); }
  bool is_floating() const { return c10::isFloatingType(dtype_); }
  bool is_reduced_precision() const { return dtype_ == DType::Half || dtype_ == DType::BFloat16; }
  const Numerics& numerics() const { return op.numerics(); }

  OpBuilder& op;

 private:
  DType dtype_;
};

using Args = const Operands&;
using Formula = std::optional<Term> (*)(Args);

struct Row {
  std::initializer_list<const char*> names;
  Promote promote;
  Formula formula;
};

template <Op kOp>
std::optional<Term> unary(Args x) {
  return apply(kOp, x[0]);
}

template <Op kOp>
std::optional<Term> binary(Args x) {
  return apply(kOp, x.rounded(0), x.rounded(1));
}

/// Rounds once, as CUDA and the CPU's vector loop do.
Term add_scaled(Term base, Term addend, Term alpha) { return fma(addend, alpha, base); }

bool takes_reciprocal(Args x) { return x.numerics().divides_through_reciprocal && x.op.is_number(1); }

/// A plain division takes a number's reciprocal in double, and then rounds it. Every target rounds a number that is
/// divided.
Term true_divide(Args x) {
  if (takes_reciprocal(x)) return x[0] * x.op.reciprocal(1, x[0].type());
  return x.rounded(0) / x.factor(1);
}

/// The quotient that a rounding mode starts from. These round a number before they take its reciprocal.
Term divide(Args x) {
  if (takes_reciprocal(x)) return x[0] * (1 / x[1]);
  return x[0] / x.factor(1);
}

Term remainder(Term a, Term b) {
  const Term rest = apply(Op::Fmod, a, b);
  return select(ne(rest, 0) & ne(b < 0, rest < 0), rest + b, rest);
}

/// Integer division can raise an error, which only a builtin can report. A number is known not to be zero.
bool may_divide_by_zero(Args x) { return !x.is_floating() && !x.op.is_number(1); }

std::optional<Term> floor_divide(Args x) {
  if (x.is_reduced_precision() || may_divide_by_zero(x)) return std::nullopt;
  if (x.is_floating()) {
    // As in Python: dividing what is left after the remainder is exact just below a whole quotient.
    const Term rest = apply(Op::Fmod, x[0], x[1]);
    const Term near = takes_reciprocal(x) ? (x[0] - rest) * (1 / x[1]) : (x[0] - rest) / x[1];
    const Term adjusted = select(ne(rest, 0) & ne(x[1] < 0, rest < 0), near - 1, near);
    const Term floor = apply(Op::Floor, adjusted);
    const Term whole = select(adjusted - floor > 0.5, floor + 1, floor);
    return select(eq(x[1], 0), divide(x),
                  select(ne(adjusted, 0), whole, apply(Op::CopySign, rest.constant(0), divide(x))));
  }
  const Term quotient = x[0] / x[1];
  return select(ne(apply(Op::Fmod, x[0], x[1]), 0) & ne(x[0] < 0, x[1] < 0), quotient - 1, quotient);
}

std::optional<Term> divide_rounding(Args x) {
  if (!x.op.has(2)) return x.is_floating() ? std::optional(true_divide(x)) : std::nullopt;
  if (x.op.constant(2).toStringRef() == "floor") return floor_divide(x);
  if (x.is_reduced_precision() || may_divide_by_zero(x)) return std::nullopt;
  return x.is_floating() ? apply(Op::Trunc, divide(x)) : x[0] / x[1];
}

std::optional<Term> power_of_number(Args x) {
  const auto* known = std::get_if<c10::IValue>(&x.op.operation().arguments[1]);
  const double exponent = known != nullptr ? known->toScalar().toDouble() : std::numeric_limits<double>::quiet_NaN();
  const Term base = x[0];
  if (exponent == 0) return base.constant(1);
  if (exponent == 1) return base;
  if (exponent == 2) return base * base;
  if (exponent == 3) return x.step(base * base) * base;
  if (!x.is_floating()) return std::nullopt;
  if (x.is_reduced_precision() && !x.numerics().simplifies_reduced_precision_powers && known != nullptr)
    return std::nullopt;
  if (exponent == 0.5) return sqrt(base);
  if (exponent == -0.5) return rsqrt(base);
  if (exponent == -1) return 1 / base;
  if (exponent == -2) return 1 / x.step(base * base);
  return apply(Op::Pow, base, x.rounded(1));
}

std::optional<Term> power(Args x) {
  // With a number for an operand, eager's kernels take special cases by its value.
  if (!x.is_floating() || x.op.is_number(1)) return std::nullopt;
  return apply(Op::Pow, x.rounded(0), x[1]);
}

Term clamp(Args x) {
  Term value = x[0];
  if (x.op.has(1)) value = max(value, x.rounded(1));
  return x.op.has(2) ? min(value, x.rounded(2)) : value;
}

Term lerp(Args x) {
  const Term weight = x[2];
  const Term near_start = abs(weight) < 0.5;
  return fma(select(near_start, weight, weight - 1), x[1] - x[0], select(near_start, x[0], x[1]));
}

constexpr double kGeluCubic = 0.044715;
constexpr double kGeluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

Term normal_cdf_doubled(Term v) { return 1 + apply(Op::Erf, v * (1 / std::numbers::sqrt2)); }
Term gelu_inner(Term v) { return tanh(kGeluScale * fma(v * v * v, v.constant(kGeluCubic), v)); }

Term gelu(Args x) {
  const Term v = x[0];
  return 0.5 * v * (x.op.constant(1).toStringRef() == "tanh" ? 1 + gelu_inner(v) : normal_cdf_doubled(v));
}

Term gelu_backward(Args x) {
  const Term v = x[1];
  if (x.op.constant(2).toStringRef() != "tanh") {
    return x[0] * fma(v, exp(-0.5 * v * v) * (kGeluScale / 2), 0.5 * normal_cdf_doubled(v));
  }
  const Term t = gelu_inner(v);
  const Term slope = kGeluScale * (1 + 3 * kGeluCubic * (v * v));
  return x[0] * (0.5 * (1 + t) + 0.5 * v * fma(-t, t, t.constant(1)) * slope);
}

Term softplus_of(Term v) { return apply(Op::Log1p, exp(v)); }

Term mish_backward(Args x) {
  const Term t = tanh(softplus_of(x[1]));
  return x[0] * (t + x[1] * sigmoid(x[1]) * (1 - t * t));
}

/// Positive elements pass 0 to the exponential, since the CPU's skips a vector that is all zeros.
Term elu(Args x) {
  const Term is_positive = x[0] > 0;
  return select(is_positive, x[0] * x[2], apply(Op::Expm1, select(is_positive, 0, x[0] * x[3])) * (x[1] * x[2]));
}

Term elu_backward(Args x) {
  const Term v = x[5];
  const Term negative = x[1] * x[2];
  const Term slope = x.op.constant(4).toBool() ? v + negative : negative * exp(v * x[3]);
  return select(x.numerics().elu_gradient_keeps_nan ? ~(v > 0) : v <= 0, x[0] * x[3] * slope, x[0] * x[2]);
}

Term softplus_backward(Args x) {
  const Term z = exp(x[1] * x[2]);
  return select(x[1] * x[2] > x[3], x[0], x[0] * z / (z + 1));
}

bool rounds_each_step(Args x) { return x.is_reduced_precision() && x.numerics().rounds_each_gradient_step; }

Term tanh_backward(Args x) {
  const Term y = x[1];
  if (rounds_each_step(x)) return x[0] * x.step(1 - x.step(y * y));
  return x[0] * fma(-y, y, y.constant(1));
}

Term sigmoid_backward(Args x) {
  if (rounds_each_step(x)) return x.step(x[0] * x.step(1 - x[1])) * x[1];
  return x[0] * (1 - x[1]) * x[1];
}

Term addcmul(Args x) {
  if (!x.numerics().applies_value_last) return fma(x[3] * x[1], x[2], x[0]);
  return select(eq(x[3], 1), fma(x[1], x[2], x[0]), fma(x[1] * x[2], x[3], x[0]));
}

Term addcdiv(Args x) {
  if (!x.numerics().applies_value_last) return x[0] + x[3] * x[1] / x[2];
  return fma(x[1] / x[2], x[3], x[0]);
}

Term sixth(Args x, Term v) { return x.numerics().divides_through_reciprocal ? v * (1.0F / 6) : v / 6; }

Term is_infinity(Term v, double sign) {
  return v.is_floating() ? eq(v, sign * std::numeric_limits<double>::infinity()) : ne(v, v);
}

/// A count that is negative or too large shifts every bit out.
template <Op kShift>
std::optional<Term> shift(Args x) {
  const Term count = x.rounded(1);
  if (x.is_floating() || count.type() == DType::Bool) return std::nullopt;
  const auto most = static_cast<double>(CHAR_BIT * c10::elementSize(count.type()) - 1);
  const Term is_too_far = (count < 0) | (count > most);
  const Term shifted = apply(kShift, x.rounded(0), select(is_too_far, most, count) & most);
  return kShift == Op::ShiftLeft ? select(is_too_far, 0, shifted) : shifted;
}

Term sign(Term v) { return widen(v > 0, v.type()) - widen(v < 0, v.type()); }

#define BRAID_FORMULA(expression) []([[maybe_unused]] Args x) -> std::optional<Term> { return expression; }

DType dtype_of(const OpBuilder& op, Promote promote) {
  const DType common = op.operation().promoted;
  if (promote == Promote::Logical) return DType::Bool;
  if (promote == Promote::Result || (promote == Promote::ToFloat && !c10::isFloatingType(common)))
    return op.result_dtype();
  return common;
}

}  // namespace

void add_pointwise_operators(OperatorTable& table) {
  using enum Promote;
  const std::initializer_list<Row> rows = {
      // No operands
      {{"zero"}, Result, BRAID_FORMULA(x.op.number(0, x.op.result_dtype()))},
      {{"fill.Scalar", "fill.Tensor"}, Result, BRAID_FORMULA(x.rounded(1))},

      // Copies and casts
      {{"copy"}, Result, BRAID_FORMULA(cast(x.op.load(x.op.view(1)), x.op.result_dtype()))},
      {{"clone", "_to_copy"}, Result, BRAID_FORMULA(cast(x.op.load(x.op.view(0)), x.op.result_dtype()))},

      // Arithmetic
      {{"add.Tensor", "add.Scalar"},
       Common,
       BRAID_FORMULA(add_scaled(x.like_tensor(0), x.like_tensor(1), x.like_tensor(2)))},
      {{"sub.Tensor", "sub.Scalar"},
       Common,
       BRAID_FORMULA(add_scaled(x.like_tensor(0), x.like_tensor(1), -x.like_tensor(2)))},
      {{"rsub.Tensor", "rsub.Scalar"},
       Common,
       BRAID_FORMULA(add_scaled(x.like_tensor(1), x.like_tensor(0), -x.like_tensor(2)))},
      {{"mul.Tensor", "mul.Scalar"}, Common, BRAID_FORMULA(x.like_tensor(0) * x.factor(1))},
      {{"div.Tensor", "div.Scalar"}, ToFloat, BRAID_FORMULA(true_divide(x))},
      {{"div.Tensor_mode"}, Common, divide_rounding},
      {{"floor_divide"}, Common, floor_divide},
      {{"remainder.Tensor", "remainder.Scalar"},
       Common,
       BRAID_FORMULA(may_divide_by_zero(x) ? std::nullopt : std::optional(remainder(x.rounded(0), x.rounded(1))))},
      {{"fmod.Tensor", "fmod.Scalar"},
       Common,
       BRAID_FORMULA(may_divide_by_zero(x) ? std::nullopt : binary<Op::Fmod>(x))},
      {{"addcmul"}, Common, BRAID_FORMULA(addcmul(x))},
      {{"addcdiv"}, Common, BRAID_FORMULA(addcdiv(x))},
      {{"lerp.Scalar", "lerp.Tensor"}, Common, BRAID_FORMULA(lerp(x))},
      {{"pow.Tensor_Scalar"}, Common, power_of_number},
      {{"pow.Tensor_Tensor", "pow.Scalar"}, Common, power},
      {{"neg"}, Common, unary<Op::Neg>},
      {{"abs"}, Common, unary<Op::Abs>},
      {{"sign", "sgn"}, Common, BRAID_FORMULA(x[0].type() == DType::Bool ? x[0] : sign(x[0]))},
      {{"reciprocal"}, ToFloat, BRAID_FORMULA(1 / x[0])},
      {{"floor"}, Common, unary<Op::Floor>},
      {{"ceil"}, Common, unary<Op::Ceil>},
      {{"trunc"}, Common, unary<Op::Trunc>},
      {{"round"}, Common, unary<Op::Rint>},
      {{"frac"}, Common, BRAID_FORMULA(x[0] - apply(Op::Trunc, x[0]))},
      {{"copysign.Tensor"}, ToFloat, binary<Op::CopySign>},
      {{"maximum", "clamp_min", "clamp_min.Tensor"}, Common, binary<Op::Max>},
      {{"minimum", "clamp_max", "clamp_max.Tensor"}, Common, binary<Op::Min>},
      {{"clamp", "clamp.Tensor"}, Common, BRAID_FORMULA(clamp(x))},
      {{"hardtanh"}, Result, BRAID_FORMULA(clamp(x))},

      // Transcendentals
      {{"sqrt"}, ToFloat, unary<Op::Sqrt>},
      {{"rsqrt"}, ToFloat, unary<Op::Rsqrt>},
      {{"exp"}, ToFloat, unary<Op::Exp>},
      {{"exp2"}, ToFloat, unary<Op::Exp2>},
      {{"expm1"}, ToFloat, unary<Op::Expm1>},
      {{"log"}, ToFloat, unary<Op::Log>},
      {{"log2"}, ToFloat, unary<Op::Log2>},
      {{"log10"}, ToFloat, unary<Op::Log10>},
      {{"log1p"}, ToFloat, unary<Op::Log1p>},
      {{"sin"}, ToFloat, unary<Op::Sin>},
      {{"cos"}, ToFloat, unary<Op::Cos>},
      {{"tan"}, ToFloat, unary<Op::Tan>},
      {{"asin"}, ToFloat, unary<Op::Asin>},
      {{"acos"}, ToFloat, unary<Op::Acos>},
      {{"atan"}, ToFloat, unary<Op::Atan>},
      {{"atan2"}, ToFloat, binary<Op::Atan2>},
      {{"sinh"}, ToFloat, unary<Op::Sinh>},
      {{"cosh"}, ToFloat, unary<Op::Cosh>},
      {{"tanh"}, ToFloat, unary<Op::Tanh>},
      {{"erf"}, ToFloat, unary<Op::Erf>},
      {{"erfc"}, ToFloat, unary<Op::Erfc>},

      // Comparisons and logic
      {{"eq.Tensor", "eq.Scalar"}, Common, binary<Op::Eq>},
      {{"ne.Tensor", "ne.Scalar"}, Common, binary<Op::Ne>},
      {{"lt.Tensor", "lt.Scalar"}, Common, binary<Op::Lt>},
      {{"le.Tensor", "le.Scalar"}, Common, binary<Op::Le>},
      {{"gt.Tensor", "gt.Scalar"}, Common, BRAID_FORMULA(x.rounded(0) > x.rounded(1))},
      {{"ge.Tensor", "ge.Scalar"}, Common, BRAID_FORMULA(x.rounded(0) >= x.rounded(1))},
      {{"isposinf"}, Common, BRAID_FORMULA(is_infinity(x[0], 1))},
      {{"isneginf"}, Common, BRAID_FORMULA(is_infinity(x[0], -1))},
      {{"isnan"}, Common, BRAID_FORMULA(ne(x[0], x[0]))},
      {{"bitwise_and.Tensor"}, Common, binary<Op::And>},
      {{"bitwise_or.Tensor"}, Common, binary<Op::Or>},
      {{"bitwise_xor.Tensor"}, Common, binary<Op::Xor>},
      {{"bitwise_not"}, Common, unary<Op::Not>},
      {{"bitwise_left_shift.Tensor"}, Common, shift<Op::ShiftLeft>},
      {{"bitwise_right_shift.Tensor"}, Common, shift<Op::ShiftRight>},
      {{"logical_and"}, Logical, binary<Op::And>},
      {{"logical_or"}, Logical, binary<Op::Or>},
      {{"logical_xor"}, Logical, binary<Op::Xor>},
      {{"logical_not"}, Logical, unary<Op::Not>},

      // Conditions
      {{"where.self"}, Result, BRAID_FORMULA(select(x.mask(0), x.rounded(1), x.rounded(2)))},
      {{"masked_fill.Scalar"}, Result, BRAID_FORMULA(select(x.mask(1), x.rounded(2), x[0]))},
      {{"threshold"}, Result, BRAID_FORMULA(select(x[0] <= x.threshold(1), x.rounded(2), x[0]))},
      {{"threshold_backward"}, Result, BRAID_FORMULA(select(x[1] <= x.threshold(2), 0, x[0]))},
      {{"hardtanh_backward"}, Result, BRAID_FORMULA(select((x[1] <= x[2]) | (x[1] >= x[3]), 0, x[0]))},

      // Activations
      {{"relu"}, Result, BRAID_FORMULA(max(x[0], 0))},
      {{"sigmoid"}, ToFloat, unary<Op::Sigmoid>},
      {{"sigmoid_backward"}, Result, BRAID_FORMULA(sigmoid_backward(x))},
      {{"tanh_backward"}, Result, BRAID_FORMULA(tanh_backward(x))},
      {{"gelu"}, Result, BRAID_FORMULA(gelu(x))},
      {{"gelu_backward"}, Result, BRAID_FORMULA(gelu_backward(x))},
      {{"silu"}, Result, BRAID_FORMULA(x[0] / (1 + exp(-x[0])))},
      {{"silu_backward"}, Result, BRAID_FORMULA(x[0] * sigmoid(x[1]) * fma(x[1], 1 - sigmoid(x[1]), x[1].constant(1)))},
      {{"mish"}, Result, BRAID_FORMULA(x[0] * tanh(softplus_of(x[0])))},
      {{"mish_backward"}, Result, BRAID_FORMULA(mish_backward(x))},
      {{"leaky_relu"}, Result, BRAID_FORMULA(select(x[0] > 0, x[0], x[0] * x[1]))},
      {{"leaky_relu_backward"}, Result, BRAID_FORMULA(select(x[1] > 0, x[0], x[0] * x[2]))},
      {{"elu"}, Result, BRAID_FORMULA(elu(x))},
      {{"elu_backward"}, Result, BRAID_FORMULA(elu_backward(x))},
      {{"softplus"}, Result, BRAID_FORMULA(select(x[0] * x[1] > x[2], x[0], softplus_of(x[0] * x[1]) / x[1]))},
      {{"softplus_backward"}, Result, BRAID_FORMULA(softplus_backward(x))},
      {{"hardsigmoid"}, Result, BRAID_FORMULA(sixth(x, min(max(x[0] + 3, 0), 6)))},
      {{"hardsigmoid_backward"}, Result, BRAID_FORMULA(select((x[1] > -3) & (x[1] < 3), x[0] * (1.0F / 6), 0))},
      {{"hardswish"}, Result, BRAID_FORMULA(sixth(x, x[0] * min(max(x[0] + 3, 0), 6)))},
      {{"hardswish_backward"},
       Result,
       BRAID_FORMULA(select(x[1] <= -3, 0, select(x[1] < 3, x[0] * (x[1] / 3 + 0.5), x[0])))},
      {{"native_dropout_backward"}, Result, BRAID_FORMULA(x[0] * x[1] * x[2])},
  };
  for (const Row& row : rows) {
    const auto decomposition = [promote = row.promote, formula = row.formula](OpBuilder& op) {
      const DType dtype = dtype_of(op, promote);
      if (!is_supported(dtype)) return false;
      op.set_domain(op.operation().results[0].sizes);
      const std::optional<Term> value = formula(Operands(op, dtype));
      // An in-place op rounds to the dtype that it computes in, and then to its destination's.
      if (value) op.output(0, value->type() == DType::Bool ? *value : cast(*value, dtype));
      return value.has_value();
    };
    for (const char* name : row.names) table.emplace(name, decomposition);
  }
}

}  // namespace braid::te
