#include "register/aten/recurrent_layer.h"

#include <ATen/TensorOperators.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/gru_native.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/rnn_relu_native.h>
#include <ATen/ops/rnn_tanh_native.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "backend/record/sweeps.h"
#include "backend/record/watcher.h"
#include "register/aten/tracers.h"

namespace braid {
namespace {

using torch::autograd::AutogradContext;
using TensorVector = std::vector<at::Tensor>;

const Operator& operator_of(Cell cell) {
  const auto named = [](const char* name) {
    return Operator(c10::Dispatcher::singleton().findSchemaOrThrow(name, "input"));
  };
  static const auto& operators =
      *new std::array{named("aten::lstm"), named("aten::gru"), named("aten::rnn_tanh"), named("aten::rnn_relu")};
  return operators.at(static_cast<size_t>(cell));
}

/// Every place for a tensor, whether it has one or not.
std::vector<at::Tensor*> places_in(RecurrentLayer& layer) {
  std::vector<at::Tensor*> places{&layer.input};
  for (LayerDirection& direction : layer.directions) {
    places.insert(places.end(), {&direction.hidden, &direction.cell});
    std::ranges::copy(direction.parameters(), std::back_inserter(places));
  }
  return places;
}

/// Autograd numbers a layer's inputs in this order.
std::vector<at::Tensor*> inputs_of(RecurrentLayer& layer) {
  std::vector<at::Tensor*> inputs = places_in(layer);
  std::erase_if(inputs, [](const at::Tensor* tensor) { return !tensor->defined(); });
  return inputs;
}

TensorVector values_at(const std::vector<at::Tensor*>& places) {
  return c10::fmap(places, [](const at::Tensor* tensor) { return *tensor; });
}

/// The output, then each direction's hidden state, then each one's cell state.
TensorVector as_list(const LayerResults& results) {
  TensorVector list{results.output};
  list.insert(list.end(), results.hidden.begin(), results.hidden.end());
  list.insert(list.end(), results.cell.begin(), results.cell.end());
  return list;
}

LayerResults from_list(at::TensorList list, size_t directions) {
  return {list[0], list.slice(1, directions).vec(), list.slice(1 + directions).vec()};
}

at::Tensor dense_copy(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.clone(c10::MemoryFormat::Contiguous) : tensor;
}

/// What a forward sweep leaves for the backward one.
std::array<at::Tensor*, 4> traces_in(Sweep& sweep) {
  return {&sweep.gates, &sweep.earlier_hidden, &sweep.kept, &sweep.unprojected};
}

Sweep sweep_of(const RecurrentLayer& layer, size_t direction) {
  return {.cell = layer.cell,
          .is_reversed = direction == 1,
          .batch_sizes = layer.batch_sizes,
          .weight = layer.directions[direction].hidden_weight,
          .projection = layer.directions[direction].projection};
}

Sweep forward_sweep_of(const RecurrentLayer& layer, size_t direction, bool has_backward) {
  const LayerDirection& own = layer.directions[direction];
  Sweep sweep = sweep_of(layer, direction);
  at::Tensor bias = own.input_bias;
  if (bias.defined() && layer.cell == Cell::Gru) sweep.bias = own.hidden_bias.contiguous();
  if (bias.defined() && layer.cell != Cell::Gru) bias = bias + own.hidden_bias;
  sweep.gates = at::linear(layer.input, own.input_weight, bias).contiguous();
  if (!has_backward) return sweep;
  const int64_t rows = layer.input.size(0), units = sweep.gates.size(1) / gates_in(layer.cell);
  sweep.earlier_hidden = layer.input.new_empty({rows, own.hidden.size(1)});
  if (gates_in(layer.cell) > 1) sweep.kept = layer.input.new_empty({rows, units});
  if (own.projection.defined()) sweep.unprojected = layer.input.new_empty({rows, units});
  return sweep;
}

/// Appends the sweeps' traces to `saved`, unless that is null.
LayerResults sweep_layer(const RecurrentLayer& layer, TensorVector* saved) {
  const int64_t width = layer.directions[0].hidden.size(1);
  LayerResults results{layer.input.new_empty({layer.input.size(0), width * std::ssize(layer.directions)}), {}, {}};
  for (int64_t k = 0; k < std::ssize(layer.directions); ++k) {
    const LayerDirection& own = layer.directions[k];
    Sweep sweep = forward_sweep_of(layer, k, saved != nullptr);
    const SweepStates states{dense_copy(own.hidden), dense_copy(own.cell), results.output.narrow(1, k * width, width)};
    sweep_at_once(operator_of(layer.cell), sweep, states);
    results.hidden.push_back(states.hidden);
    if (states.cell.defined()) results.cell.push_back(states.cell);
    if (saved == nullptr) continue;
    for (const at::Tensor* trace : traces_in(sweep)) saved->push_back(*trace);
  }
  return results;
}

/// The same layer as ATen's ops for each step, which autograd can differentiate any number of times.
LayerResults step_through(RecurrentLayer& layer) {
  TensorVector parameters, hidden, cell;
  for (LayerDirection& direction : layer.directions) {
    hidden.push_back(direction.hidden);
    cell.push_back(direction.cell);
    for (const at::Tensor* parameter : direction.parameters()) {
      if (parameter->defined()) parameters.push_back(*parameter);
    }
  }
  const auto with_states = [&](const auto& function, const auto& states) {
    return function(layer.input, at::tensor(layer.batch_sizes), states, parameters,
                    layer.directions[0].input_bias.defined(), /*num_layers=*/1, /*dropout=*/0, /*train=*/true,
                    /*bidirectional=*/layer.directions.size() == 2);
  };
  if (layer.cell == Cell::Lstm) {
    const auto [output, last_hidden, last_cell] = with_states(
        [](const auto&... all) { return at::native::lstm(all...); }, TensorVector{at::stack(hidden), at::stack(cell)});
    return {output, last_hidden.unbind(), last_cell.unbind()};
  }
  const auto [output, last_hidden] = with_states(
      [&](const auto&... all) {
        if (layer.cell == Cell::Gru) return at::native::gru(all...);
        return layer.cell == Cell::Tanh ? at::native::rnn_tanh(all...) : at::native::rnn_relu(all...);
      },
      at::stack(hidden));
  return {output, last_hidden.unbind(), {}};
}

/// The layer's tensors become their gradients, or undefined where none is wanted.
void differentiate_by_steps(RecurrentLayer& layer, const std::vector<bool>& is_wanted, const TensorVector& of_results) {
  const bool builds_graph = c10::GradMode::is_enabled();
  const c10::AutoGradMode with_gradients(true);
  const std::vector<at::Tensor*> inputs = inputs_of(layer);
  TensorVector wanted;
  for (size_t k = 0; k < inputs.size(); ++k) {
    // An alias gets only the gradient of this use, even if one tensor is passed twice.
    if (is_wanted[k]) wanted.push_back(*inputs[k] = inputs[k]->alias());
  }
  const TensorVector results = as_list(step_through(layer));
  TensorVector differentiable, of_differentiable;
  for (size_t k = 0; k < results.size(); ++k) {
    if (!results[k].requires_grad()) continue;
    differentiable.push_back(results[k]);
    of_differentiable.push_back(of_results[k]);
  }
  const TensorVector found = torch::autograd::grad(differentiable, wanted, of_differentiable, builds_graph,
                                                   builds_graph, /*allow_unused=*/true);
  auto next = found.begin();
  for (size_t k = 0; k < inputs.size(); ++k) *inputs[k] = is_wanted[k] ? *next++ : at::Tensor();
}

/// Replaces all the layer's tensors with their gradients. Unwanted ones are only recorded, and dropped before they run.
void differentiate_by_sweeps(RecurrentLayer& layer, at::TensorList traces, const LayerResults& of_results) {
  const at::Tensor of_output = of_results.output.contiguous();
  const int64_t width = layer.directions[0].hidden.size(1);
  std::vector<std::pair<Sweep, SweepGradients>> sweeps;
  const at::Tensor* next_trace = traces.begin();
  // Run all sweeps before recording the other ops, since each sweep flushes what has been recorded.
  for (int64_t k = 0; k < std::ssize(layer.directions); ++k) {
    auto& [sweep, of] = sweeps.emplace_back(sweep_of(layer, k), SweepGradients());
    for (at::Tensor* trace : traces_in(sweep)) {
      if (next_trace->defined()) *trace = next_trace->contiguous();  // a hook on saved tensors may have moved it
      ++next_trace;
    }
    of.input_gates = sweep.gates.new_empty(sweep.gates.sizes());
    of.hidden_gates = layer.cell == Cell::Gru ? sweep.gates.new_empty(sweep.gates.sizes()) : of.input_gates;
    if (sweep.projection.defined()) of.projected = sweep.gates.new_empty(sweep.earlier_hidden.sizes());
    LayerDirection& own = layer.directions[k];
    own.hidden = dense_copy(of_results.hidden[k]);
    if (own.cell.defined()) own.cell = dense_copy(of_results.cell[k]);
    sweep_backward_at_once(operator_of(layer.cell), sweep,
                           {own.hidden, own.cell, of_output.narrow(1, k * width, width)}, of);
  }
  at::Tensor of_input;
  for (size_t k = 0; k < sweeps.size(); ++k) {
    const auto& [sweep, of] = sweeps[k];
    LayerDirection& own = layer.directions[k];
    of_input = k == 0 ? of.input_gates.mm(own.input_weight) : of_input + of.input_gates.mm(own.input_weight);
    own.input_weight = of.input_gates.t().mm(layer.input);
    own.hidden_weight = of.hidden_gates.t().mm(sweep.earlier_hidden);
    if (own.projection.defined()) own.projection = of.projected.t().mm(sweep.unprojected);
    if (!own.input_bias.defined()) continue;
    own.input_bias = of.input_gates.sum(0);
    own.hidden_bias = layer.cell == Cell::Gru ? of.hidden_gates.sum(0) : own.input_bias.clone();
  }
  layer.input = of_input;
}

class WholeLayer : public torch::autograd::Function<WholeLayer> {
 public:
  /// The list repeats the layer's inputs, where autograd can find them.
  static TensorVector forward(AutogradContext* context, at::TensorList /*inputs*/, RecurrentLayer* layer) {
    TensorVector saved = values_at(places_in(*layer));
    const LayerResults results = sweep_layer(*layer, &saved);
    context->save_for_backward(saved);
    context->saved_data["cell"] = static_cast<int64_t>(layer->cell);
    context->saved_data["batch_sizes"] = layer->batch_sizes;
    context->saved_data["directions"] = std::ssize(layer->directions);
    return as_list(results);
  }

  static TensorVector backward(AutogradContext* context, const TensorVector& of_results) {
    RecurrentLayer layer{static_cast<Cell>(context->saved_data["cell"].toInt()),
                         context->saved_data["batch_sizes"].toIntVector(),
                         {},
                         std::vector<LayerDirection>(context->saved_data["directions"].toInt())};
    const TensorVector saved = context->get_saved_variables();
    const std::vector<at::Tensor*> places = places_in(layer);
    for (size_t k = 0; k < places.size(); ++k) *places[k] = saved[k];
    const std::vector<at::Tensor*> inputs = inputs_of(layer);
    std::vector<bool> is_wanted;
    for (size_t k = 0; k < inputs.size(); ++k) is_wanted.push_back(context->needs_input_grad(k));

    const c10::impl::ExcludeDispatchKeyGuard as_in_forward(c10::autocast_dispatch_keyset);
    if (c10::GradMode::is_enabled() || !may_run_whole(of_results)) {
      differentiate_by_steps(layer, is_wanted, of_results);
    } else {
      differentiate_by_sweeps(layer, at::TensorList(saved).slice(places.size()),
                              from_list(of_results, layer.directions.size()));
    }
    TensorVector gradients;
    for (size_t k = 0; k < inputs.size(); ++k) gradients.push_back(is_wanted[k] ? *inputs[k] : at::Tensor());
    gradients.emplace_back();  // for the layer itself
    return gradients;
  }
};

}  // namespace

bool may_run_whole(at::TensorList tensors) {
  const auto is_plain = [](const at::Tensor& tensor) {
    return !at::isTensorSubclassLike(tensor) && !tensor._fw_grad(/*level=*/0).defined() && !tensor.is_neg() &&
           !tensor._is_zerotensor();
  };
  return Watcher::current() == nullptr && !tracer_expects_parts() &&
         !c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerFrontMode) &&
         std::ranges::all_of(tensors, is_plain);
}

LayerResults run_whole(RecurrentLayer layer) {
  const TensorVector inputs = values_at(inputs_of(layer));
  if (!c10::GradMode::is_enabled() || std::ranges::none_of(inputs, &at::Tensor::requires_grad))
    return sweep_layer(layer, nullptr);
  return from_list(WholeLayer::apply(at::TensorList(inputs), &layer), layer.directions.size());
}

}  // namespace braid
