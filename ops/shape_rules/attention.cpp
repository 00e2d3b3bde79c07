// The fused kernels behind scaled_dot_product_attention. Their tensors have the sizes (batch, heads, positions, width).

#include <ATen/ExpandUtils.h>
#include <ATen/ceil_div.h>

#include <algorithm>
#include <array>

#include "ops/shape_rules/common.h"

namespace braid::shape {
namespace {

constexpr int64_t kAttentionRank = 4;
constexpr int64_t kHeadsDim = 1;
constexpr int64_t kPositionsDim = 2;
/// CUDA's kernels may have a block for each sequence, along an axis of the grid that holds this many.
constexpr int64_t kMaxCudaBatch = 65535;
/// The memory-efficient kernel reads rows that start at multiples of this many bytes.
constexpr int64_t kEfficientRowBytes = 16;
/// It pads the positions of its logsumexp, and the rows of its mask's gradient, to multiples of these.
constexpr int64_t kEfficientLogsumexpMultiple = 32;
constexpr int64_t kEfficientMaskMultiple = 16;

Layout swap_heads_and_positions(Layout layout) {
  std::swap(layout.sizes[kHeadsDim], layout.sizes[kPositionsDim]);
  std::swap(layout.strides[kHeadsDim], layout.strides[kPositionsDim]);
  return layout;
}

/// Dense, with the heads inside the positions in memory.
Layout heads_inside(c10::IntArrayRef sizes) {
  return swap_heads_and_positions(dense(swap_heads_and_positions(dense(sizes)).sizes));
}

/// CUDA's flash kernel calls empty_like on its tensors with the positions before the heads.
Layout flash_like(const at::Tensor& tensor) {
  return swap_heads_and_positions(like(meta_tensor(swap_heads_and_positions(Layout::of(tensor)))));
}

/// The arguments of any of the kernels, forward or backward, checked against each other.
struct Attention {
  Attention(const c10::FunctionSchema& schema, Arguments arguments)
      : query(named(schema, arguments, "query").toTensor()),
        key(named(schema, arguments, "key").toTensor()),
        value(named(schema, arguments, "value").toTensor()),
        dropout(named(schema, arguments, "dropout_p").toDouble()) {
    for (const at::Tensor& tensor : {query, key, value})
      TORCH_CHECK(tensor.dim() == kAttentionRank && tensor.numel() > 0);
    TORCH_CHECK(key.sizes() == c10::IntArrayRef({batch(), key.size(kHeadsDim), keys(), query.size(-1)}));
    TORCH_CHECK(value.sizes() == c10::IntArrayRef({batch(), key.size(kHeadsDim), keys(), value.size(-1)}));
    TORCH_CHECK(heads() % key.size(kHeadsDim) == 0);
    TORCH_CHECK(dropout >= 0 && dropout < 1);
    TORCH_CHECK(!arguments.backing.is_cuda() || batch() <= kMaxCudaBatch);
    TORCH_CHECK(!named(schema, arguments, "return_debug_mask").toOptional<bool>().value_or(false));
    for (const char* name : {"attn_mask", "attn_bias"}) {
      if (is_given(named(schema, arguments, name))) mask = named(schema, arguments, name).toTensor();
    }
    TORCH_CHECK(!mask.defined() || at::is_expandable_to(mask.sizes(), score_sizes()));
    // Only the backward kernels have the rest.
    for (const char* name : {"out", "grad_out", "grad_out_"})
      check_sizes(named(schema, arguments, name), output_sizes());
    TORCH_CHECK(named(schema, arguments, "max_q").toOptional<int64_t>().value_or(queries()) == queries());
    TORCH_CHECK(named(schema, arguments, "max_k").toOptional<int64_t>().value_or(keys()) == keys());
  }

  int64_t batch() const { return query.size(0); }
  int64_t heads() const { return query.size(kHeadsDim); }
  int64_t queries() const { return query.size(kPositionsDim); }
  int64_t keys() const { return key.size(kPositionsDim); }
  bool shares_key_heads() const { return key.size(kHeadsDim) != heads(); }
  c10::DimVector output_sizes() const { return {batch(), heads(), queries(), value.size(-1)}; }
  c10::DimVector score_sizes() const { return {batch(), heads(), queries(), keys()}; }
  c10::DimVector row_sizes() const { return {batch(), heads(), queries()}; }

  /// Which widths and arrangements of heads a CUDA kernel takes depends on the GPU and the libraries. A model has few.
  std::vector<int64_t> cuda_variant() const { return {query.size(-1), value.size(-1), shares_key_heads() ? 1 : 0}; }

  at::Tensor query, key, value, mask;
  double dropout;
};

void check_cpu_takes(const Attention& attention) {
  TORCH_CHECK(attention.dropout == 0 && attention.key.sizes() == attention.value.sizes());
}

void check_efficient_takes(const Attention& attention) {
  TORCH_CHECK(!attention.mask.defined() || attention.mask.sizes() == c10::IntArrayRef(attention.score_sizes()));
  for (const at::Tensor& tensor : {attention.query, attention.key, attention.value, attention.mask}) {
    for (int64_t d = 0; tensor.defined() && d <= kPositionsDim; ++d) {
      const bool is_used = tensor.size(d) > 1 || d == kPositionsDim;
      TORCH_CHECK(!is_used || tensor.stride(d) * tensor.element_size() % kEfficientRowBytes == 0);
    }
  }
}

c10::DimVector efficient_logsumexp_sizes(const Attention& attention) {
  return {attention.batch(), attention.heads(), at::round_up(attention.queries(), kEfficientLogsumexpMultiple)};
}

Layout flash_output(const Attention& attention) {
  // For a single query, the kernel takes the heads that share a key for positions, and reshapes its result.
  const bool regroups = attention.queries() == 1 && attention.shares_key_heads() && attention.dropout == 0;
  return regroups ? heads_inside(attention.output_sizes()) : flash_like(attention.query);
}

/// Dense, with its strides in the order of the query's.
Layout cudnn_output(const Attention& attention) {
  if (attention.query.size(-1) == attention.value.size(-1)) return like(attention.query);
  std::array<int64_t, kAttentionRank> inner_to_outer{0, 1, 2, 3};
  std::ranges::stable_sort(inner_to_outer, {}, [&](int64_t d) { return attention.query.stride(d); });
  Layout output = dense(attention.output_sizes());
  int64_t stride = 1;
  for (const int64_t d : inner_to_outer) {
    output.strides[d] = stride;
    stride *= output.sizes[d];
  }
  return output;
}

c10::DimVector cudnn_logsumexp_sizes(const Attention& attention) {
  return {attention.batch(), attention.heads(), attention.queries(), 1};
}

}  // namespace

Prediction cpu_attention(const c10::FunctionSchema& schema, Arguments arguments) {
  const Attention attention(schema, arguments);
  check_cpu_takes(attention);
  return {{like(attention.query), heads_inside(attention.row_sizes())}};
}

Prediction cpu_attention_backward(const c10::FunctionSchema& schema, Arguments arguments) {
  const Attention attention(schema, arguments);
  check_cpu_takes(attention);
  check_sizes(named(schema, arguments, "logsumexp"), attention.row_sizes());
  const Layout key = heads_inside(attention.key.sizes());
  return {{heads_inside(attention.query.sizes()), key, key}};
}

Prediction flash_attention(const c10::FunctionSchema& schema, Arguments arguments) {
  const Attention attention(schema, arguments);
  const Layout no_offsets;  // only nested tensors have them
  const Layout seed_and_offset = dense({2});
  const Layout unused = dense({});
  const Layout debug_mask = dense({0});
  return {{flash_output(attention), dense(attention.row_sizes()), no_offsets, no_offsets, attention.queries(),
           attention.keys(), seed_and_offset, unused, debug_mask},
          attention.cuda_variant()};
}

Prediction flash_attention_backward(const c10::FunctionSchema& schema, Arguments arguments) {
  const Attention attention(schema, arguments);
  check_sizes(named(schema, arguments, "logsumexp"), attention.row_sizes());
  return {{flash_like(attention.query), flash_like(attention.key), flash_like(attention.value)},
          attention.cuda_variant()};
}

Prediction efficient_attention(const c10::FunctionSchema& schema, Arguments arguments) {
  const Attention attention(schema, arguments);
  check_efficient_takes(attention);
  c10::DimVector logsumexp_sizes = efficient_logsumexp_sizes(attention);
  if (!named(schema, arguments, "compute_log_sumexp").toBool()) logsumexp_sizes.back() = 0;
  const Layout dropout_state = dense({});
  return {{heads_inside(attention.output_sizes()), dense(logsumexp_sizes), dropout_state, dropout_state},
          attention.cuda_variant()};
}

Prediction efficient_attention_backward(const c10::FunctionSchema& schema, Arguments arguments) {
  const Attention attention(schema, arguments);
  check_efficient_takes(attention);
  check_sizes(named(schema, arguments, "logsumexp"), efficient_logsumexp_sizes(attention));
  c10::DimVector padded_sizes = attention.score_sizes();
  padded_sizes.back() = at::round_up(attention.keys(), kEfficientMaskMultiple);
  Layout mask_gradient = dense(padded_sizes);
  mask_gradient.sizes = attention.score_sizes();
  return {{heads_inside(attention.query.sizes()), heads_inside(attention.key.sizes()),
           heads_inside(attention.value.sizes()), mask_gradient},
          attention.cuda_variant()};
}

Prediction cudnn_attention(const c10::FunctionSchema& schema, Arguments arguments) {
  const Attention attention(schema, arguments);
  const Layout no_offsets;  // only nested tensors have them
  const Layout dropout_state = dense({});
  const Layout no_debug_mask;
  return {{cudnn_output(attention), dense(cudnn_logsumexp_sizes(attention)), no_offsets, no_offsets,
           attention.queries(), attention.keys(), dropout_state, dropout_state, no_debug_mask},
          attention.cuda_variant()};
}

Prediction cudnn_attention_backward(const c10::FunctionSchema& schema, Arguments arguments) {
  const Attention attention(schema, arguments);
  check_sizes(named(schema, arguments, "logsumexp"), cudnn_logsumexp_sizes(attention));
  return {{like(attention.query), like(attention.key), like(attention.value)}, attention.cuda_variant()};
}

}  // namespace braid::shape
