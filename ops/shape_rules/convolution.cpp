// ATen chooses a convolution's backend by its sizes, and the backend decides the memory format, which gradients come
// back undefined, and some of the errors. So these rules ask ATen for its choice, and each backend is a variant.

#include <ATen/native/ConvUtils.h>

#include <algorithm>

#include "ops/shape_rules/common.h"

namespace braid::shape {
namespace {

/// The batch and the channels come before the spatial dimensions.
constexpr int64_t kFirstSpatialDim = 2;

/// A tensor of the backing device that has no memory, for ATen's functions that look only at metadata.
at::Tensor backing_stand_in(c10::Device device, const Layout& layout) {
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(c10::Storage::use_byte_size_t(), 0, c10::DataPtr(nullptr, device)),
      c10::DispatchKeySet(c10::computeDispatchKey(c10::kFloat, c10::kStrided, device)),
      c10::scalarTypeToTypeMeta(layout.dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef(layout.sizes), c10::IntArrayRef(layout.strides));
  return tensor;
}

/// As unsqueeze does. ATen runs a convolution over one dimension as one over two, with a height of 1.
Layout with_height(Layout layout) {
  const int64_t stride = layout.sizes[kFirstSpatialDim] * layout.strides[kFirstSpatialDim];
  layout.sizes.insert(layout.sizes.begin() + kFirstSpatialDim, 1);
  layout.strides.insert(layout.strides.begin() + kFirstSpatialDim, stride);
  return layout;
}

class Convolution {
 public:
  /// Throws for arguments that do not fit together, and for empty tensors, which take paths of their own.
  Convolution(const c10::FunctionSchema& schema, Arguments arguments) {
    const at::Tensor& given_input = named(schema, arguments, "input").toTensor();
    const at::Tensor& given_weight = named(schema, arguments, "weight").toTensor();
    const int64_t spatial_dims = given_weight.dim() - kFirstSpatialDim;
    TORCH_CHECK(spatial_dims > 0 && given_input.dim() == given_weight.dim());
    TORCH_CHECK(given_input.numel() > 0 && given_weight.numel() > 0);
    is_1d_ = spatial_dims == 1;

    Layout input = Layout::of(given_input);
    Layout weight = Layout::of(given_weight);
    if (is_1d_) {
      if (!given_input.is_contiguous()) input.strides = dense(input.sizes).strides;
      input = with_height(input);
      weight = with_height(weight);
    }
    input_ = backing_stand_in(arguments.backing, input);
    weight_ = backing_stand_in(arguments.backing, weight);
    const auto per_dim = [&](const char* name, int64_t along_height) {
      std::vector<int64_t> values = named(schema, arguments, name).toIntVector();
      if (values.size() == 1) values = std::vector<int64_t>(spatial_dims, values[0]);
      TORCH_CHECK(std::ssize(values) == spatial_dims);
      if (is_1d_) values.insert(values.begin(), along_height);
      return values;
    };
    const std::vector<int64_t> stride = per_dim("stride", 1);
    const std::vector<int64_t> padding = per_dim("padding", 0);
    const std::vector<int64_t> dilation = per_dim("dilation", 1);
    const std::vector<int64_t> output_padding = per_dim("output_padding", 0);
    const bool is_transposed = named(schema, arguments, "transposed").toBool();
    const int64_t groups = named(schema, arguments, "groups").toInt();
    TORCH_CHECK(groups > 0);
    std::optional<at::Tensor> bias;
    if (const c10::IValue& given = named(schema, arguments, "bias"); is_given(given))
      bias = backing_stand_in(arguments.backing, Layout::of(given.toTensor()));

    // This also checks the sizes against each other.
    const at::native::ConvBackend backend =
        at::native::select_conv_backend(input_, weight_, bias, c10::fromIntArrayRefSlow(stride),
                                        c10::fromIntArrayRefSlow(padding), c10::fromIntArrayRefSlow(dilation),
                                        is_transposed, c10::fromIntArrayRefSlow(output_padding), groups, std::nullopt);
    format_ = at::native::_determine_backend_memory_format(input_, weight_, backend);
    // Some backends run each group apart, and join the results.
    variant_ = {static_cast<int64_t>(backend), groups > 1 ? 1 : 0};
    output_sizes_ = is_transposed ? at::native::conv_input_size(input.sizes, weight.sizes, padding, output_padding,
                                                                stride, dilation, groups)
                                  : at::native::conv_output_size(input.sizes, weight.sizes, padding, stride, dilation);
    TORCH_CHECK(std::ranges::min(output_sizes_) > 0);
  }

  Layout output() const { return result(output_sizes_); }
  Layout input_gradient() const { return result(input_.sizes()); }
  Layout weight_gradient() const { return result(weight_.sizes()); }
  const std::vector<int64_t>& variant() const { return variant_; }

 private:
  Layout result(c10::IntArrayRef sizes) const {
    Layout layout = dense(sizes, format_);
    if (is_1d_) {
      layout.sizes.erase(layout.sizes.begin() + kFirstSpatialDim);
      layout.strides.erase(layout.strides.begin() + kFirstSpatialDim);
    }
    return layout;
  }

  bool is_1d_ = false;
  /// These three have a height, also where the arguments have none.
  at::Tensor input_, weight_;
  std::vector<int64_t> output_sizes_;
  c10::MemoryFormat format_ = c10::MemoryFormat::Contiguous;
  std::vector<int64_t> variant_;
};

}  // namespace

Prediction convolution(const c10::FunctionSchema& schema, Arguments arguments) {
  const Convolution forward(schema, arguments);
  return {{forward.output()}, forward.variant()};
}

Prediction convolution_backward(const c10::FunctionSchema& schema, Arguments arguments) {
  const Convolution forward(schema, arguments);
  const Layout output = forward.output();
  check_sizes(named(schema, arguments, "grad_output"), output.sizes);
  return {{forward.input_gradient(), forward.weight_gradient(), dense({output.sizes[1]})}, forward.variant()};
}

}  // namespace braid::shape
