// Look-ups and scatters that have no meta function.

#include <ATen/ExpandUtils.h>
#include <ATen/ops/index_meta_dispatch.h>

#include "ops/shape_rules/common.h"

namespace braid::shape {

Prediction embedding(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  c10::DimVector sizes(arguments[1].toTensor().sizes());
  sizes.push_back(arguments[0].toTensor().size(1));
  return {{dense(sizes)}};
}

Prediction embedding_backward(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& gradient = named(schema, arguments, "grad_output").toTensor();
  const int64_t width = gradient.size(-1);
  check_sizes(named(schema, arguments, "indices"), gradient.sizes().slice(0, gradient.dim() - 1));
  return {{dense({named(schema, arguments, "num_weights").toInt(), width})}};
}

Prediction index_select(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  TORCH_CHECK(self.dim() > 0);
  c10::DimVector sizes(self.sizes());
  sizes[c10::maybe_wrap_dim(arguments[1].toInt(), self.dim())] = arguments[2].toTensor().numel();
  return {{dense(sizes)}};
}

Prediction index_put(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  // How many places a mask selects depends on its values.
  for (const c10::IValue& index : arguments[1].toListRef())
    TORCH_CHECK(!index.isTensor() || !index.toTensor().defined() || index.toTensor().itemsize() > 1);
  const at::Tensor places = at::meta::index(self, arguments[1].toOptionalTensorList());
  TORCH_CHECK(at::is_expandable_to(arguments[2].toTensor().sizes(), places.sizes()));
  return {{like(self)}};
}

}  // namespace braid::shape
