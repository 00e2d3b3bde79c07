#pragma once

#include "backend/cuda/products/product_library.h"
#include "lowering/routine.h"

namespace braid {

/// A matrix product, or a batch of them, as one call of the GPU's library. Its operands are the two factors, after a
/// bias if it has three. ATen takes the runs whose layouts or settings the library cannot honour.
class LibraryProduct final : public Routine {
 public:
  enum class Epilogue : uint8_t { None, Relu };

  LibraryProduct(ProductLibrary& library, Epilogue epilogue) : library_(library), epilogue_(epilogue) {}

  std::string name() const override;
  void run(Frame& frame) const override;

 private:
  ProductLibrary& library_;
  Epilogue epilogue_;
};

}  // namespace braid
