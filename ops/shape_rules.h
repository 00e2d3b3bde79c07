#pragma once

#include <ATen/core/Tensor.h>

#include <tuple>

#include "ops/operator.h"

/// The rules that `shape:` names in ops/braid_native_functions.yaml. Each is checked against a real run before it is
/// trusted for a structure, so a rule may be silent on dtypes and wrong in a corner. It must throw for wrong sizes.
namespace braid::shape {

using Arguments = c10::ArrayRef<c10::IValue>;

/// Broadcasts the tensor arguments, with the strides that TensorIterator gives.
std::vector<Layout> pointwise(const c10::FunctionSchema& schema, Arguments arguments);
/// Broadcasts the tensor arguments into a contiguous result.
std::vector<Layout> contiguous(const c10::FunctionSchema& schema, Arguments arguments);
/// As empty_like of the first argument, with the schema's `memory_format` if it has one.
std::vector<Layout> like_self(const c10::FunctionSchema& schema, Arguments arguments);
/// Reduces the first argument by the schema's `dim` and `keepdim`.
std::vector<Layout> reduction(const c10::FunctionSchema& schema, Arguments arguments);
std::vector<Layout> layer_norm(const c10::FunctionSchema& schema, Arguments arguments);
std::vector<Layout> layer_norm_backward(const c10::FunctionSchema& schema, Arguments arguments);
std::vector<Layout> embedding(const c10::FunctionSchema& schema, Arguments arguments);
std::vector<Layout> index_select(const c10::FunctionSchema& schema, Arguments arguments);
std::vector<Layout> index_put(const c10::FunctionSchema& schema, Arguments arguments);

/// For ops that cannot be declared, since only one target has their kernels. Null for most.
ShapeRule rule_for_boxed_op(std::string_view name);

/// For the generated rules that call a structured kernel's own meta function.
inline std::vector<Layout> layouts_of(const at::Tensor& result) { return {Layout::of(result)}; }
template <class... Tensors>
std::vector<Layout> layouts_of(const std::tuple<Tensors...>& results) {
  return std::apply([](const auto&... tensors) { return std::vector{Layout::of(tensors)...}; }, results);
}

at::Tensor meta_tensor(const Layout& layout);

}  // namespace braid::shape
