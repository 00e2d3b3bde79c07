#include "backend/calls/product.h"

namespace braid::calls {

std::optional<Product> Product::of(const NamedArguments& arguments) {
  if (arguments.kind() != Computes::Product) return std::nullopt;
  const View *left = arguments.view("left"), *right = arguments.view("right"), *result = arguments.destination();
  if (left == nullptr || right == nullptr || result == nullptr) return std::nullopt;
  const View* bias = result == arguments.updated() ? result : arguments.view("bias");
  const bool has_number_for_bias = bias == nullptr && arguments.input("bias") != nullptr;
  return Product{*left, *right, bias, *result,
                 !has_number_for_bias && arguments.is_one("alpha") && arguments.is_one("beta")};
}

}  // namespace braid::calls
