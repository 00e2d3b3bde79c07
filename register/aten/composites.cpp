// Composite ops that choose their path by device, steered to the path that they take on the backing device.

#include <ATen/SDPBackend.h>
#include <ATen/TensorOperators.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/constant_pad_nd_native.h>
#include <ATen/ops/dropout_native.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/group_norm_native.h>
#include <ATen/ops/gru_cell_native.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm_cell_native.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_dropout_native.h>
#include <ATen/ops/roll_native.h>

#include "backend/record/watcher.h"
#include "backend/storage/lazy_buffer.h"
#include "backend/target/target.h"
#include "register/aten/tracers.h"
#include "register/registrations.h"

namespace braid {
namespace {

using OptionalTensor = std::optional<at::Tensor>;

/// Autocast has already been applied to the whole op, and must not apply its rules to the parts, such as `cat`.
struct WithoutAutocast : c10::impl::ExcludeDispatchKeyGuard {
  WithoutAutocast() : ExcludeDispatchKeyGuard(c10::autocast_dispatch_keyset) {}
};

/// A backing tensor with the same metadata and no memory. Under torch.compile its sizes may be symbolic.
at::Tensor stand_in(const at::Tensor& tensor) {
  c10::Storage nothing(c10::Storage::use_byte_size_t(), 0, c10::DataPtr(nullptr, target().device()));
  at::Tensor result = tensor_on(std::move(nothing), {tensor.scalar_type()}, 0);
  result.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sym_sizes(), tensor.sym_strides(),
                                                      tensor.sym_storage_offset());
  if (tensor.requires_grad() && !result.is_inference()) result.set_requires_grad(true);
  return result;
}

int64_t choose_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                         const OptionalTensor& mask, double dropout, bool is_causal, std::optional<double> scale,
                         bool enable_gqa) {
  if (query.is_nested() || key.is_nested() || value.is_nested()) return static_cast<int64_t>(at::SDPBackend::math);
  const c10::impl::ExcludeDispatchKeyGuard no_modes(c10::python_ks);
  return at::_fused_sdp_choice(stand_in(query), stand_in(key), stand_in(value),
                               mask && mask->defined() ? OptionalTensor(stand_in(*mask)) : std::nullopt, dropout,
                               is_causal, scale, enable_gqa);
}

/// On any device that it does not know, scaled_dot_product_attention takes "flash" to mean the CPU's kernel. CUDA's
/// needs heads padded to a multiple of eight, and is never chosen with a mask.
std::tuple<at::Tensor, at::Tensor> cuda_flash_attention(const at::Tensor& query, const at::Tensor& key,
                                                        const at::Tensor& value, double dropout, bool is_causal,
                                                        const OptionalTensor& mask, std::optional<double> scale) {
  TORCH_CHECK(!mask || !mask->defined(), "braid: CUDA's flash attention takes no mask");
  const int64_t width = query.sym_size(-1).guard_int(__FILE__, __LINE__);
  const int64_t padding = -width & 7;
  const auto padded = [&](const at::Tensor& tensor) {
    return padding == 0 ? tensor : at::constant_pad_nd(tensor, {0, padding});
  };
  auto results =
      at::_scaled_dot_product_flash_attention(padded(query), padded(key), padded(value), dropout, is_causal, false,
                                              scale.value_or(1 / std::sqrt(static_cast<double>(width))));
  return {padding == 0 ? std::get<0>(results) : std::get<0>(results).narrow(-1, 0, width), std::get<1>(results)};
}

/// Eager on the CPU draws a mask of the input's own dtype, which gives other numbers than native_dropout.
at::Tensor cpu_dropout(const at::Tensor& input, double p, bool train) {
  if (!train || !(p > 0 && p < 1) || input.sym_numel() == 0) return at::native::dropout(input, p, train);
  return input * at::empty_like(input).bernoulli_(1 - p).div_(1 - p);
}

/// The CPU's kernel is a cat of two slices, which fuses. CUDA's always gives a contiguous result.
at::Tensor roll(const at::Tensor& self, c10::IntArrayRef shifts, c10::IntArrayRef dims) {
  const WithoutAutocast parts_of_one_op;
  return at::native::roll(target().traits.rolls_into_contiguous ? self.contiguous() : self, shifts, dims);
}

/// ATen hands a PrivateUse1 device's kernel a channels-last input as it is, and CUDA's kernel refuses one.
at::Tensor contiguous_group_norm(const at::Tensor& input, int64_t groups, const OptionalTensor& weight,
                                 const OptionalTensor& bias, double eps, bool uses_cudnn) {
  return at::native::group_norm(input.contiguous(), groups, weight, bias, eps, uses_cudnn);
}

/// As a cat of the borders and the input, a pad can be inlined into its readers.
at::Tensor constant_pad(const at::Tensor& self, c10::IntArrayRef pad, const c10::Scalar& value) {
  const bool only_grows = std::ranges::all_of(pad, [](int64_t width) { return width >= 0; }) &&
                          std::ranges::any_of(pad, [](int64_t width) { return width > 0; });
  if (!only_grows || pad.size() % 2 != 0 || std::ssize(pad) > 2 * self.dim() || self.numel() == 0 ||
      self.suggest_memory_format() != c10::MemoryFormat::Contiguous) {
    return at::native::constant_pad_nd(self, pad, value);
  }
  const WithoutAutocast parts_of_one_op;
  at::Tensor result = self;
  for (int64_t dim = self.dim() - 1; !pad.empty(); --dim, pad = pad.slice(2)) {
    std::vector<at::Tensor> pieces{result};
    c10::DimVector sizes(result.sizes());
    for (const int side : {0, 1}) {
      sizes[dim] = pad[side];
      if (pad[side] > 0) pieces.insert(side == 0 ? pieces.begin() : pieces.end(), self.new_empty(sizes).fill_(value));
    }
    if (pieces.size() > 1) result = at::cat(pieces, dim);
  }
  return result;
}

// torch.compile spells batch norm with these, and it is native_batch_norm that fuses.
std::tuple<at::Tensor, at::Tensor, at::Tensor> batch_norm_with_statistics(const at::Tensor& input,
                                                                          const OptionalTensor& weight,
                                                                          const OptionalTensor& bias, at::Tensor& mean,
                                                                          at::Tensor& variance, bool training,
                                                                          double momentum, double eps) {
  return at::native_batch_norm(input, weight, bias, mean, variance, training, momentum, eps);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> batch_norm_without_statistics(const at::Tensor& input,
                                                                             const OptionalTensor& weight,
                                                                             const OptionalTensor& bias, bool training,
                                                                             double momentum, double eps) {
  return at::native_batch_norm(input, weight, bias, {}, {}, training, momentum, eps);
}

/// On the CPU the bias is part of a linear layer, and so is cast with it under autocast.
std::vector<at::Tensor> gates_of(const at::Tensor& products, const OptionalTensor& bias, int64_t count) {
  TORCH_CHECK(products.dim() == 2 && products.size(1) % count == 0, "braid: a recurrent cell expects a matrix with ",
              count, " gates in each row, but got size ", products.sizes());
  return (bias && bias->defined() ? products + bias->to(products.scalar_type()) : products).unsafe_chunk(count, 1);
}

// An LSTM or a GRU that does not run whole calls these cells. Written as plain ops they fuse, and exist on the CPU too.
// Their last result is a workspace for a backward kernel that autograd then has no need of.
std::tuple<at::Tensor, at::Tensor, at::Tensor> lstm_cell(const at::Tensor& input, const at::Tensor& hidden,
                                                         const at::Tensor& cell, const OptionalTensor& input_bias,
                                                         const OptionalTensor& hidden_bias) {
  const std::vector<at::Tensor> x = gates_of(input, input_bias, 4);
  const std::vector<at::Tensor> h = gates_of(hidden, hidden_bias, 4);
  const auto gate = [&](size_t k) { return x[k] + h[k]; };
  const at::Tensor next = gate(1).sigmoid() * cell + gate(0).sigmoid() * gate(2).tanh();
  return {gate(3).sigmoid() * next.tanh(), next, input.new_empty({0})};
}

std::tuple<at::Tensor, at::Tensor> gru_cell(const at::Tensor& input, const at::Tensor& hidden, const at::Tensor& state,
                                            const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  const std::vector<at::Tensor> x = gates_of(input, input_bias, 3);
  const std::vector<at::Tensor> h = gates_of(hidden, hidden_bias, 3);
  const at::Tensor candidate = (x[2] + (x[0] + h[0]).sigmoid() * h[2]).tanh();
  return {(state - candidate) * (x[1] + h[1]).sigmoid() + candidate, input.new_empty({0})};
}

/// Raises the errors of a call, unseen by the tracer. Nothing reads its results.
template <class Call>
void check_untraced(const Call& call) {
  const at::tracer::impl::NoTracerDispatchMode untraced;
  call();
}

// The tracer would record the fused cells by name, and neither the CPU nor ONNX has them.
std::tuple<at::Tensor, at::Tensor> traceable_lstm_cell(const at::Tensor& input, at::TensorList state,
                                                       const at::Tensor& input_weight, const at::Tensor& hidden_weight,
                                                       const OptionalTensor& input_bias,
                                                       const OptionalTensor& hidden_bias) {
  const auto whole = [&] {
    return at::native::lstm_cell(input, state, input_weight, hidden_weight, input_bias, hidden_bias);
  };
  if (!tracer_expects_parts()) return whole();
  check_untraced(whole);
  const auto results = lstm_cell(at::linear(input, input_weight), at::linear(state[0], hidden_weight), state[1],
                                 input_bias, hidden_bias);
  return {std::get<0>(results), std::get<1>(results)};
}

at::Tensor traceable_gru_cell(const at::Tensor& input, const at::Tensor& state, const at::Tensor& input_weight,
                              const at::Tensor& hidden_weight, const OptionalTensor& input_bias,
                              const OptionalTensor& hidden_bias) {
  const auto whole = [&] {
    return at::native::gru_cell(input, state, input_weight, hidden_weight, input_bias, hidden_bias);
  };
  if (!tracer_expects_parts()) return whole();
  check_untraced(whole);
  return std::get<0>(
      gru_cell(at::linear(input, input_weight), at::linear(state, hidden_weight), state, input_bias, hidden_bias));
}

/// ATen checks a tensor of quantiles only on a device that is named "cpu".
void checked_quantile(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const at::Tensor& quantiles = torch::jit::peek(*stack, 1, op.schema().arguments().size()).toTensor();
  if (!at::isTensorSubclassLike(quantiles) && Watcher::current() == nullptr && !tracer_expects_parts()) {
    const at::Tensor values = quantiles.detach().cpu();
    TORCH_CHECK((values.ge(0) & values.le(1)).all().item<bool>(), "quantile() q values must be in the range [0, 1]");
  }
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

/// `<<` and `>>` have kernels of their own on the CPU, which do what the named shifts do.
template <class Count>
void register_shifts(const std::string& overload) {
  library_for("aten", c10::DispatchKey::PrivateUse1)
      .impl(("__lshift__." + overload).c_str(),
            [](const at::Tensor& self, const Count& count) { return self.bitwise_left_shift(count); })
      .impl(("__rshift__." + overload).c_str(),
            [](const at::Tensor& self, const Count& count) { return self.bitwise_right_shift(count); })
      .impl(("__ilshift__." + overload).c_str(),
            [](at::Tensor& self, const Count& count) -> at::Tensor& { return self.bitwise_left_shift_(count); })
      .impl(("__irshift__." + overload).c_str(),
            [](at::Tensor& self, const Count& count) -> at::Tensor& { return self.bitwise_right_shift_(count); });
}

}  // namespace

void register_composites() {
  register_shifts<at::Tensor>("Tensor");
  register_shifts<c10::Scalar>("Scalar");
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(&choose_attention);
  library_for("aten", c10::DispatchKey::PrivateUse1)
      .impl("roll", &roll)
      .impl("_lazy_clone", [](const at::Tensor& self) { return self.clone(); })  // every clone is lazy here
      .impl("constant_pad_nd", &constant_pad)
      .impl("_native_batch_norm_legit", &batch_norm_with_statistics)
      .impl("_native_batch_norm_legit.no_stats", &batch_norm_without_statistics);
  for (const c10::DispatchKey key : {c10::DispatchKey::AutogradPrivateUse1, c10::DispatchKey::PrivateUse1}) {
    torch::Library& aten = library_for("aten", key);
    aten.impl("_fused_sdp_choice", &choose_attention);
    aten.impl("_thnn_fused_lstm_cell", &lstm_cell);
    aten.impl("_thnn_fused_gru_cell", &gru_cell);
    aten.impl("lstm_cell", &traceable_lstm_cell);
    aten.impl("gru_cell", &traceable_gru_cell);
    if (target().traits.has_gpu_flash_attention)
      aten.impl("_scaled_dot_product_flash_attention_for_cpu", &cuda_flash_attention);
    if (!target().traits.has_dropout_kernel) aten.impl("dropout", &cpu_dropout);
    for (const char* name : {"quantile", "quantile.out", "nanquantile", "nanquantile.out"}) {
      if (target().traits.raises_for_bad_values)
        aten.impl(name, torch::CppFunction::makeFromBoxedFunction<&checked_quantile>());
    }
    if (!target().traits.group_norm_takes_channels_last) aten.impl("group_norm", &contiguous_group_norm);
  }
  // It takes no generator, and is made of ops that do.
  if (!target().traits.has_dropout_kernel)
    library_for("aten", c10::DispatchKey::PrivateUse1).impl("native_dropout", &at::native::native_dropout_cpu);
}

}  // namespace braid
