#pragma once

#include <cstdint>

namespace braid::te {

// name, spelling in generated source, operands, cost in simple vector instructions
// clang-format off
#define BRAID_FOR_EACH_OP(_) \
  _(Constant, constant, 0, 0) _(Scalar, scalar, 0, 0) _(Size, size, 0, 0) _(Load, load, 0, 0) \
  _(Index, index, 0, 1) _(Cast, cast, 1, 1) _(Narrow, narrow, 1, 2) _(Select, select, 3, 1) \
  _(Add, add, 2, 1) _(Sub, sub, 2, 1) _(Mul, mul, 2, 1) _(Div, div, 2, 6) \
  _(Fma, fma, 3, 1) _(Neg, neg, 1, 1) _(Abs, abs, 1, 1) _(Min, min, 2, 1) \
  _(Max, max, 2, 1) _(CopySign, copysign, 2, 1) _(Fmod, fmod, 2, 24) _(Eq, eq, 2, 1) \
  _(Ne, ne, 2, 1) _(Lt, lt, 2, 1) _(Le, le, 2, 1) _(And, and, 2, 1) \
  _(Or, or, 2, 1) _(Xor, xor, 2, 1) _(Not, not, 1, 1) _(Floor, floor, 1, 1) \
  _(Ceil, ceil, 1, 1) _(Trunc, trunc, 1, 1) _(Rint, rint, 1, 1) _(Sqrt, sqrt, 1, 6) \
  _(Rsqrt, rsqrt, 1, 8) _(Sigmoid, sigmoid, 1, 20) _(Pow, pow, 2, 50) _(Exp, exp, 1, 16) \
  _(Exp2, exp2, 1, 16) _(Expm1, expm1, 1, 20) _(Log, log, 1, 16) _(Log2, log2, 1, 16) \
  _(Log10, log10, 1, 16) _(Log1p, log1p, 1, 20) _(Sin, sin, 1, 20) _(Cos, cos, 1, 20) \
  _(Tan, tan, 1, 30) _(Asin, asin, 1, 30) _(Acos, acos, 1, 30) _(Atan, atan, 1, 30) \
  _(Atan2, atan2, 2, 40) _(Sinh, sinh, 1, 30) _(Cosh, cosh, 1, 30) _(Tanh, tanh, 1, 24) \
  _(Erf, erf, 1, 24) _(Erfc, erfc, 1, 40) _(Gather, gather, 1, 4) _(Bound, bound, 3, 3) \
  _(Bits, bits, 1, 2) _(FromBits, from_bits, 1, 4) _(ShiftLeft, shift_left, 2, 1) _(ShiftRight, shift_right, 2, 1) \
  _(ScanSum, sum, 1, 8) _(ScanProd, product, 1, 8) _(ScanMin, min, 1, 8) _(ScanMax, max, 1, 8) \
  _(ScanLinear, linear, 2, 16) _(ScanPrevious, previous, 1, 2) \
  _(ReduceSum, add, 1, 1) _(ReduceProd, mul, 1, 1) _(ReduceMin, min, 1, 1) _(ReduceMax, max, 1, 1) \
  _(ReduceExpSum, exp_sum, 1, 20)
// clang-format on

/// Integer arithmetic wraps, integer Div and Fmod truncate, and Min and Max pass NaN on. A reduction folds its
/// operand over all the reduced axes of its kernel. Gather loads the element that lies its operand past its access's.
/// Bound is its first operand if that is at least the second and below the third. Otherwise it is 0, so that no load
/// leaves its buffer, and on a GPU it asserts. On the CPU the recorder has checked the index already.
/// Bits is its operand as the payload's dtype holds it in memory, in an Int. An Int that is loaded from or stored to
/// floats is their bits too. Only a codegen that calls `move_as_bits` meets either.
/// FromBits is the Float that the payload's dtype has for some bits, which come as a signed integer of that size. That
/// dtype may also be a float8. A shift's count is at least 0 and less than its type's width, and ShiftRight keeps the
/// sign.
/// A scan has a value at each index of its kernel's one reduced axis, from its operands up to that index. ScanMin and
/// ScanMax give the latest of equal extremes, or the latest NaN. ScanLinear is its previous value times its first
/// operand, plus its second. ScanPrevious is its operand at the index before. Those two start from 0.
/// ReduceExpSum is the sum of the exponentials of its Float operand less that operand's maximum, in one sweep. It has
/// no particular value where that maximum is infinite. Only `prepare_for_cuda` makes it.
enum class Op : uint8_t {
#define BRAID_ENUMERATE(name, spelling, arity, cost) name,
  BRAID_FOR_EACH_OP(BRAID_ENUMERATE)
#undef BRAID_ENUMERATE
};

/// How a sum or a product of floating numbers keeps its bits when fusion changes its loops. It is the reduction's
/// payload, and only the CPU heeds it. There a scan always takes its terms in order, and a Wide one is kept in double.
enum class Folding : uint8_t {
  /// With twice the precision of its terms, so that their order stays below the last bit of the result.
  Wide,
  /// The same for doubles whose result is rounded to a float later, which takes fewer steps.
  WideForFloats,
  /// One term after another, along one short axis that no pass splits.
  InOrder,
};

}  // namespace braid::te
