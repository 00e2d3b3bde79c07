#pragma once

#include <ATen/core/Tensor.h>

#include <tuple>

#include "ops/operator.h"

/// The rules that `shape:` names in ops/braid_native_functions.yaml. Each is checked against a real run before it is
/// trusted for a structure, so a rule may be silent on dtypes and wrong in a corner. It must throw for every size or
/// setting that eager refuses. It may throw for others too: the op then runs at once.
namespace braid::shape {

using Arguments = RuleArguments;
/// scripts/generate_nodes.py takes the names of the rules from the lines that start with this word.
using Rule = Prediction(const c10::FunctionSchema& schema, Arguments arguments);

// shape_rules/elementwise.cpp
/// Broadcasts the tensor arguments, with the strides that TensorIterator gives.
Rule pointwise;
/// Broadcasts the tensor arguments into a contiguous result.
Rule contiguous;
/// Contiguous for a complex argument, and otherwise pointwise.
Rule angle;
/// As empty_like of the first argument, with the schema's `memory_format` if it has one.
Rule like_self;
/// Reduces the first argument by the schema's `dim` and `keepdim`.
Rule reduction;
/// Each result is contiguous, with the sizes of the first argument.
Rule scan;
/// Pointwise, and then reduced to one number unless the schema's `reduction` is none.
Rule pointwise_loss;

// shape_rules/indexing.cpp
Rule embedding, embedding_backward, index_select, index_put;

// shape_rules/packed_products.cpp
Rule int4_product;

// shape_rules/distances.cpp
Rule cdist, cdist_backward;

// shape_rules/normalization.cpp
Rule layer_norm, layer_norm_backward, rms_norm, rms_norm_backward;
Rule group_norm, group_norm_backward, batch_norm, batch_norm_backward;

// shape_rules/convolution.cpp
Rule convolution, convolution_backward;

// shape_rules/pooling.cpp
Rule adaptive_avg_pool2d, adaptive_avg_pool2d_backward, adaptive_avg_pool3d, adaptive_avg_pool3d_backward;
Rule max_pool3d, max_pool3d_backward;

// shape_rules/padding.cpp
Rule reflection_pad2d, reflection_pad2d_backward;

// shape_rules/fourier.cpp
Rule complex_transform, transform_from_real, transform_to_real;

// shape_rules/attention.cpp
Rule cpu_attention, cpu_attention_backward, flash_attention, flash_attention_backward;
Rule efficient_attention, efficient_attention_backward, cudnn_attention, cudnn_attention_backward;

// shape_rules/factories.cpp
Rule arange, linspace, eye, randperm;

// shape_rules/random.cpp
Rule bernoulli, dropout, normal, uniform, exponential, random_integers;

/// For the generated rules that call a structured kernel's own meta function.
inline Prediction layouts_of(const at::Tensor& result) { return {{Layout::of(result)}}; }
template <class... Tensors>
Prediction layouts_of(const std::tuple<Tensors...>& results) {
  return std::apply([](const auto&... tensors) { return Prediction{{Layout::of(tensors)...}}; }, results);
}

at::Tensor meta_tensor(const Layout& layout);

}  // namespace braid::shape
