#include "backend/cuda/rewrites/gpu_rewrites.h"

#include "backend/cuda/products/library_product.h"
#include "backend/cuda/products/packed_weights.h"
#include "backend/cuda/products/pad_products.h"
#include "backend/cuda/rewrites/convolutions.h"
#include "backend/execute/frame.h"
#include "backend/execute/growing_caches.h"
#include "backend/execute/typed_call.h"
#include "ops/generated_nodes.h"

namespace braid {
namespace {

/// A GEMM and a ReLU as two ATen calls, for the runs that the library does not take.
class AtensProductWithRelu final : public Routine {
 public:
  explicit AtensProductWithRelu(std::shared_ptr<const Builtin> product) : product_(std::move(product)) {}

  std::string name() const override { return product_->name(); }
  std::optional<int64_t> work_to_repeat(const CallStep& call) const override { return product_->work_to_repeat(call); }

  void run(Frame& frame) const override {
    product_->run(frame);
    frame.result(0).relu_();
  }

  /// The GEMM may not be divided along K, since the ReLU needs complete sums.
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

/// All of ATen's kernels for attention take keys and values with gaps between their heads.
void let_caches_grow(Graph& graph, const CostModel& costs) {
  const auto is_attention = [](const Operation& operation) {
    return described_as<calls::Attention>(operation).has_value();
  };
  const std::set<int> caches = append_in_place(graph, is_attention, costs);
  for (Operation& operation : graph.operations) {
    const auto is_cache = [&](const Operand& operand) { return caches.contains(operand.view.buffer); };
    if (std::ranges::any_of(operation.operands, is_cache) && is_attention(operation))
      operation.builtin = builtin_of(operation)->reading_across_gaps();
  }
}

}  // namespace

Implementations gpu_implementations(ProductLibrary& products, const Settings& settings) {
  Implementations implementations;
  implementations.add(std::make_shared<LibraryProduct>(products, LibraryProduct::Epilogue::None, settings));
  return implementations;
}

Rewrites gpu_rewrites(ProductLibrary& products, const Settings& settings) {
  Rewrites rewrites{.patterns = {product_with_relu(products, settings)},
                    .graph_passes = {let_caches_grow},
                    .passes = {{"sum over packed weights", sum_over_packed_weights}, {"pad products", pad_products}}};
  if (settings.cudnn) {
    const bool allows_tf32 = settings.matmul_and_convolution[1] == at::Float32Precision::TF32;
    rewrites.graph_passes.push_back(allows_tf32 ? lay_out_for_tf32 : lay_out_for_half_precision);
    rewrites.passes.push_back({"take convolutions apart", take_convolutions_apart});
  }
  return rewrites;
}

}  // namespace braid
