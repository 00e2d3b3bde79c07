#pragma once

#include "lowering/tensorexpr/ir.h"

namespace braid::te {

/// An expression of a kernel under construction, so that operators can be written as formulas.
struct Term {
  Kernel* kernel;
  int id;

  DType type() const { return kernel->exprs[id].type; }
  bool is_floating() const { return c10::isFloatingType(type()); }
  Term constant(double value) const { return {kernel, kernel->constant(value, type())}; }
};

inline Term apply(Op op, Term a) { return {a.kernel, a.kernel->add({op, a.type(), {a.id, -1, -1}})}; }

inline Term apply(Op op, Term a, Term b) {
  TORCH_INTERNAL_ASSERT(a.type() == b.type(), traits(op).name, " of ", a.type(), " and ", b.type());
  return {a.kernel, a.kernel->add({op, is_comparison(op) ? DType::Bool : a.type(), {a.id, b.id, -1}})};
}

/// Changes the type that a value is computed in, without rounding it to a narrow dtype.
inline Term widen(Term x, DType dtype) {
  return {x.kernel, x.kernel->add({Op::Cast, compute_type(dtype), {x.id, -1, -1}})};
}

/// Converts as a tensor of `dtype` would.
inline Term cast(Term x, DType dtype) {
  if (dtype == DType::Byte && x.is_floating()) x = widen(x, DType::Long);
  x = widen(x, dtype);
  if (x.type() == dtype) return x;
  return {x.kernel, x.kernel->add({Op::Narrow, x.type(), {x.id, -1, -1}, static_cast<int64_t>(dtype)})};
}

inline Term from_bits(Term bits, DType dtype) {
  return {bits.kernel, bits.kernel->add({Op::FromBits, DType::Float, {bits.id, -1, -1}, static_cast<int64_t>(dtype)})};
}

inline Term fma(Term a, Term b, Term c) { return {a.kernel, a.kernel->add({Op::Fma, a.type(), {a.id, b.id, c.id}})}; }
inline Term select(Term condition, Term a, Term b) {
  return {a.kernel, a.kernel->add({Op::Select, a.type(), {condition.id, a.id, b.id}})};
}
inline Term select(Term condition, double a, Term b) { return select(condition, b.constant(a), b); }
inline Term select(Term condition, Term a, double b) { return select(condition, a, a.constant(b)); }

#define BRAID_BINARY_TERM(function, op, first, second)                          \
  inline Term function(Term a, Term b) { return apply(Op::op, first, second); } \
  inline Term function(Term a, double b) { return function(a, a.constant(b)); } \
  inline Term function(double a, Term b) { return function(b.constant(a), b); }
BRAID_BINARY_TERM(operator+, Add, a, b)
BRAID_BINARY_TERM(operator-, Sub, a, b)
BRAID_BINARY_TERM(operator*, Mul, a, b)
BRAID_BINARY_TERM(operator/, Div, a, b)
BRAID_BINARY_TERM(operator&, And, a, b)
BRAID_BINARY_TERM(operator|, Or, a, b)
BRAID_BINARY_TERM(operator^, Xor, a, b)
BRAID_BINARY_TERM(operator<, Lt, a, b)
BRAID_BINARY_TERM(operator<=, Le, a, b)
BRAID_BINARY_TERM(operator>, Lt, b, a)
BRAID_BINARY_TERM(operator>=, Le, b, a)
BRAID_BINARY_TERM(eq, Eq, a, b)
BRAID_BINARY_TERM(ne, Ne, a, b)
BRAID_BINARY_TERM(min, Min, a, b)
BRAID_BINARY_TERM(max, Max, a, b)
#undef BRAID_BINARY_TERM

inline Term operator-(Term x) { return apply(Op::Neg, x); }
inline Term operator~(Term x) { return apply(Op::Not, x); }
inline Term abs(Term x) { return apply(Op::Abs, x); }
inline Term exp(Term x) { return apply(Op::Exp, x); }
inline Term log(Term x) { return apply(Op::Log, x); }
inline Term sqrt(Term x) { return apply(Op::Sqrt, x); }
inline Term rsqrt(Term x) { return apply(Op::Rsqrt, x); }
inline Term tanh(Term x) { return apply(Op::Tanh, x); }
inline Term sigmoid(Term x) { return apply(Op::Sigmoid, x); }

}  // namespace braid::te
