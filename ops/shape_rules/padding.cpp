// The pad that has no meta function.

#include "ops/shape_rules/common.h"

namespace braid::shape {
namespace {

constexpr int64_t kPaddedDims = 2;

c10::DimVector reflected_sizes(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& self = named(schema, arguments, "self").toTensor();
  const c10::DimVector padding = named(schema, arguments, "padding").toDimVector();
  const int64_t unpadded_dims = self.dim() - kPaddedDims;
  TORCH_CHECK((unpadded_dims == 1 || unpadded_dims == 2) && self.numel() > 0 && padding.size() == 2 * kPaddedDims);
  c10::DimVector sizes(self.sizes());
  for (int64_t k = 0; k < kPaddedDims; ++k) {
    int64_t& size = sizes[self.dim() - 1 - k];
    const auto [least, most] = std::minmax(padding[2 * k], padding[2 * k + 1]);
    TORCH_CHECK(least >= 0 && most < size);
    size += least + most;
  }
  return sizes;
}

/// Only the CPU's kernels keep the channels last.
Layout layout_of_result(c10::IntArrayRef sizes, const c10::FunctionSchema& schema, Arguments arguments) {
  if (arguments.backing.is_cuda()) return dense(sizes);
  return dense(sizes, named(schema, arguments, "self").toTensor().suggest_memory_format());
}

}  // namespace

Prediction reflection_pad2d(const c10::FunctionSchema& schema, Arguments arguments) {
  return {{layout_of_result(reflected_sizes(schema, arguments), schema, arguments)}};
}

Prediction reflection_pad2d_backward(const c10::FunctionSchema& schema, Arguments arguments) {
  check_sizes(named(schema, arguments, "grad_output"), reflected_sizes(schema, arguments));
  return {{layout_of_result(named(schema, arguments, "self").toTensor().sizes(), schema, arguments)}};
}

}  // namespace braid::shape
