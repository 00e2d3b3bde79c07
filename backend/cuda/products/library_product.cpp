#include "backend/cuda/products/library_product.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/mm.h>
#include <ATen/record_function.h>

#include <bit>
#include <map>

#include "backend/execute/frame.h"
#include "backend/execute/product_axes.h"
#include "backend/execute/summations.h"
#include "backend/target/profiler_range.h"
#include "lowering/stats.h"

namespace braid {
namespace {

/// `out = left @ right + bias`. The bias may be undefined.
struct ProductTensors {
  at::Tensor left, right, bias, out;
};

/// Products whose sizes are near, and alike in alignment, have one kind.
MatrixProduct kind_of(MatrixProduct product) {
  for (MatrixProduct::Matrix* matrix : {&product.a, &product.b, &product.d}) {
    for (int64_t* size : {&matrix->rows, &matrix->columns, &matrix->leading_dimension})
      *size = 2 * static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(*size))) + (*size % 8 == 0 ? 1 : 0);
  }
  return product;
}

/// cuBLASLt does not promise it, and picks other kernels for other dtypes, sizes and layouts. So each kind of product
/// is tried once, in a section's first run, which is never captured. The trial waits for the GPU.
bool relu_keeps_nan(ProductLibrary& library, MatrixProduct product, const ProductTensors& tensors) {
  static auto& known = *new std::map<MatrixProduct, bool>;
  const auto [entry, is_new] = known.try_emplace(kind_of(product), false);
  if (is_new) {
    const at::Tensor nans = at::full_like(tensors.bias, std::numeric_limits<double>::quiet_NaN());
    product.applies_relu = true;
    entry->second = library.multiply(product, addresses_of(tensors.left, tensors.right, nans, tensors.out)) &&
                    tensors.out.isnan().all().item<bool>();
  }
  return entry->second;
}

void multiply_with_aten(ProductTensors& tensors) {
  auto& [left, right, bias, out] = tensors;
  if (bias.defined()) {
    at::addmm_out(out, bias, left, right);
  } else if (out.dim() == 3) {
    at::bmm_out(out, left, right);
  } else {
    at::mm_out(out, left, right);
  }
}

bool add_product(ProductLibrary& library, Frame& frame) {
  const at::Tensor total = frame.operand(0), left = frame.operand(1), right = frame.operand(2);
  const std::optional<MatrixProduct> product =
      describe_product(left, right, {}, total, frame.trace().settings, /*adds=*/true);
  const bool has_added = product && library.multiply(*product, addresses_of(left, right, {}, total));
  stats().cublaslt_calls += has_added ? 1 : 0;
  return has_added;
}

}  // namespace

std::vector<CallAxis> LibraryProduct::axes(const CallStep& call) const {
  std::vector<CallAxis> axes = axes_of_product(call, /*is_plain_sum=*/epilogue_ == Epilogue::None);
  try_first_to_add(axes, name(), [&library = library_](Frame& frame) { return add_product(library, frame); });
  return axes;
}

std::optional<int64_t> LibraryProduct::work_to_repeat(const CallStep& call) const { return depth_of_product(call); }

std::string LibraryProduct::name() const {
  return epilogue_ == Epilogue::Relu ? "cuBLASLt, with a ReLU as its epilogue" : "cuBLASLt";
}

void LibraryProduct::run(Frame& frame) const {
  const size_t first_factor = frame.call().operands.size() - 2;
  ProductTensors tensors{frame.operand(first_factor), frame.operand(first_factor + 1),
                         first_factor > 0 ? frame.operand(0) : at::Tensor(), frame.result(0)};
  const auto& [left, right, bias, out] = tensors;
  const bool wants_relu = epilogue_ == Epilogue::Relu;
  if (std::optional<MatrixProduct> product = describe_product(left, right, bias, out, frame.trace().settings)) {
    RECORD_FUNCTION("braid::cublasLt", c10::ArrayRef<const c10::IValue>());
    const ProfilerRange range("braid::cublasLt");
    product->applies_relu = wants_relu && relu_keeps_nan(library_, *product, tensors);
    if (library_.multiply(*product, addresses_of(left, right, bias, out))) {
      if (wants_relu && !product->applies_relu) out.relu_();
      ++stats().cublaslt_calls;
      return;
    }
  }
  frame.leave_to_aten();
  multiply_with_aten(tensors);
  if (wants_relu) out.relu_();
}

}  // namespace braid
