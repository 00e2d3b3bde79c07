// Fourier transforms. ATen lays each result out as a batch of contiguous signals.

#include "ops/shape_rules/fourier.h"

#include <numeric>

#include "ops/shape_rules/common.h"

namespace braid::shape {
namespace {

/// cuFFT takes more dimensions in several passes, each with a layout of its own.
constexpr size_t kMostTransformedDims = 3;

c10::DimVector transformed_dims(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  c10::DimVector dims = named(schema, arguments, "dim").toDimVector();
  // Kernels for halves take only some sizes.
  TORCH_CHECK(self.numel() > 0 && c10::toRealValueType(self.scalar_type()) != c10::kHalf);
  TORCH_CHECK(!dims.empty() && dims.size() <= kMostTransformedDims);
  for (const int64_t dim : dims) TORCH_CHECK(dim >= 0 && dim < self.dim() && std::ranges::count(dims, dim) == 1);
  return dims;
}

}  // namespace

Layout transformed(c10::IntArrayRef strides, c10::IntArrayRef sizes, c10::IntArrayRef dims, bool has_real_side) {
  c10::DimVector order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  // This partition is not stable, which shows where a dimension of size 1 has another's stride.
  auto* const signal =
      std::partition(order.begin(), order.end(), [&](int64_t dim) { return std::ranges::count(dims, dim) == 0; });
  const auto is_outer = [&](int64_t a, int64_t b) { return strides[a] > strides[b]; };
  std::stable_sort(order.begin(), signal, is_outer);
  std::ranges::copy(dims, signal);
  std::stable_sort(signal, order.end() - (has_real_side ? 1 : 0), is_outer);

  Layout layout = dense(sizes);
  int64_t stride = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); stride *= sizes[*dim++]) layout.strides[*dim] = stride;
  return layout;
}

Prediction complex_transform(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  return {{transformed(self.strides(), self.sizes(), transformed_dims(schema, arguments), /*has_real_side=*/false)}};
}

Prediction transform_from_real(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  const c10::DimVector dims = transformed_dims(schema, arguments);
  c10::DimVector sizes(self.sizes());
  if (named(schema, arguments, "onesided").toBool()) sizes[dims.back()] = sizes[dims.back()] / 2 + 1;
  return {{transformed(self.strides(), sizes, dims, /*has_real_side=*/true)}};
}

Prediction transform_to_real(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  const c10::DimVector dims = transformed_dims(schema, arguments);
  const int64_t length = named(schema, arguments, "last_dim_size").toInt();
  TORCH_CHECK(length > 0 && self.size(dims.back()) == length / 2 + 1);
  c10::DimVector sizes(self.sizes());
  sizes[dims.back()] = length;
  // On a GPU it works on a contiguous copy. On the CPU it takes the other dimensions first, in a pass of their own.
  if (arguments.backing.is_cuda())
    return {{transformed(dense(self.sizes()).strides, sizes, dims, /*has_real_side=*/true)}};
  const c10::IntArrayRef others = c10::IntArrayRef(dims).slice(0, dims.size() - 1);
  const Layout input =
      others.empty() ? Layout::of(self) : transformed(self.strides(), self.sizes(), others, /*has_real_side=*/false);
  return {{transformed(input.strides, sizes, dims.back(), /*has_real_side=*/true)}};
}

}  // namespace braid::shape
