// Pointwise ops, and reductions of them.

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/core/Reduction.h>

#include "ops/shape_rules/common.h"
#include "ops/torch_releases.h"

namespace braid::shape {
namespace {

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

}  // namespace

Prediction pointwise(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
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
  return {{Layout::of(probe.output)}};
}

Prediction contiguous(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  c10::DimVector sizes;
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensor()) sizes = at::infer_size_dimvector(sizes, argument.toTensor().sizes());
  }
  return {{dense(sizes)}};
}

Prediction angle(const c10::FunctionSchema& schema, Arguments arguments) {
  return arguments[0].toTensor().is_complex() ? contiguous(schema, arguments) : pointwise(schema, arguments);
}

Prediction like_self(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  const auto format =
      named(schema, arguments, "memory_format").toOptional<c10::MemoryFormat>().value_or(c10::MemoryFormat::Preserve);
  return {{format == c10::MemoryFormat::Preserve ? like(self) : dense(self.sizes(), format)}};
}

Prediction reduction(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  const c10::IValue& dim = named(schema, arguments, "dim");
  std::vector<int64_t> dims;
  if (dim.isInt()) dims = {dim.toInt()};
  if (dim.isList()) dims = dim.toIntVector();
  const auto reduced = at::dim_list_to_bitset(dims, self.dim());
  const bool keepdim = named(schema, arguments, "keepdim").toOptional<bool>().value_or(false);
  c10::DimVector sizes;
  for (int64_t d = 0; d < self.dim(); ++d) {
    const bool is_reduced = dims.empty() || reduced[d];
    if (keepdim || !is_reduced) sizes.push_back(is_reduced ? 1 : self.size(d));
  }
  return {std::vector<Prediction::Result>(schema.returns().size(), dense(sizes))};
}

Prediction scan(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  c10::maybe_wrap_dim(named(schema, arguments, "dim").toInt(), self.dim());  // throws if there is no such dimension
  return {std::vector<Prediction::Result>(schema.returns().size(), dense(self.sizes()))};
}

Prediction pointwise_loss(const c10::FunctionSchema& schema, Arguments arguments) {
  Prediction losses = pointwise(schema, arguments);
  if (named(schema, arguments, "reduction").toInt() == at::Reduction::None) return losses;
  return {{dense({})}};
}

}  // namespace braid::shape
