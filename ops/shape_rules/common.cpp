#include "ops/shape_rules/common.h"

#include <ATen/Dispatch.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>

namespace braid::shape {

at::Tensor meta_tensor(const Layout& layout) {
  at::Tensor tensor = at::detail::empty_strided_meta(layout.sizes, layout.strides, layout.dtype);
  tensor._set_conj(layout.is_conj);
  tensor._set_neg(layout.is_neg);
  return tensor;
}

const c10::IValue& named(const c10::FunctionSchema& schema, Arguments arguments, const char* name) {
  static const c10::IValue& none = *new c10::IValue;
  const std::optional<int> index = schema.argumentIndexWithName(name);
  return index ? arguments[*index] : none;
}

bool is_given(const c10::IValue& tensor) { return !tensor.isNone() && tensor.toTensor().defined(); }

void check_sizes(const c10::IValue& tensor, c10::IntArrayRef sizes) {
  TORCH_CHECK(!is_given(tensor) || tensor.toTensor().sizes() == sizes);
}

void check_fits(const c10::Scalar& number, c10::ScalarType dtype) {
  AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND2(c10::kHalf, c10::kBFloat16, dtype, "check_fits",
                                         [&] { static_cast<void>(number.to<scalar_t>()); });
}

Layout dense(c10::IntArrayRef sizes, c10::MemoryFormat format) {
  return Layout::of(at::detail::empty_meta(sizes, c10::kFloat, format));
}

Layout like(const at::Tensor& tensor) {
  Layout result{tensor.scalar_type(), c10::DimVector(tensor.sizes()), c10::DimVector(tensor.strides())};
  if (!tensor.is_non_overlapping_and_dense())
    result.strides = c10::DimVector(c10::IntArrayRef(at::infer_dense_strides(tensor.sizes(), tensor.strides())));
  return result;
}

Layout in_suggested_format(const at::Tensor& tensor) { return dense(tensor.sizes(), tensor.suggest_memory_format()); }

}  // namespace braid::shape
