// Layer, RMS, group and batch norm.

#include "ops/shape_rules/common.h"

namespace braid::shape {
namespace {

/// A norm over the last dimensions, as layer norm and RMS norm are.
struct TrailingNorm {
  TrailingNorm(const c10::FunctionSchema& schema, Arguments arguments) {
    const c10::IntArrayRef sizes = named(schema, arguments, "input").toTensor().sizes();
    const c10::DimVector shape = named(schema, arguments, "normalized_shape").toDimVector();
    TORCH_CHECK(!shape.empty() && sizes.size() >= shape.size() &&
                sizes.slice(sizes.size() - shape.size()) == c10::IntArrayRef(shape));
    for (const char* name : {"weight", "bias"}) check_sizes(named(schema, arguments, name), shape);
    check_sizes(named(schema, arguments, "grad_out"), sizes);
    c10::DimVector reduced(sizes);
    std::fill(reduced.end() - shape.size(), reduced.end(), 1);
    values = dense(sizes);
    statistic = dense(reduced);
    parameter = dense(shape);
  }

  Layout values, statistic, parameter;
};

struct GroupNorm {
  GroupNorm(const c10::FunctionSchema& schema, Arguments arguments) {
    const auto number = [&](const char* name) { return named(schema, arguments, name).toInt(); };
    const at::Tensor& input = named(schema, arguments, "input").toTensor();
    const int64_t batch = input.size(0);
    const int64_t channels = input.size(1);
    const int64_t groups = number("group");
    TORCH_CHECK(number("N") == batch && number("C") == channels &&
                number("HxW") == c10::multiply_integers(input.sizes().slice(2)));
    TORCH_CHECK(groups > 0 && channels % groups == 0);
    for (const char* name : {"weight", "bias"}) check_sizes(named(schema, arguments, name), {channels});
    for (const char* name : {"mean", "rstd"}) check_sizes(named(schema, arguments, name), {batch, groups});
    check_sizes(named(schema, arguments, "grad_out"), input.sizes());
    values = arguments.backing.is_cuda() ? dense(input.sizes()) : in_suggested_format(input);
    statistic = dense({batch, groups});
    parameter = dense({channels});
  }

  Layout values, statistic, parameter;
};

/// Checks a batch norm's parameters and running statistics, and gives the layout that they all have.
Layout per_channel(const c10::FunctionSchema& schema, Arguments arguments) {
  const int64_t channels = named(schema, arguments, "input").toTensor().size(1);
  for (const char* name : {"weight", "bias", "running_mean", "running_var"})
    check_sizes(named(schema, arguments, name), {channels});
  return dense({channels});
}

Layout batch_norm_input_gradient(c10::Device backing, const at::Tensor& gradient, const at::Tensor& input,
                                 bool is_training) {
  if (backing.is_cuda() && !is_training) return dense(input.sizes());
  if (backing.is_cuda() && gradient.strides() == input.strides()) return like(input);
  return in_suggested_format(input);
}

}  // namespace

Prediction layer_norm(const c10::FunctionSchema& schema, Arguments arguments) {
  const TrailingNorm norm(schema, arguments);
  return {{norm.values, norm.statistic, norm.statistic}};
}

Prediction layer_norm_backward(const c10::FunctionSchema& schema, Arguments arguments) {
  const TrailingNorm norm(schema, arguments);
  return {{norm.values, norm.parameter, norm.parameter}};
}

Prediction rms_norm(const c10::FunctionSchema& schema, Arguments arguments) {
  const TrailingNorm norm(schema, arguments);
  return {{norm.values, norm.statistic}};
}

Prediction rms_norm_backward(const c10::FunctionSchema& schema, Arguments arguments) {
  const TrailingNorm norm(schema, arguments);
  check_sizes(named(schema, arguments, "rstd"), norm.statistic.sizes);
  return {{norm.values, norm.parameter}};
}

Prediction group_norm(const c10::FunctionSchema& schema, Arguments arguments) {
  const GroupNorm norm(schema, arguments);
  return {{norm.values, norm.statistic, norm.statistic}};
}

Prediction group_norm_backward(const c10::FunctionSchema& schema, Arguments arguments) {
  const GroupNorm norm(schema, arguments);
  return {{norm.values, norm.parameter, norm.parameter}};
}

Prediction batch_norm(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& input = named(schema, arguments, "input").toTensor();
  const Layout channels = per_channel(schema, arguments);
  if (arguments.backing.is_cuda()) return {{like(input), channels, channels}};
  const Layout saved = named(schema, arguments, "training").toBool() ? channels : dense({0});
  return {{input.is_contiguous() ? dense(input.sizes()) : in_suggested_format(input), saved, saved}};
}

Prediction batch_norm_backward(const c10::FunctionSchema& schema, Arguments arguments) {
  const at::Tensor& input = named(schema, arguments, "input").toTensor();
  const Layout channels = per_channel(schema, arguments);
  check_sizes(named(schema, arguments, "grad_out"), input.sizes());
  const bool is_training = named(schema, arguments, "train").toBool();
  if (is_training) {
    for (const char* name : {"save_mean", "save_invstd"}) check_sizes(named(schema, arguments, name), channels.sizes);
  }
  return {{batch_norm_input_gradient(arguments.backing, named(schema, arguments, "grad_out").toTensor(), input,
                                     is_training),
           channels, channels}};
}

}  // namespace braid::shape
