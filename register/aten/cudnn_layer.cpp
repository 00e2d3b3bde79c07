#include "register/aten/cudnn_layer.h"

#include <ATen/Context.h>
#include <ATen/core/functional.h>
#include <ATen/ops/_cudnn_init_dropout_state.h>
#include <ATen/ops/_cudnn_rnn.h>
#include <ATen/ops/_cudnn_rnn_flatten_weight.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <mutex>

#include "backend/target/backing.h"

namespace braid {
namespace {

/// As cudnnRNNMode_t numbers them.
constexpr std::array kCudnnModes{Cell::Relu, Cell::Tanh, Cell::Lstm, Cell::Gru};

/// cuDNN draws its masks from a state of its own, which all recurrent layers share. As in eager, that takes a seed from
/// the default generator at its first use after the generator has been seeded.
at::Tensor dropout_state(double probability) {
  static auto& mutex = *new std::mutex;
  static auto& state = *new at::Tensor;  // leaked: it would outlive the device
  const std::lock_guard lock(mutex);
  if (target().was_seeded_again(default_backing_generator())) state.reset();
  if (!state.defined()) {
    const c10::TensorOptions on_braid(braid_device());
    const auto seed = at::empty({}, on_braid.dtype(c10::kLong)).random_().item<int64_t>();
    const c10::InferenceMode may_be_saved_for_backward(false);
    state = at::_cudnn_init_dropout_state(probability, /*train=*/true, seed, on_braid.dtype(c10::kByte));
  }
  return state;
}

}  // namespace

bool cudnn_takes(c10::ScalarType dtype) {
  return target().device().is_cuda() && at::detail::getCUDAHooks().compiledWithCuDNN() &&
         at::globalContext().userEnabledCuDNN() &&
         (dtype == c10::kHalf || dtype == c10::kFloat || dtype == c10::kDouble ||
          (dtype == c10::kBFloat16 && at::detail::getCUDAHooks().supportsBFloat16RNNWithCuDNN()));
}

std::vector<at::Tensor> run_in_cudnn(const RecurrentStack& stack) {
  const bool is_lstm = stack.cell == Cell::Lstm, is_bidirectional = stack.directions == 2;
  const int64_t mode = std::ranges::find(kCudnnModes, stack.cell) - kCudnnModes.begin();
  const int64_t parameters_of_a_direction = std::ssize(stack.parameters) / (stack.layers * stack.directions);
  const int64_t width = stack.states.front().size(2), units = stack.states.back().size(2);
  const int64_t projected = width != units ? width : 0;
  // cuDNN wants all parameters in one buffer. Flattening also points its arguments at that, so it gets aliases of them.
  const at::Tensor flat = at::_cudnn_rnn_flatten_weight(
      c10::fmap(stack.parameters, [](const at::Tensor& parameter) { return parameter.detach(); }),
      parameters_of_a_direction, stack.input.size(-1), mode, units, projected, stack.layers, /*batch_first=*/false,
      is_bidirectional);

  const bool drops = stack.dropout > 0;
  const auto [output, hidden, cell, reserve, weights] = at::_cudnn_rnn(
      stack.input.contiguous(), stack.parameters, parameters_of_a_direction, flat, stack.states.front().contiguous(),
      is_lstm ? stack.states.back().contiguous() : at::Tensor(), mode, units, projected, stack.layers,
      /*batch_first=*/false, stack.dropout, /*train=*/drops || c10::GradMode::is_enabled(), is_bidirectional,
      stack.batch_sizes, drops ? dropout_state(stack.dropout) : at::Tensor());
  return is_lstm ? std::vector{output, hidden, cell} : std::vector{output, hidden};
}

}  // namespace braid
