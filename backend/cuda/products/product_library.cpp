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

}  // namespace

Rewrites product_rewrites(ProductLibrary& library, const Settings& settings) {
  const auto as_one_call = [&library](LibraryProduct::Epilogue epilogue) {
    return [&library, epilogue](c10::ArrayRef<Operation> matched) {
      return is_plain_product(matched[0]) ? std::make_shared<LibraryProduct>(library, epilogue) : nullptr;
    };
  };
  using enum LibraryProduct::Epilogue;
  // A GELU stays a kernel: the library's epilogue approximates it, and skips the rounding between the two ops.
  return {.patterns = {{{"addmm", "relu"}, as_one_call(Relu)},
                       {{"addmm"}, as_one_call(None)},
                       {{"mm"}, as_one_call(None)},
                       {{"bmm"}, as_one_call(None)}},
          .passes = {{"pad products", [settings](Procedure& procedure) { pad_products(procedure, settings); }}}};
}

}  // namespace braid
