#include <dlfcn.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "backend/cuda/products/pad_products.h"

namespace braid {
namespace {

View matrix_of(int64_t rows, int64_t columns) { return {0, c10::kBFloat16, {rows, columns}, {columns, 1}, 0}; }

View transposed(View matrix) {
  std::swap(matrix.sizes[0], matrix.sizes[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
  return matrix;
}

using PaddedSizes = std::array<int64_t, 3>;

std::optional<PaddedSizes> padding_of(const View& left, const View& right) {
  const std::optional<ProductSizes> sizes = padding_that_pays(left, right, cuda_costs());
  if (!sizes) return std::nullopt;
  return PaddedSizes{sizes->rows.hint(), sizes->depth.hint(), sizes->columns.hint()};
}

TEST(ProductPadding, AlignsAnOddVocabularyForwardAndBackward) {
  const View hidden = matrix_of(4095, 768);
  const View weight = matrix_of(50257, 768);
  const View gradient = matrix_of(4095, 50257);
  EXPECT_EQ(padding_of(hidden, transposed(weight)), (PaddedSizes{4095, 768, 50264}));
  EXPECT_EQ(padding_of(gradient, weight), (PaddedSizes{4095, 50264, 768}));
  EXPECT_EQ(padding_of(transposed(gradient), hidden), (PaddedSizes{50264, 4095, 768}));
}

TEST(ProductPadding, LeavesWhatItWouldNotSpeedUp) {
  EXPECT_FALSE(padding_of(matrix_of(4095, 768), matrix_of(768, 50264)));
  EXPECT_FALSE(padding_of(matrix_of(8, 768), matrix_of(768, 50257)));
  EXPECT_FALSE(padding_of(matrix_of(4096, 64), matrix_of(64, 50257)));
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
