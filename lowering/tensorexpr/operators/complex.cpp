// Ops on complex numbers, as formulas for their two parts. Kernels see a complex tensor as two interleaved real ones.

#include <cmath>

#include "lowering/tensorexpr/operators/operators.h"
#include "lowering/tensorexpr/operators/reduced_axes.h"

namespace braid::te {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Complex {
  Term real, imaginary;
};

Complex operator+(Complex a, Complex b) { return {a.real + b.real, a.imaginary + b.imaginary}; }
/// Each product is rounded, as in eager's vector loop. Its loop over the last few elements may fuse one of them.
Complex operator*(Complex a, Complex b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

View part_of(View view, int part) {
  view.dtype = c10::toRealValueType(view.dtype);
  view.offset = view.offset * 2 + part;
  for (Sym& stride : view.strides) stride = stride * 2;
  view.is_conj = view.is_neg = false;
  return view;
}

View both_parts_of(const View& view) {
  View parts = part_of(view, 0);
  parts.sizes.emplace_back(2);
  parts.strides.emplace_back(1);
  return parts;
}

/// An op's arguments and its one result, in the precision of that result.
class ComplexOp {
 public:
  /// The domain is the result's, unless it is given.
  explicit ComplexOp(OpBuilder& builder, const Syms* domain = nullptr)
      : op(builder), result_(op.operation().results[0]), part_(c10::toRealValueType(result_.dtype)) {
    op.set_domain(domain != nullptr ? *domain : result_.sizes);
  }

  /// A real tensor or number gets an imaginary part of 0, and is then treated as any other, as in eager.
  Complex operator[](size_t argument) const {
    if (op.is_number(argument)) return {op.input(argument, part_), op.number(0, part_)};
    const View& view = op.view(argument);
    const auto load = [&](const View& part, bool is_negated) {
      return is_negated ? -cast(op.load(part), part_) : cast(op.load(part), part_);
    };
    if (!c10::isComplexType(view.dtype)) return {load(view, view.is_neg), op.number(0, part_)};
    return {load(part_of(view, 0), view.is_neg), load(part_of(view, 1), view.is_neg != view.is_conj)};
  }

  bool has_complex_result() const { return c10::isComplexType(result_.dtype); }

  bool output(Complex value, const AxisList& axes) const {
    // One stage must make a whole write in place, and so copies both parts from a temporary.
    const bool is_in_place = op.operation().is_in_place;
    const View fresh = is_in_place ? op.temporary(result_.dtype, result_.sizes) : result_;
    op.store(part_of(fresh, 0), value.real, axes, /*is_piece=*/true);
    op.store(part_of(fresh, 1), value.imaginary, axes, /*is_piece=*/true);
    if (!is_in_place) return true;
    op.set_domain(both_parts_of(fresh).sizes);
    op.store(both_parts_of(result_), op.load(both_parts_of(fresh)), op.all_axes());
    return true;
  }
  bool output(Complex value) const { return output(value, op.all_axes()); }
  bool output(Term value) const {
    op.output(0, value);
    return true;
  }

  OpBuilder& op;

 private:
  const View& result_;
  DType part_;
};

/// The parts are scaled by a power of two, so that their squares neither overflow nor vanish.
Term modulus(Complex z) {
  const bool is_float = z.real.type() == DType::Float;
  const double bound = is_float ? 0x1p50 : 0x1p400, factor = is_float ? 0x1p90 : 0x1p700;
  const Term a = abs(z.real), b = abs(z.imaginary), larger = max(a, b);
  const auto by_range = [&](double if_large) {
    return select(larger > bound, if_large, select(larger < 1 / bound, 1 / if_large, a.constant(1)));
  };
  const Term x = a * by_range(1 / factor), y = b * by_range(1 / factor);
  return select(eq(a, kInfinity) | eq(b, kInfinity), kInfinity, sqrt(fma(x, x, y * y)) * by_range(factor));
}

Complex direction(Complex z) {
  const Term length = modulus(z);
  return {select(eq(length, 0), 0, z.real / length), select(eq(length, 0), 0, z.imaginary / length)};
}

/// With the special values of C's cexp.
Complex exponential(Complex z) {
  // e^x may overflow where its product with a sine does not, so up to two factors of e^limit are applied afterwards.
  const double limit = z.real.type() == DType::Float ? 80 : 704;
  const Term x = z.real, y = z.imaginary, is_large = x > limit, is_huge = x > 2 * limit;
  const Term length = exp(x - select(is_huge, 2 * limit, select(is_large, limit, x.constant(0))));
  const auto scaled = [&](Op wave) {
    const auto factor_if = [&](Term applies) { return select(applies, std::exp(limit), x.constant(1)); };
    return apply(wave, y) * factor_if(is_large) * factor_if(is_huge) * length;
  };
  const Term has_no_angle = ~(abs(y) < kInfinity), vanishes = has_no_angle & eq(x, -kInfinity);
  return {select(vanishes, 0, select(has_no_angle & eq(x, kInfinity), kInfinity, scaled(Op::Cos))),
          select(vanishes, apply(Op::CopySign, y.constant(0), y), select(eq(y, 0), y, scaled(Op::Sin)))};
}

template <size_t kBase, size_t kAddend, bool kSubtracts>
bool add_complex(OpBuilder& op) {
  const ComplexOp z(op);
  const Complex alpha = z[2];
  return z.output(z[kBase] + z[kAddend] * (kSubtracts ? Complex{-alpha.real, alpha.imaginary} : alpha));
}

bool multiply_complex(OpBuilder& op) {
  const ComplexOp z(op);
  return z.output(z[0] * z[1]);
}

/// Eager divides by Smith's method, with roundings that depend on its compiler unless the divisor is real. Then the
/// ratio of the divisor's parts is a zero, which still spreads NaN and sets the signs of zeros.
bool divide_by_real(OpBuilder& op) {
  if (!op.is_number(1) && c10::isComplexType(op.view(1).dtype)) return false;
  const ComplexOp z(op);
  const Complex dividend = z[0], divisor = z[1];
  const Term is_zero = eq(divisor.real, 0);
  const Term ratio = select(is_zero, 0, apply(Op::CopySign, divisor.imaginary, divisor.real));
  const Term scale = select(is_zero, kInfinity, 1 / divisor.real);
  return z.output({select(is_zero, dividend.real, dividend.real + dividend.imaginary * ratio) * scale,
                   select(is_zero, dividend.imaginary, dividend.imaginary - dividend.real * ratio) * scale});
}

bool square_or_cube(OpBuilder& op) {
  const auto* constant = std::get_if<c10::IValue>(&op.operation().arguments[1]);
  const double exponent = constant != nullptr ? constant->toScalar().toDouble() : 0;
  if (exponent != 2 && exponent != 3) return false;
  const ComplexOp z(op);
  return z.output(exponent == 2 ? z[0] * z[0] : z[0] * z[0] * z[0]);
}

bool copy_complex(OpBuilder& op) {
  const ComplexOp z(op);
  return z.has_complex_result() && z.output(z[0]);
}

bool choose_complex(OpBuilder& op) {
  const ComplexOp z(op);
  const Term condition = op.input(0, DType::Bool);
  return z.output({select(condition, z[1].real, z[2].real), select(condition, z[1].imaginary, z[2].imaginary)});
}

template <bool kDividesByCount>
bool sum_complex(OpBuilder& op) {
  const ComplexOp z(op, &op.view(0).sizes);
  if (!z.has_complex_result()) return false;
  const AxisList axes = reduced_axes(op);
  const auto total = [&](Term terms) {
    const Term sum = op.reduce(Op::ReduceSum, terms, axes);
    return kDividesByCount ? sum / op.size(op.count(axes), sum.type()) : sum;
  };
  const bool keeps_dims = op.operation().results[0].dim() == op.view(0).dim();
  return z.output({total(z[0].real), total(z[0].imaginary)}, keeps_dims ? op.all_axes() : op.axes_except(axes));
}

#define BRAID_COMPLEX_FORMULA(...) \
  [](OpBuilder& op) {              \
    const ComplexOp z(op);         \
    return z.output(__VA_ARGS__);  \
  }

}  // namespace

const OperatorTable& complex_operator_table() {
  static const OperatorTable& table = *new OperatorTable{
      {"add.Tensor", add_complex<0, 1, false>},
      {"add.Scalar", add_complex<0, 1, false>},
      {"sub.Tensor", add_complex<0, 1, true>},
      {"sub.Scalar", add_complex<0, 1, true>},
      {"rsub.Tensor", add_complex<1, 0, true>},
      {"rsub.Scalar", add_complex<1, 0, true>},
      {"mul.Tensor", multiply_complex},
      {"mul.Scalar", multiply_complex},
      {"div.Tensor", divide_by_real},
      {"div.Scalar", divide_by_real},
      {"pow.Tensor_Scalar", square_or_cube},
      {"clone", copy_complex},
      {"_to_copy", copy_complex},
      {"where.self", choose_complex},
      {"sum.dim_IntList", sum_complex<false>},
      {"mean.dim", sum_complex<true>},
      {"abs", BRAID_COMPLEX_FORMULA(modulus(z[0]))},
      {"sgn", BRAID_COMPLEX_FORMULA(direction(z[0]))},
      {"angle", BRAID_COMPLEX_FORMULA(apply(Op::Atan2, z[0].imaginary, z[0].real))},
      {"exp", BRAID_COMPLEX_FORMULA(exponential(z[0]))},
      {"complex", BRAID_COMPLEX_FORMULA(Complex{z[0].real, z[1].real})},
      {"polar",
       BRAID_COMPLEX_FORMULA(Complex{z[0].real * apply(Op::Cos, z[1].real), z[0].real * apply(Op::Sin, z[1].real)})},
  };
  return table;
}

}  // namespace braid::te
