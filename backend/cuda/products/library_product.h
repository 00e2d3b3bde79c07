#pragma once

#include "backend/cuda/products/product_library.h"
#include "lowering/routine.h"

namespace braid {

/// A matrix product, or a batch of them, as one call of the GPU's library. Its operands are the two factors, after a
/// bias if it has three. ATen takes the runs whose layouts or settings the library cannot honour.
class LibraryProduct final : public Routine {
 public:
  enum class Epilogue : uint8_t { None, Relu };

  LibraryProduct(ProductLibrary& library, Epilogue epilogue, bool uses_tensor_cores)
      : library_(library), epilogue_(epilogue), uses_tensor_cores_(uses_tensor_cores) {}

  /// Under the settings for which it was planned.
  bool uses_tensor_cores() const { return uses_tensor_cores_; }
  std::string name() const override;
  void run(Frame& frame) const override;
  std::vector<CallAxis> axes(const CallStep& call) const override;
  std::optional<int64_t> work_to_repeat(const CallStep& call) const override;

 private:
  ProductLibrary& library_;
  Epilogue epilogue_;
  bool uses_tensor_cores_;
};

}  // namespace braid
