#include "backend/cpu/calls/own_kernels.h"

#include <map>

#include "backend/cpu/calls/byte_products.h"
#include "backend/cpu/calls/embedding_gradients.h"
#include "backend/cpu/calls/key_value_caches.h"
#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/calls/random_masks.h"
#include "backend/cpu/products/processor.h"
#include "lowering/passes/channels_last.h"

namespace braid {
namespace {

using OwnOps = std::map<std::string, const OwnOp*>;

const OwnOps& product_ops() {
  static const OwnOps ops{{"aten::mm", &kProduct},
                          {"aten::bmm", &kProduct},
                          {"aten::addmm", &kProductWithBias},
                          {"aten::baddbmm", &kProductWithBias}};
  return ops;
}

const OwnOps& indexing_ops() {
  static const OwnOps ops{{"aten::index_add", &kAddRows},
                          {"aten::index_add_", &kAddRows},
                          {"aten::scatter_add", &kAddRows},
                          {"aten::scatter_add_", &kAddRows},
                          {"aten::index_put", &kPutRows},
                          {"aten::index_put_", &kPutRows},
                          {"aten::_index_put_impl_", &kPutRows},
                          {"aten::topk", &kTopK},
                          {"aten::embedding_dense_backward", &kEmbeddingGradient}};
  return ops;
}

const OwnOps& attention_ops() {
  static const OwnOps ops{{"aten::_scaled_dot_product_flash_attention_for_cpu", &kAttention},
                          {"aten::_scaled_dot_product_flash_attention_for_cpu_backward", &kAttentionBackward}};
  return ops;
}

const OwnOps& convolution_ops() {
  static const OwnOps ops{{"aten::convolution", &kConvolution},
                          {"aten::_convolution", &kConvolution},
                          {"aten::convolution_backward", &kConvolutionBackward}};
  return ops;
}

template <const OwnOps& (*kOps)()>
void take_calls(Procedure& procedure, const CostModel& /*costs*/) {
  for (Step& step : procedure.steps) {
    auto* call = std::get_if<CallStep>(&step);
    const std::shared_ptr<const Builtin> builtin = builtin_of(step);
    const auto own = builtin ? kOps().find(builtin->name()) : kOps().end();
    if (own == kOps().end() || !own->second->takes(call->operands, call->results)) continue;
    call->routine = std::make_shared<OwnCall>(*own->second, builtin);
    call->refusal = c10::str("it is a call of ", call->routine->name(), ", at sizes that suit them");
  }
}

template <const OwnOps& (*kOps)()>
bool is_own(const Operation& operation) {
  const auto own = kOps().find(c10::str("aten::", operation.name));
  return own != kOps().end() && are_plain_floats(operation.operands, operation.results) &&
         own->second->suits(operation.operands, std::mem_fn(&Sym::hint));
}

void lay_out_for_convolutions(Graph& graph, const CostModel& costs) {
  move_channels_last(graph, is_own<convolution_ops>, costs);
}

void keep_caches_in_place(Graph& graph, const CostModel& /*costs*/) {
  const auto is_forward = [](const Operation& operation) {
    return is_own<attention_ops>(operation) && !operation.name.ends_with("_backward");
  };
  share_repeated_heads(graph, is_forward);
  append_in_place(graph, is_forward);
}

}  // namespace

Rewrites own_kernel_rewrites(const Settings& settings) {
  Rewrites rewrites;
  rewrites.passes.push_back({"sum used rows only", sum_used_rows_only});
  rewrites.passes.push_back({"multiply bytes directly", multiply_bytes_directly});
  if (processor().kernels == nullptr) return rewrites;
  rewrites.passes.push_back({"draw masks as bytes", draw_masks_as_bytes});
  rewrites.passes.push_back({"take scatters and selections", take_calls<indexing_ops>});
  const auto [of_products, of_convolutions] = settings.matmul_and_convolution;
  if (is_full(of_products)) {
    rewrites.graph_passes.push_back(keep_caches_in_place);
    rewrites.passes.push_back({"take products", take_calls<product_ops>});
    rewrites.passes.push_back({"take attention", take_calls<attention_ops>});
  }
  if (is_full(of_convolutions)) {
    rewrites.graph_passes.push_back(lay_out_for_convolutions);
    rewrites.passes.push_back({"take convolutions", take_calls<convolution_ops>});
  }
  return rewrites;
}

}  // namespace braid
