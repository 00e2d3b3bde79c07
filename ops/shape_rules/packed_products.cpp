// Products with a weight that ATen has packed.

#include "ops/shape_rules/common.h"

namespace braid::shape {

Prediction int4_product(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& left = named(schema, arguments, "self").toTensor();
  const at::Tensor& codes = named(schema, arguments, "mat2").toTensor();
  const at::Tensor& scales = named(schema, arguments, "qScaleAndZeros").toTensor();
  const int64_t group = named(schema, arguments, "qGroupSize").toInt();
  TORCH_CHECK(left.dim() == 2 && codes.dim() == 2 && left.is_contiguous() && codes.is_contiguous() &&
              scales.is_contiguous());
  // ATen's kernel takes columns in sixteens.
  constexpr int64_t kColumnStep = 16;
  const int64_t depth = left.size(1), columns = codes.size(0);
  TORCH_CHECK(group > 0 && depth % group == 0 && depth == 2 * codes.size(1) && columns % kColumnStep == 0);
  check_sizes(scales, {depth / group, columns, 2});
  return {{dense({left.size(0), columns})}};
}

}  // namespace braid::shape
