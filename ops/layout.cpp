#include "ops/layout.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/Contiguity.h>

#include <algorithm>
#include <numeric>

namespace braid {

Layout Layout::of(const at::TensorBase& tensor) {
  if (!tensor.defined()) return {};
  return {tensor.scalar_type(), c10::DimVector(tensor.sizes()), c10::DimVector(tensor.strides()), tensor.is_conj(),
          tensor.is_neg()};
}

int64_t Layout::numel() const { return c10::multiply_integers(sizes); }

int64_t Layout::storage_bytes() const {
  return static_cast<int64_t>(at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(dtype)));
}

bool Layout::fills(int64_t bytes) const {
  return numel() * static_cast<int64_t>(c10::elementSize(dtype)) == bytes &&
         c10::_compute_non_overlapping_and_dense<int64_t>(sizes, strides);
}

c10::DimVector Layout::stride_order() const {
  c10::DimVector order(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t d) { return std::pair(strides[d], sizes[d] > 1); });
  return order;
}

void Layout::append_structure(std::vector<int64_t>& words) const {
  words.insert(words.end(), {static_cast<int64_t>(dtype), is_conj ? 1 : 0, is_neg ? 1 : 0, std::ssize(sizes)});
  for (const int64_t size : sizes) words.push_back(std::min<int64_t>(size, 2));
  for (const int64_t d : stride_order()) {
    if (sizes[d] != 1) words.push_back(3 * d + std::min<int64_t>(strides[d], 2));
  }
}

void Layout::append_dims(std::vector<int64_t>& dims) const {
  dims.insert(dims.end(), sizes.begin(), sizes.end());
  for (size_t d = 0; d < sizes.size(); ++d) dims.push_back(sizes[d] == 1 ? 0 : strides[d]);
}

}  // namespace braid
