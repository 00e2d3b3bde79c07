#include "register/aten/cudnn_layer.h"

#include <ATen/Context.h>
#include <ATen/core/functional.h>
#include <ATen/ops/_cudnn_rnn.h>
#include <ATen/ops/_cudnn_rnn_flatten_weight.h>
#include <ATen/ops/stack.h>

#include "backend/target/target.h"

namespace braid {
namespace {

/// As cudnnRNNMode_t numbers them.
constexpr std::array kCudnnModes{Cell::Relu, Cell::Tanh, Cell::Lstm, Cell::Gru};

}  // namespace

bool cudnn_takes(c10::ScalarType dtype) {
  return target().device().is_cuda() && at::detail::getCUDAHooks().compiledWithCuDNN() &&
         at::globalContext().userEnabledCuDNN() &&
         (dtype == c10::kHalf || dtype == c10::kFloat || dtype == c10::kDouble);
}

LayerResults run_in_cudnn(RecurrentLayer layer) {
  const bool is_lstm = layer.cell == Cell::Lstm, is_bidirectional = layer.directions.size() == 2;
  std::vector<at::Tensor> parameters;
  for (LayerDirection& direction : layer.directions) {
    for (const at::Tensor* parameter : direction.parameters()) {
      if (parameter->defined()) parameters.push_back(*parameter);
    }
  }
  const LayerDirection& first = layer.directions.front();
  const int64_t mode = std::ranges::find(kCudnnModes, layer.cell) - kCudnnModes.begin();
  const int64_t parameters_of_a_direction = std::ssize(parameters) / std::ssize(layer.directions);
  const int64_t units = first.hidden_weight.size(0) / gates_in(layer.cell);
  const int64_t projected = first.projection.defined() ? first.projection.size(0) : 0;
  // cuDNN wants all parameters in one buffer. Flattening also points its arguments at that, so it gets aliases of them.
  const at::Tensor flat = at::_cudnn_rnn_flatten_weight(
      c10::fmap(parameters, [](const at::Tensor& parameter) { return parameter.detach(); }), parameters_of_a_direction,
      layer.input.size(1), mode, units, projected, /*num_layers=*/1, /*batch_first=*/false, is_bidirectional);

  const auto stacked = [&](at::Tensor LayerDirection::*state) {
    return at::stack(c10::fmap(layer.directions, [&](const LayerDirection& direction) { return direction.*state; }));
  };
  const bool is_packed = layer.batch_sizes.front() != layer.batch_sizes.back();
  const at::Tensor input = is_packed ? layer.input : layer.input.unflatten(0, {-1, layer.batch_sizes.front()});
  const auto [output, hidden, cell, reserve, weights] =
      at::_cudnn_rnn(input.contiguous(), parameters, parameters_of_a_direction, flat, stacked(&LayerDirection::hidden),
                     is_lstm ? stacked(&LayerDirection::cell) : at::Tensor(), mode, units, projected, /*num_layers=*/1,
                     /*batch_first=*/false, /*dropout=*/0, /*train=*/c10::GradMode::is_enabled(), is_bidirectional,
                     is_packed ? layer.batch_sizes : c10::IntArrayRef(), /*dropout_state=*/{});
  return {output.flatten(0, -2), hidden.unbind(), is_lstm ? cell.unbind() : std::vector<at::Tensor>()};
}

}  // namespace braid
