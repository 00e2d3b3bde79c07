#include "ops/signature.h"

#include <c10/util/overflows.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace braid {
namespace {

constexpr const char* kTakesForeignTensor = "it takes a tensor from another device";

template <class T>
bool fits(const c10::Scalar& number) {
  if (std::is_unsigned_v<T> && number.toDouble() < 0) return false;
  return number.isFloatingPoint() ? !c10::overflows<T>(number.toDouble()) : !c10::overflows<T>(number.toLong());
}

/// Eager checks a number's sign, and whether it or its negation fits a dtype. So all that lie between two of these, on
/// one side of zero, pass the same checks. A call whose number is in a new range is a new signature, which eager tries.
constexpr auto kRangeEnds = std::to_array<double>({0, INT8_MAX, -INT8_MIN, UINT8_MAX, INT16_MAX, -INT16_MIN,
                                                   /* float16 */ 65504, INT32_MAX, 0x1p31, 0x1p63 - 1024, 0x1p63,
                                                   /* bfloat16 */ 0x1.fep127, FLT_MAX, DBL_MAX});

int64_t range_of(double number) {
  if (std::isnan(number)) return INT8_MAX;
  const int64_t range =
      std::ranges::find_if(kRangeEnds, [&](double end) { return std::abs(number) <= end; }) - kRangeEnds.begin();
  return number < 0 ? -range : range;
}

/// Only these travel as a Long or a Double.
bool is_plain(const c10::Scalar& number) {
  return !number.isSymbolic() && (number.isFloatingPoint() || number.isBoolean() || number.type() == c10::kLong);
}

/// Python's own numbers have one of the first two dtypes, which are read without the dispatcher.
c10::Scalar number_in(const at::Tensor& host) {
  if (host.scalar_type() == c10::kDouble) return *static_cast<const double*>(host.const_data_ptr());
  if (host.scalar_type() == c10::kLong) return *static_cast<const int64_t*>(host.const_data_ptr());
  return host.item();
}

}  // namespace

bool Signature::is_pinned(Role role, const c10::Scalar& number) {
  constexpr std::array kSpecialExponents{-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0};
  if (role == Role::Attribute || role == Role::Size || role == Role::Setting || !is_plain(number)) return true;
  if (role == Role::Alpha) return number.isIntegral(/*includeBool=*/false) && number.toLong() == 1;
  if (role == Role::Scale) return std::trunc(number.toDouble()) == number.toDouble();
  return role == Role::Exponent && std::ranges::count(kSpecialExponents, number.toDouble()) > 0;
}

/// Eager rejects many numbers that overflow the tensor's dtype. Running such a call at once finds out which.
bool Signature::fits_first_operand(const c10::Scalar& number) const {
  if (tensors.empty()) return true;
  const c10::ScalarType dtype = tensors[0]->dtype().toScalarType();
  if (role_ == Role::Exponent && c10::isIntegralType(dtype, /*includeBool=*/true) && number.toDouble() < 0)
    return false;
  switch (dtype) {
    case c10::kFloat:
    case c10::kComplexFloat:
      return fits<float>(number);
    case c10::kHalf:
    case c10::kComplexHalf:
      return fits<c10::Half>(number);
    case c10::kBFloat16:
      return fits<c10::BFloat16>(number);
    case c10::kDouble:
    case c10::kComplexDouble:
    case c10::kBool:
      return true;
    case c10::kLong:
      return fits<int64_t>(number);
    case c10::kInt:
      return fits<int32_t>(number);
    case c10::kShort:
      return fits<int16_t>(number);
    case c10::kByte:
      return fits<uint8_t>(number);
    default:
      return fits<int8_t>(number);
  }
}

bool Signature::wraps_to_zero(const c10::Scalar& number) const {
  if (role_ != Role::Divisor || number.isFloatingPoint()) return false;
  const size_t bits = tensors.empty() ? 8 : 8 * std::min<size_t>(tensors[0]->itemsize(), 8);
  return static_cast<uint64_t>(number.toLong()) << (64 - bits) == 0;
}

void Signature::add_scalar(const c10::Scalar& number) {
  scalars.push_back(bits_of(number));
  if (wraps_to_zero(number)) why_at_once = "it divides by an integer zero";
  if (!op.declared.is_fusible) return;  // a builtin makes its own checks
  words.push_back(range_of(number.toDouble()));
  ranges = ranges << 8 | static_cast<uint8_t>(words.back());
}

void Signature::encode(const c10::Scalar& number) {
  if (number.isComplex()) {
    const c10::complex<double> value = number.toComplexDouble();
    words.append({kPinned, static_cast<int64_t>(c10::kComplexDouble), std::bit_cast<int64_t>(value.real()),
                  std::bit_cast<int64_t>(value.imag())});
  } else if (!is_plain(number)) {
    why_at_once = "it takes a number that is symbolic or past int64";
  } else if (is_pinned(role_, number)) {
    words.append({kPinned, static_cast<int64_t>(number.type()), bits_of(number)});
  } else {
    words.append({kNumber, static_cast<int64_t>(number.type())});
    add_scalar(number);
    if (!fits_first_operand(number)) why_at_once = "it takes a number that its tensor's dtype may refuse";
  }
}

/// A host tensor with no dimensions is a number; the 2 in `x + 2` arrives as one.
void Signature::encode_foreign(const at::Tensor& tensor) {
  if (!tensor.defined()) return words.push_back(kNone);
  const c10::ScalarType dtype = tensor.scalar_type();
  if (!tensor.is_cpu() || tensor.dim() != 0 || tensor.layout() != c10::kStrided || tensor.is_neg() ||
      tensor._is_zerotensor() || !(c10::isFloatingType(dtype) || dtype == c10::kBool || dtype <= c10::kLong)) {
    why_at_once = tensor._is_zerotensor() ? "it takes autograd's stand-in for zeros" : kTakesForeignTensor;
    return;
  }
  words.append({kHostTensor, static_cast<int64_t>(dtype), tensor.unsafeGetTensorImpl()->is_wrapped_number() ? 1 : 0});
  add_scalar(number_in(tensor));
}

void Signature::encode_element(const at::Tensor& tensor) {
  if (tensor.defined() && !tensor.is_privateuseone()) why_at_once = kTakesForeignTensor;
  encode(tensor);
}

void Signature::encode(const at::ITensorListRef& list) {
  words.push_back(static_cast<int64_t>(list.size()));
  for (const at::Tensor& tensor : list) encode_element(tensor);
}

void Signature::encode(const c10::IValue& value) {
  if (value.isTensor()) return encode(value.toTensor());
  if (value.isNone()) return words.push_back(kNone);
  if (value.isScalar()) return encode(value.toScalar());
  words.push_back(kOther);
  if (value.isString()) return encode(value.toStringView());
  if (value.isDevice()) return encode(value.toDevice());
  if (value.isGenerator()) {
    generator = static_cast<c10::GeneratorImpl*>(const_cast<void*>(value.internalToPointer()));
    return;
  }
  if (!value.isList()) {
    why_at_once = "it takes an argument of a type that cannot be recorded";
    return;
  }
  role_ = Role::Attribute;
  words.push_back(std::ssize(value.toListRef()));
  for (const c10::IValue& element : value.toListRef()) {
    if (element.isTensor()) {
      encode_element(element.toTensor());
    } else {
      encode(element);
    }
  }
}

}  // namespace braid
