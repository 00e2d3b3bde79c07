#include "ops/shape_rules.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/ops/index_meta_dispatch.h>
#include <c10/util/strides.h>

#include "ops/torch_releases.h"

namespace braid::shape {
namespace {

Layout dense(c10::IntArrayRef sizes) { return {c10::kFloat, c10::DimVector(sizes), c10::contiguous_strides(sizes)}; }

const c10::IValue& named(const c10::FunctionSchema& schema, Arguments arguments, const char* name) {
  static const c10::IValue& none = *new c10::IValue;
  const std::optional<int> index = schema.argumentIndexWithName(name);
  return index ? arguments[*index] : none;
}

/// Takes TensorIterator's choice of an output without allocating through the dispatcher, whose meta kernels may be
/// Python.
struct OutputProbe final : IteratorWithOwnOutputs {
  void make_output(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::TensorOptions options) override {
    output = strides.empty() ? at::detail::empty_meta(sizes, options)
                             : at::detail::empty_strided_meta(sizes, strides, options);
  }
  const at::Tensor& maybe_get_output(int64_t /*index*/) override { return output; }

  at::Tensor output;
};

void check_normalized(const at::Tensor& input, c10::IntArrayRef shape,
                      std::initializer_list<const c10::IValue*> parameters) {
  TORCH_CHECK(!shape.empty() && input.dim() >= std::ssize(shape) &&
              input.sizes().slice(input.dim() - shape.size()) == shape);
  for (const c10::IValue* parameter : parameters) {
    TORCH_CHECK(parameter->isNone() || !parameter->toTensor().defined() || parameter->toTensor().sizes() == shape);
  }
}

/// Checks the query, key, value and mask of the CPU's attention, in the forms that have no dropout.
void check_attention(const c10::FunctionSchema& schema, Arguments arguments) {
  const c10::IntArrayRef query = named(schema, arguments, "query").toTensor().sizes();
  const c10::IntArrayRef key = named(schema, arguments, "key").toTensor().sizes();
  TORCH_CHECK(query.size() == 4 && key.size() == 4 && key == named(schema, arguments, "value").toTensor().sizes());
  TORCH_CHECK(query[0] == key[0] && query[3] == key[3] && key[1] > 0 && query[1] % key[1] == 0);
  TORCH_CHECK(named(schema, arguments, "dropout_p").toDouble() == 0);
  const c10::IValue& mask = named(schema, arguments, "attn_mask");
  TORCH_CHECK(mask.isNone() || !mask.toTensor().defined() ||
              at::is_expandable_to(mask.toTensor().sizes(), {query[0], query[1], query[2], key[2]}));
}

/// With the heads, which are dimension 1, inside the positions in memory.
Layout heads_inside(c10::IntArrayRef sizes) {
  c10::DimVector stored(sizes);
  std::swap(stored[1], stored[2]);
  Layout layout = dense(stored);
  std::swap(layout.sizes[1], layout.sizes[2]);
  std::swap(layout.strides[1], layout.strides[2]);
  return layout;
}

std::vector<Layout> cpu_attention(const c10::FunctionSchema& schema, Arguments arguments) {
  check_attention(schema, arguments);
  return {like_self(schema, arguments)[0], heads_inside(arguments[0].toTensor().sizes().slice(0, 3))};
}

std::vector<Layout> cpu_attention_backward(const c10::FunctionSchema& schema, Arguments arguments) {
  check_attention(schema, arguments);
  const c10::IntArrayRef query = arguments[1].toTensor().sizes();
  TORCH_CHECK(arguments[0].toTensor().sizes() == query && arguments[4].toTensor().sizes() == query);
  const Layout key = heads_inside(arguments[2].toTensor().sizes());
  return {heads_inside(query), key, key};
}

}  // namespace

at::Tensor meta_tensor(const Layout& layout) {
  at::Tensor tensor = at::detail::empty_strided_meta(layout.sizes, layout.strides, layout.dtype);
  tensor._set_conj(layout.is_conj);
  tensor._set_neg(layout.is_neg);
  return tensor;
}

std::vector<Layout> pointwise(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  OutputProbe probe;
  at::TensorIteratorConfig config;
  config.check_all_same_dtype(false).check_all_same_device(false).declare_static_dtype_and_device(c10::kFloat,
                                                                                                  c10::kMeta);
  config.add_owned_output(at::Tensor());
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensor()) config.add_owned_const_input(meta_tensor(Layout::of(argument.toTensor())));
    if (argument.isScalar() && &argument == &arguments[1]) config.add_owned_const_input(meta_tensor(dense({})));
  }
  probe.build(config);
  return {Layout::of(probe.output)};
}

std::vector<Layout> contiguous(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  c10::DimVector sizes;
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensor()) sizes = at::infer_size_dimvector(sizes, argument.toTensor().sizes());
  }
  return {dense(sizes)};
}

std::vector<Layout> like_self(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  const auto format =
      named(schema, arguments, "memory_format").toOptional<c10::MemoryFormat>().value_or(c10::MemoryFormat::Preserve);
  if (format != c10::MemoryFormat::Preserve)
    return {Layout::of(at::detail::empty_meta(self.sizes(), self.options().memory_format(format)))};
  Layout result{self.scalar_type(), c10::DimVector(self.sizes()), c10::DimVector(self.strides())};
  if (!self.is_non_overlapping_and_dense())
    result.strides = c10::DimVector(c10::IntArrayRef(at::infer_dense_strides(self.sizes(), self.strides())));
  return {result};
}

std::vector<Layout> reduction(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  const c10::IValue& dim = named(schema, arguments, "dim");
  const std::vector<int64_t> dims = dim.isNone()  ? std::vector<int64_t>()
                                    : dim.isInt() ? std::vector{dim.toInt()}
                                                  : dim.toIntVector();
  const auto reduced = at::dim_list_to_bitset(dims, self.dim());
  const bool keepdim = named(schema, arguments, "keepdim").toOptional<bool>().value_or(false);
  c10::DimVector sizes;
  for (int64_t d = 0; d < self.dim(); ++d) {
    const bool is_reduced = dims.empty() || reduced[d];
    if (keepdim || !is_reduced) sizes.push_back(is_reduced ? 1 : self.size(d));
  }
  return {schema.returns().size(), dense(sizes)};
}

std::vector<Layout> layer_norm(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  const at::Tensor& input = arguments[0].toTensor();
  const c10::DimVector shape = arguments[1].toDimVector();
  check_normalized(input, shape, {&arguments[2], &arguments[3]});
  c10::DimVector statistics(input.sizes());
  std::fill(statistics.end() - shape.size(), statistics.end(), 1);
  return {dense(input.sizes()), dense(statistics), dense(statistics)};
}

std::vector<Layout> layer_norm_backward(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  const at::Tensor& input = arguments[1].toTensor();
  const c10::DimVector shape = arguments[2].toDimVector();
  check_normalized(input, shape, {&arguments[5], &arguments[6]});
  TORCH_CHECK(arguments[0].toTensor().sizes() == input.sizes());
  return {dense(input.sizes()), dense(shape), dense(shape)};
}

std::vector<Layout> embedding(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  c10::DimVector sizes(arguments[1].toTensor().sizes());
  sizes.push_back(arguments[0].toTensor().size(1));
  return {dense(sizes)};
}

std::vector<Layout> index_select(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  TORCH_CHECK(self.dim() > 0);
  c10::DimVector sizes(self.sizes());
  sizes[c10::maybe_wrap_dim(arguments[1].toInt(), self.dim())] = arguments[2].toTensor().numel();
  return {dense(sizes)};
}

std::vector<Layout> index_put(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  // How many places a mask selects depends on its values.
  for (const c10::IValue& index : arguments[1].toListRef())
    TORCH_CHECK(!index.isTensor() || !index.toTensor().defined() || index.toTensor().itemsize() > 1);
  const at::Tensor places = at::meta::index(self, arguments[1].toOptionalTensorList());
  TORCH_CHECK(at::is_expandable_to(arguments[2].toTensor().sizes(), places.sizes()));
  return {Layout::of(self)};
}

ShapeRule rule_for_boxed_op(std::string_view name) {
  if (name == "_scaled_dot_product_flash_attention_for_cpu") return cpu_attention;
  return name == "_scaled_dot_product_flash_attention_for_cpu_backward" ? cpu_attention_backward : nullptr;
}

}  // namespace braid::shape
