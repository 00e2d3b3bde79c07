#include "backend/cuda/products/matrix_product.h"

#include <ATen/ops/empty.h>
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <filesystem>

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

#if BRAID_WITH_CUDA
std::filesystem::path folder_of_library_with(const char* symbol) {
  Dl_info found{};
  TORCH_CHECK(dladdr(dlsym(RTLD_DEFAULT, symbol), &found) != 0, "no library has ", symbol);
  return std::filesystem::canonical(found.dli_fname).parent_path();
}

TEST(CublasLt, ComesFromTheSameReleaseAsTorchsCublas) {
  EXPECT_EQ(folder_of_library_with("cublasLtCreate"), folder_of_library_with("cublasCreate_v2"));
}
#endif

}  // namespace
}  // namespace braid
