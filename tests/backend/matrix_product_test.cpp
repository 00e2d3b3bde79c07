#include "backend/gpu/matrix_product.h"

#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

namespace braid {
namespace {

at::Tensor matrix_of(int64_t rows, int64_t columns, c10::ScalarType dtype = c10::kBFloat16) {
  return at::empty({rows, columns}, at::device(c10::kMeta).dtype(dtype));
}

std::optional<ProductSizes> padding_of(const at::Tensor& left, const at::Tensor& right) {
  const at::Tensor out = matrix_of(left.size(0), right.size(1), left.scalar_type());
  return padding_that_pays(describe_product(left, right, {}, out, Settings::current()).value());
}

TEST(ProductPadding, AlignsAnOddVocabularyForwardAndBackward) {
  const at::Tensor hidden = matrix_of(4095, 768);
  const at::Tensor weight = matrix_of(50257, 768);
  const at::Tensor gradient = matrix_of(4095, 50257);
  EXPECT_EQ(padding_of(hidden, weight.t()), (ProductSizes{4095, 768, 50264}));
  EXPECT_EQ(padding_of(gradient, weight), (ProductSizes{4095, 50264, 768}));
  EXPECT_EQ(padding_of(gradient.t(), hidden), (ProductSizes{50264, 4095, 768}));
}

TEST(ProductPadding, LeavesWhatItWouldNotSpeedUp) {
  EXPECT_FALSE(padding_of(matrix_of(4095, 768), matrix_of(768, 50264)));
  EXPECT_FALSE(padding_of(matrix_of(8, 768), matrix_of(768, 50257)));
  EXPECT_FALSE(padding_of(matrix_of(4096, 64), matrix_of(64, 50257)));
  EXPECT_FALSE(padding_of(matrix_of(4096, 768, c10::kFloat), matrix_of(768, 50257, c10::kFloat)));
}

}  // namespace
}  // namespace braid
