#include "backend/cuda/products/product_library.h"

#include "backend/cuda/products/library_product.h"
#include "backend/cuda/products/pad_products.h"

namespace braid {
namespace {

/// Whether the library could ever take the op. An addmm's two factors are integer constants only if they are 1.
bool is_plain_product(const Operation& product) {
  const auto is_tensor_or_one = [](const Input& input) {
    const auto* constant = std::get_if<c10::IValue>(&input);
    return std::holds_alternative<TensorRef>(input) || (constant != nullptr && constant->isInt());
  };
  return c10::isFloatingType(product.results[0].dtype) && std::ranges::all_of(product.arguments, is_tensor_or_one);
}

bool uses_tensor_cores(c10::ScalarType dtype, const Settings& settings) {
  if (dtype == c10::kFloat) return settings.matmul_and_convolution[0] == at::Float32Precision::TF32;
  return dtype == c10::kHalf || dtype == c10::kBFloat16;
}

}  // namespace

Rewrites product_rewrites(ProductLibrary& library, const Settings& settings) {
  const auto as_one_call = [&](LibraryProduct::Epilogue epilogue) {
    return [&library, epilogue, settings](c10::ArrayRef<Operation> matched) -> std::shared_ptr<const Routine> {
      if (!is_plain_product(matched[0])) return nullptr;
      return std::make_shared<LibraryProduct>(library, epilogue,
                                              uses_tensor_cores(matched[0].results[0].dtype, settings));
    };
  };
  using enum LibraryProduct::Epilogue;
  // A GELU stays a kernel: the library's epilogue approximates it, and skips the rounding between the two ops.
  return {.patterns = {{{"addmm", "relu"}, as_one_call(Relu)},
                       {{"addmm"}, as_one_call(None)},
                       {{"mm"}, as_one_call(None)},
                       {{"bmm"}, as_one_call(None)}},
          .passes = {{"pad products", pad_products}}};
}

}  // namespace braid
