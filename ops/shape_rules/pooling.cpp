// The pooling ops that have no meta function.

#include <ATen/native/Pool.h>

#include <algorithm>

#include "ops/shape_rules/common.h"

namespace braid::shape {
namespace {

/// The dimensions that are not pooled: the channels, and the batch if there is one. Throws for an empty tensor.
c10::IntArrayRef unpooled_sizes(const at::Tensor& tensor, int64_t pooled_dims) {
  const int64_t count = tensor.dim() - pooled_dims;
  TORCH_CHECK((count == 1 || count == 2) && tensor.numel() > 0);
  return tensor.sizes().slice(0, count);
}

c10::DimVector adaptive_sizes(const at::Tensor& self, const c10::IValue& output_size, int64_t pooled_dims) {
  const c10::DimVector pooled = output_size.toDimVector();
  TORCH_CHECK(std::ssize(pooled) == pooled_dims && std::ranges::min(pooled) > 0);
  c10::DimVector sizes(unpooled_sizes(self, pooled_dims));
  sizes.append(pooled);
  return sizes;
}

c10::DimVector max_pool3d_sizes(const c10::FunctionSchema& schema, Arguments arguments) {
  constexpr int64_t kPooledDims = 3;
  const at::Tensor& self = named(schema, arguments, "self").toTensor();
  const bool has_stride = !named(schema, arguments, "stride").toListRef().empty();
  c10::DimVector sizes(unpooled_sizes(self, kPooledDims));
  for (int64_t d = 0; d < kPooledDims; ++d) {
    const auto along = [&](const char* name) {
      const c10::DimVector values = named(schema, arguments, name).toDimVector();
      TORCH_CHECK(values.size() == 1 || values.size() == kPooledDims);
      const int64_t value = values.size() == 1 ? values[0] : values[d];
      TORCH_CHECK(std::in_range<int>(value));
      return value;
    };
    const int64_t kernel = along("kernel_size");
    const int64_t stride = has_stride ? along("stride") : kernel;
    const int64_t padding = along("padding");
    const int64_t dilation = along("dilation");
    TORCH_CHECK(kernel > 0 && stride > 0 && dilation > 0 && padding <= kernel / 2);
    sizes.push_back(at::native::pooling_output_shape(self.size(d - kPooledDims), kernel, padding, stride, dilation,
                                                     named(schema, arguments, "ceil_mode").toBool()));
    TORCH_CHECK(sizes.back() > 0);
  }
  return sizes;
}

/// Without a batch, a volume has the rank of a batch of images, whose channels-last format is not its own.
c10::MemoryFormat volume_format(const at::Tensor& self) {
  const c10::MemoryFormat format = self.suggest_memory_format();
  return format == c10::MemoryFormat::ChannelsLast3d ? format : c10::MemoryFormat::Contiguous;
}

}  // namespace

Prediction adaptive_avg_pool2d(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  return {{dense(adaptive_sizes(self, arguments[1], 2), self.suggest_memory_format())}};
}

Prediction adaptive_avg_pool2d_backward(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  const at::Tensor& self = arguments[1].toTensor();
  TORCH_CHECK(unpooled_sizes(arguments[0].toTensor(), 2) == unpooled_sizes(self, 2));
  return {{in_suggested_format(self)}};
}

Prediction adaptive_avg_pool3d(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  return {{dense(adaptive_sizes(arguments[0].toTensor(), arguments[1], 3))}};
}

Prediction adaptive_avg_pool3d_backward(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  const at::Tensor& self = arguments[1].toTensor();
  TORCH_CHECK(unpooled_sizes(arguments[0].toTensor(), 3) == unpooled_sizes(self, 3));
  return {{dense(self.sizes())}};
}

Prediction max_pool3d(const c10::FunctionSchema& schema, Arguments arguments) {
  const Layout output = dense(max_pool3d_sizes(schema, arguments), volume_format(arguments[0].toTensor()));
  return {{output, output}};
}

Prediction max_pool3d_backward(const c10::FunctionSchema& schema, Arguments arguments) {
  const c10::DimVector output_sizes = max_pool3d_sizes(schema, arguments);
  for (const char* name : {"grad_output", "indices"}) check_sizes(named(schema, arguments, name), output_sizes);
  const at::Tensor& self = named(schema, arguments, "self").toTensor();
  return {{dense(self.sizes(), volume_format(self))}};
}

}  // namespace braid::shape
