#include "ops/effects.h"

#include <algorithm>
#include <string_view>

#include "ops/op_facts.h"

namespace braid {
namespace {

// Constant-initialised, because the library's initializer reads them.
constexpr auto kOnlyCheck = std::to_array<std::string_view>(
    {"_assert_async", "_assert_scalar", "_assert_tensor_metadata", "_linalg_check_errors"});

constexpr auto kUseOutsideState = std::to_array<std::string_view>(
    {"_cudnn_rnn", "_cudnn_rnn_backward", "_cudnn_rnn_flatten_weight", "_cudnn_init_dropout_state", "_cudnn_ctc_loss",
     "from_file", "_fill_mem_eff_dropout_mask_"});

/// Beside those that are tagged so.
constexpr auto kNeedValues =
    std::to_array<std::string_view>({"_ctc_loss_backward", "histogram", "_histogramdd_bin_edges", "_unique",
                                     "linalg_eig", "linalg_eigvals", "_linalg_eigvals"});

constexpr auto kTakeHostTensors = std::to_array<std::string_view>(
    {"index", "_index_put_impl_", "index_put", "index_put_", "_unsafe_index", "_ctc_loss", "_ctc_loss_backward",
     "_cudnn_ctc_loss", "_cudnn_rnn", "_cudnn_rnn_backward", "_fused_adam_", "_fused_adamw_", "_fused_sgd_",
     "_fused_adagrad_", "bernoulli_"});

constexpr auto kReadDropoutStateOnHost = std::to_array<std::string_view>(
    {"_scaled_dot_product_efficient_attention_backward", "_efficient_attention_backward"});

constexpr auto kWriteRunningStatistics = std::to_array<std::string_view>(
    {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "batch_norm_update_stats", "batch_norm_gather_stats",
     "batch_norm_gather_stats_with_counts"});

/// Beside the fusible ops. Not index_put, which waits for the device to check its indices when it accumulates.
constexpr auto kCapturable = std::to_array<std::string_view>({"_adaptive_avg_pool2d",
                                                              "_adaptive_avg_pool2d_backward",
                                                              "_addmm_activation",
                                                              "_fused_adam_",
                                                              "_fused_adamw_",
                                                              "_fused_sgd_",
                                                              "_thnn_fused_gru_cell",
                                                              "_thnn_fused_gru_cell_backward",
                                                              "_thnn_fused_lstm_cell",
                                                              "_thnn_fused_lstm_cell_backward_impl",
                                                              "addmm",
                                                              "addmv",
                                                              "arange",
                                                              "avg_pool2d",
                                                              "avg_pool2d_backward",
                                                              "baddbmm",
                                                              "bernoulli_",
                                                              "bmm",
                                                              "convolution",
                                                              "convolution_backward",
                                                              "cumsum",
                                                              "dot",
                                                              "embedding_dense_backward",
                                                              "index_add",
                                                              "index_add_",
                                                              "index_copy",
                                                              "index_copy_",
                                                              "max_pool2d_with_indices",
                                                              "max_pool2d_with_indices_backward",
                                                              "mm",
                                                              "native_dropout",
                                                              "nll_loss2d_backward",
                                                              "nll_loss2d_forward",
                                                              "normal_",
                                                              "normal_functional",
                                                              "reflection_pad2d",
                                                              "scatter",
                                                              "scatter_",
                                                              "scatter_add",
                                                              "scatter_add_",
                                                              "topk",
                                                              "uniform",
                                                              "uniform_",
                                                              "upsample_bilinear2d",
                                                              "upsample_nearest2d",
                                                              "upsample_nearest2d_backward"});

}  // namespace

std::string_view base_name_of(const c10::FunctionSchema& schema) {
  std::string_view name = schema.name();
  name.remove_prefix(name.find("::") + 2);
  return name.ends_with('_') && !name.ends_with("__") ? name.substr(0, name.size() - 1) : name;
}

Effects effects_of(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  Effects effects;
  if (!schema.name().starts_with("aten::")) {
    effects.why_at_once = "it is a custom op";
    effects.takes_host_tensors = true;
    return effects;
  }
  const std::string_view name = std::string_view(schema.name()).substr(std::string_view("aten::").size());
  const auto among = [&](const auto& names) { return std::ranges::find(names, name) != names.end(); };
  effects.masks_set_sizes = name == "index";
  effects.is_attention = name.starts_with("_scaled_dot_product_");
  effects.is_random = op.hasTag(at::Tag::nondeterministic_seeded) && !name.ends_with("_backward");
  effects.asks_about_gradients = name == "_sparse_mm_reduce_impl";
  effects.takes_host_tensors = among(kTakeHostTensors);
  const c10::ArrayRef<OpFacts> table = facts_of_ops();
  const auto* facts = std::ranges::lower_bound(table, base_name_of(schema), {}, &OpFacts::name);
  if (facts != table.end() && facts->name == base_name_of(schema)) {
    effects.checks = facts->checks;
    effects.range = facts->range;
  } else if (op.hasTag(at::Tag::pointwise)) {
    effects.checks = checks::nothing;
  }
  // The other overloads of bernoulli take their probabilities from a tensor.
  const bool flips_one_coin = (name == "bernoulli_" && schema.overload_name() == "float") ||
                              (name == "bernoulli" && schema.overload_name() == "p");
  const bool is_harmless = effects.is_attention || op.hasTag(at::Tag::pointwise) || flips_one_coin;
  effects.is_capturable = among(kCapturable) || is_harmless;
  if (among(kOnlyCheck) || (schema.returns().empty() && !schema.is_mutable())) {
    effects.why_at_once = "it exists to raise errors";
  } else if (among(kUseOutsideState) || name.starts_with("fbgemm_")) {
    effects.why_at_once = "it uses state outside its tensors";
  } else if (name.starts_with("_nested_") || name.starts_with("_to_sparse")) {
    effects.why_at_once = kUsesOtherLayout;
  } else if (op.hasTag(at::Tag::dynamic_output_shape) && !effects.masks_set_sizes) {
    effects.why_at_once = "values decide the size of its result";
  } else if (among(kNeedValues) || op.hasTag(at::Tag::data_dependent_output)) {
    effects.why_at_once = "it reads values on the host";
  }
  const auto positions_of = [&](const char* first, const char* second) {
    return std::vector<size_t>{static_cast<size_t>(schema.argumentIndexWithName(first).value()),
                               static_cast<size_t>(schema.argumentIndexWithName(second).value())};
  };
  if (among(kWriteRunningStatistics)) effects.unannounced_writes = positions_of("running_mean", "running_var");
  if (among(kReadDropoutStateOnHost)) effects.dropout_state_on_host = positions_of("philox_seed", "philox_offset");
  return effects;
}

}  // namespace braid
