#include "backend/cuda/products/library_product.h"

#include <ATen/ops/full_like.h>
#include <ATen/record_function.h>

#include <bit>
#include <map>

#include "backend/execute/frame.h"
#include "backend/target/profiler_range.h"
#include "lowering/stats.h"

namespace braid {
namespace {

/// `out = left @ right + bias`. The bias may be undefined.
struct ProductTensors {
  at::Tensor left, right, bias, out;
};

/// A key that is equal for GEMMs whose sizes are within the same powers of two, and equally aligned.
MatrixProduct kind_of(MatrixProduct product) {
  for (MatrixProduct::Matrix* matrix : {&product.a, &product.b, &product.d}) {
    for (int64_t* size : {&matrix->rows, &matrix->columns, &matrix->leading_dimension})
      *size = 2 * static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(*size))) + (*size % 8 == 0 ? 1 : 0);
  }
  return product;
}

/// cuBLASLt does not promise that its ReLU keeps NaN, and picks other kernels for other dtypes, sizes and layouts. So
/// each kind of GEMM is tested once, in a section's first run, which is never captured. The test waits for the GPU.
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

/// The library's choice of an algorithm also depends on the settings and the alignment of each run.
class PreparedLibraryProduct final : public PreparedCall {
 public:
  PreparedLibraryProduct(ProductLibrary& library, const calls::Product& call, bool wants_relu)
      : library_(library), call_(call), wants_relu_(wants_relu) {}

  bool run(Frame& frame) override {
    const bool adds = call_.adds_to_result();
    const ProductTensors tensors{frame.tensor(call_.left), frame.tensor(call_.right),
                                 call_.bias != nullptr && !adds ? frame.tensor(*call_.bias) : at::Tensor(),
                                 frame.tensor(call_.result)};
    const auto& [left, right, bias, out] = tensors;
    std::optional<MatrixProduct> product = describe_product(left, right, bias, out, frame.trace().settings, adds);
    if (!product) return false;
    RECORD_FUNCTION("braid::cublasLt", c10::ArrayRef<const c10::IValue>());
    const ProfilerRange range("braid::cublasLt");
    product->applies_relu = wants_relu_ && relu_keeps_nan(library_, *product, tensors);
    if (!library_.multiply(*product, addresses_of(left, right, bias, out))) return false;
    if (wants_relu_ && !product->applies_relu) out.relu_();
    ++stats().cublaslt_calls;
    return true;
  }

 private:
  ProductLibrary& library_;
  const calls::Product call_;
  bool wants_relu_;
};

}  // namespace

LibraryProduct::LibraryProduct(ProductLibrary& library, Epilogue epilogue, const Settings& settings)
    : Implementation(epilogue == Epilogue::Relu ? "cuBLASLt, with a ReLU as its epilogue" : "cuBLASLt"),
      library_(library),
      epilogue_(epilogue),
      allows_tf32_(settings.multiplies_in_tf32()) {}

/// The library takes no bias for a batched GEMM, but can add to the existing result.
bool LibraryProduct::accepts(const calls::Product& call) const {
  const bool has_batched_bias = call.is_batched() && call.bias != nullptr && !call.adds_to_result();
  return call.is_plain_sum && !has_batched_bias && c10::isFloatingType(call.result.dtype);
}

std::unique_ptr<PreparedCall> LibraryProduct::prepare(const calls::Product& call, c10::IntArrayRef /*values*/) const {
  return std::make_unique<PreparedLibraryProduct>(library_, call, epilogue_ == Epilogue::Relu);
}

bool LibraryProduct::uses_tensor_cores(c10::ScalarType dtype) const {
  return dtype == c10::kFloat ? allows_tf32_ : dtype == c10::kHalf || dtype == c10::kBFloat16;
}

}  // namespace braid
