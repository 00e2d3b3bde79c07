#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/DimVector.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <array>
#include <optional>

#include "backend/cpu/vector/vector_kernels.h"

namespace braid {

struct FormatRow {
  c10::ScalarType dtype;
  int64_t bytes;
};
/// By Format.
constexpr std::array<FormatRow, kFormats> kFormatRows{
    {{c10::kFloat, sizeof(float)}, {c10::kBFloat16, sizeof(Bfloat16)}}};

/// Nothing for a dtype that the kernels do not take.
inline std::optional<Format> format_of(c10::ScalarType dtype) {
  const auto* row = std::ranges::find(kFormatRows, dtype, &FormatRow::dtype);
  return row != kFormatRows.end() ? std::optional(static_cast<Format>(row - kFormatRows.begin())) : std::nullopt;
}

/// An untyped pointer to a tensor's elements, with their format.
struct Elements {
  Elements() = default;
  Elements(void* start, Format kind) : data(static_cast<char*>(start)), format(kind) {}
  explicit Elements(float* start) : Elements(start, Format::Float32) {}

  size_t row_in_tables() const { return static_cast<size_t>(format); }
  int64_t width() const { return kFormatRows[row_in_tables()].bytes; }
  bool are_floats() const { return format == Format::Float32; }
  Elements operator+(int64_t offset) const { return {data + offset * width(), format}; }
  float* floats() const { return reinterpret_cast<float*>(data); }

  char* data = nullptr;
  Format format = Format::Float32;
};

/// A tensor that owns nothing. One that is absent has no data.
struct Array {
  bool exists() const { return start.data != nullptr; }
  int64_t dim() const { return std::ssize(sizes); }
  int64_t numel() const { return c10::multiply_integers(sizes); }

  Elements start;
  c10::DimVector sizes, strides;
};

}  // namespace braid
