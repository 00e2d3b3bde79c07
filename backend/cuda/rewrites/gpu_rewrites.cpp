#include "backend/cuda/rewrites/gpu_rewrites.h"

#include "backend/cuda/products/library_product.h"
#include "backend/cuda/products/pad_products.h"
#include "backend/cuda/rewrites/wide_dropout.h"
#include "backend/execute/frame.h"
#include "backend/execute/typed_call.h"
#include "ops/generated_nodes.h"

namespace braid {
namespace {

/// The two ops as ATen calls, for the runs that the library leaves.
class AtensProductWithRelu final : public Routine {
 public:
  explicit AtensProductWithRelu(std::shared_ptr<const Builtin> product) : product_(std::move(product)) {}

  std::string name() const override { return product_->name(); }
  std::optional<int64_t> work_to_repeat(const CallStep& call) const override { return product_->work_to_repeat(call); }

  void run(Frame& frame) const override {
    product_->run(frame);
    frame.result(0).relu_();
  }

  /// The ReLU needs whole sums.
  std::vector<CallAxis> axes(const CallStep& call) const override {
    std::vector<CallAxis> axes = product_->axes(call);
    std::erase_if(axes, [](const CallAxis& axis) { return axis.summation.has_value(); });
    return axes;
  }

 private:
  std::shared_ptr<const Builtin> product_;
};

/// A GELU stays a kernel: the library's epilogue approximates it, and skips the rounding between the two ops.
Pattern product_with_relu(ProductLibrary& products, const Settings& settings) {
  const auto library = std::make_shared<const LibraryProduct>(products, LibraryProduct::Epilogue::Relu, settings);
  const auto make_routine = [library](c10::ArrayRef<Operation> matched) -> std::shared_ptr<const Routine> {
    const auto builtin = std::make_shared<const Builtin>(nodes::Addmm::functional(), matched[0].arguments);
    const std::optional<calls::Product> product = calls::Product::of(builtin->named(matched[0]));
    if (!product || !library->accepts(*product)) return nullptr;
    return std::make_shared<TypedCall<calls::Product>>(ImplementationList<calls::Product>{library}, builtin,
                                                       std::make_shared<AtensProductWithRelu>(builtin));
  };
  return {{"addmm", "relu"}, make_routine};
}

}  // namespace

Implementations gpu_implementations(ProductLibrary& products, const Settings& settings) {
  Implementations implementations;
  implementations.add(std::make_shared<LibraryProduct>(products, LibraryProduct::Epilogue::None, settings));
  return implementations;
}

Rewrites gpu_rewrites(ProductLibrary& products, const Settings& settings) {
  return {.patterns = {product_with_relu(products, settings)},
          .passes = {{"pad products", pad_products}, {"draw wide masks apart", draw_wide_masks_apart}}};
}

}  // namespace braid
