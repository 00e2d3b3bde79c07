#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/util/DimVector.h>

#include <vector>

namespace braid {

/// A tensor's metadata, less its storage and offset. docs/internals/architecture.md says how it differs from a View.
struct Layout {
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  c10::DimVector sizes, strides;
  bool is_conj = false, is_neg = false;

  /// An undefined tensor has an undefined dtype.
  static Layout of(const at::TensorBase& tensor);
  bool defined() const { return dtype != c10::ScalarType::Undefined; }
  int64_t numel() const;
  /// The size of the storage that a fresh tensor gets.
  int64_t storage_bytes() const;
  /// Whether it has each byte of such a storage just once.
  bool fills(int64_t bytes) const;
  /// The dimensions from the smallest stride to the largest.
  c10::DimVector stride_order() const;

  /// What graphs are keyed on: the dtype, the rank, which sizes and strides are 0 or 1, and the strides' order.
  void append_structure(std::vector<int64_t>& words) const;
  /// What is bound at each run: the sizes, then the strides, with 0 for that of a dimension of size 1.
  void append_dims(std::vector<int64_t>& dims) const;

  bool operator==(const Layout&) const = default;
};

}  // namespace braid
