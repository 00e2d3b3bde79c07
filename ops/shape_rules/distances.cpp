// Distances between all pairs of two sets of points, or of batches of them.

#include <ATen/ExpandUtils.h>

#include "ops/shape_rules/common.h"

namespace braid::shape {
namespace {

/// The sizes of the distances.
std::vector<int64_t> pairs_of(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& first = named(schema, arguments, "x1").toTensor();
  const at::Tensor& second = named(schema, arguments, "x2").toTensor();
  TORCH_CHECK(first.dim() >= 2 && second.dim() >= 2 && first.size(-1) == second.size(-1) &&
              named(schema, arguments, "p").toDouble() >= 0);
  std::vector<int64_t> sizes =
      at::infer_size(first.sizes().slice(0, first.dim() - 2), second.sizes().slice(0, second.dim() - 2));
  sizes.insert(sizes.end(), {first.size(-2), second.size(-2)});
  return sizes;
}

}  // namespace

Prediction cdist(const c10::FunctionSchema& schema, Arguments arguments) {
  return {{dense(pairs_of(schema, arguments))}};
}

Prediction cdist_backward(const c10::FunctionSchema& schema, Arguments arguments) {
  std::vector<int64_t> sizes = pairs_of(schema, arguments);
  check_sizes(named(schema, arguments, "grad"), sizes);
  check_sizes(named(schema, arguments, "cdist"), sizes);
  TORCH_CHECK(arguments[0].toTensor().numel() > 0);
  sizes.back() = named(schema, arguments, "x1").toTensor().size(-1);
  return {{dense(sizes)}};
}

}  // namespace braid::shape
