#pragma once

#include "backend/cuda/products/product_library.h"
#include "backend/execute/implementation.h"

namespace braid {

/// A GEMM, or a batch of them, as one call of the ProductLibrary. A run falls back to ATen if the library does not
/// support its layouts or settings.
class LibraryProduct final : public Implementation<calls::Product> {
 public:
  enum class Epilogue : uint8_t { None, Relu };

  LibraryProduct(ProductLibrary& library, Epilogue epilogue, const Settings& settings);

  bool accepts(const calls::Product& call) const override;
  std::unique_ptr<PreparedCall> prepare(const calls::Product& call, c10::IntArrayRef values) const override;
  /// Under the settings for which it was planned.
  bool uses_tensor_cores(c10::ScalarType dtype) const;

 private:
  ProductLibrary& library_;
  Epilogue epilogue_;
  bool allows_tf32_;
};

}  // namespace braid
