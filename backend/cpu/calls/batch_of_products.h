#pragma once

#include "backend/cpu/calls/own_call.h"

/// From a call to a `BatchOfProducts`, for the kernels that take one.
namespace braid {

/// Whether it is a plain sum of matrices, all of this dtype.
inline bool is_plain_product_of(const calls::Product& call, c10::ScalarType dtype) {
  const auto has_dtype = [&](const View* view) { return view == nullptr || view->dtype == dtype; };
  const std::initializer_list<const View*> views{&call.left, &call.right, call.bias, &call.result};
  return call.is_plain_sum && call.left.dim() > 1 && call.right.dim() > 1 && std::ranges::all_of(views, has_dtype) &&
         are_plain(views);
}

inline int64_t matrices_in(const calls::Product& call, c10::IntArrayRef values) {
  return call.is_batched() ? call.result.sizes[0].in(values) : 1;
}

/// A dimension that the view lacks, or that has size 1, gets a stride of 0, so that a bias broadcasts.
template <class Element>
Batch<Element> strides_of_batch(const View* view, c10::IntArrayRef values) {
  const auto stride = [&](int64_t dims_after) -> int64_t {
    const int64_t dim = view != nullptr ? view->dim() - 1 - dims_after : -1;
    return dim >= 0 && view->sizes[dim].in(values) > 1 ? view->strides[dim].in(values) : 0;
  };
  return {nullptr, stride(2), stride(1), stride(0)};
}

/// The sizes and the strides, with no data yet.
template <class Number>
BatchOfProducts<Number> products_of(const calls::Product& call, c10::IntArrayRef values) {
  return {call.rows().in(values),
          call.depth().in(values),
          call.columns().in(values),
          strides_of_batch<const Number>(&call.left, values),
          strides_of_batch<const Number>(&call.right, values),
          strides_of_batch<const Number>(call.bias, values),
          strides_of_batch<Number>(&call.result, values)};
}

/// Fills in the addresses of one run.
template <class Number>
BatchOfProducts<Number> located(BatchOfProducts<Number> work, const calls::Product& call, Frame& frame) {
  work.left.data = static_cast<const Number*>(frame.address(call.left));
  work.right.data = static_cast<const Number*>(frame.address(call.right));
  if (call.bias != nullptr) work.bias.data = static_cast<const Number*>(frame.address(*call.bias));
  work.out.data = static_cast<Number*>(frame.address(call.result));
  return work;
}

}  // namespace braid
