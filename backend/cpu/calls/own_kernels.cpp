#include "backend/cpu/calls/own_kernels.h"

#include "backend/cpu/calls/byte_products.h"
#include "backend/cpu/calls/embedding_gradients.h"
#include "backend/cpu/calls/key_value_caches.h"
#include "backend/cpu/calls/library_choice.h"
#include "backend/cpu/calls/prologues.h"
#include "backend/cpu/calls/random_masks.h"
#include "backend/cpu/products/processor.h"
#include "backend/execute/typed_call.h"
#include "lowering/passes/channels_last.h"

namespace braid {
namespace {

ImageViews images_of_own_convolution(const Operation& operation) {
  if (const auto forward = implemented_as<calls::Convolution>(operation)) return {&forward->input, &forward->output};
  const auto gradients = implemented_as<calls::ConvolutionGradients>(operation);
  if (!gradients) return {};
  return {&gradients->forward.output, &gradients->forward.input, gradients->of_input};
}

void lay_out_for_convolutions(Graph& graph, const CostModel& costs) {
  const auto is_convolution = [](const Operation& operation) { return !images_of_own_convolution(operation).empty(); };
  if (std::ranges::none_of(graph.operations, is_convolution)) return;
  for (Operation& operation : graph.operations) {
    if (!described_as<calls::Product>(operation)) continue;
    const std::optional<calls::Product> own = implemented_as<calls::Product>(operation);
    operation.keeps_its_strides =
        !own || !is_product_the_same_at_any_strides(own->left.dtype, own->rows(), own->depth(), own->columns());
  }
  move_channels_last(graph, images_of_own_convolution, costs);
}

}  // namespace

Implementations own_implementations(const Settings& settings) {
  Implementations implementations;
  if (processor().kernels == nullptr) return implementations;
  add_scatters(implementations);
  add_selections(implementations);
  add_int4_products(implementations);
  const auto [of_products, of_convolutions] = settings.matmul_and_convolution;
  if (is_full(of_products)) {
    add_products(implementations);
    add_double_products(implementations);
    add_small_products(implementations);
    add_attention(implementations);
  }
  if (is_full(of_convolutions)) add_convolutions(implementations);
  return implementations;
}

Rewrites own_rewrites() {
  Rewrites rewrites{
      .graph_passes = {share_repeated_heads, grow_caches_in_place, lay_out_for_convolutions},
      .passes = {{"sum used rows only", sum_used_rows_only}, {"multiply bytes directly", multiply_bytes_directly}}};
  if (processor().kernels != nullptr) rewrites.passes.push_back({"draw masks as bytes", draw_masks_as_bytes});
  rewrites.prologue_pass = {"attach prologues", attach_prologues};
  return rewrites;
}

}  // namespace braid
