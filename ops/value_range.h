#pragma once

#include <c10/core/ScalarType.h>

#include <algorithm>
#include <cstdint>
#include <optional>

namespace braid {

/// Bounds on the integers in a tensor, both inclusive. By default there are no integers.
struct ValueRange {
  /// Wide enough for the sum or the product of any two values of int64.
  using Bound = __int128;

  /// All that the dtype holds. For any but a plain integer or bool, that is all of int64.
  static ValueRange of(c10::ScalarType dtype) {
    if (dtype == c10::kBool) return {0, 1};
    if (dtype == c10::kByte) return {0, UINT8_MAX};
    const size_t bits = 8 * (is_followed(dtype) ? c10::elementSize(dtype) : sizeof(int64_t));
    return {-(Bound{1} << (bits - 1)), (Bound{1} << (bits - 1)) - 1};
  }
  /// Whether ranges say anything of tensors of this dtype.
  static bool is_followed(c10::ScalarType dtype) { return dtype == c10::kBool || dtype <= c10::kLong; }

  bool is_empty() const { return lowest > highest; }
  bool contains(Bound value) const { return lowest <= value && value <= highest; }
  bool contains(const ValueRange& other) const {
    return other.is_empty() || (contains(other.lowest) && contains(other.highest));
  }
  ValueRange joined(const ValueRange& other) const {
    if (is_empty() || other.is_empty()) return is_empty() ? other : *this;
    return {std::min(lowest, other.lowest), std::max(highest, other.highest)};
  }
  /// After a conversion, which wraps what does not fit.
  ValueRange converted_to(c10::ScalarType dtype) const { return of(dtype).contains(*this) ? *this : of(dtype); }

  Bound lowest = 0, highest = -1;
};

/// What a call needs of one operand's values, or else it may raise.
struct Requirement {
  size_t operand;
  ValueRange allowed;
  /// One more value that is allowed, as `ignore_index` is.
  std::optional<int64_t> ignored = std::nullopt;
};

}  // namespace braid
