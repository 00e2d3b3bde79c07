// aten::lstm, gru, rnn_tanh and rnn_relu. Each layer runs whole where it can, and otherwise ATen records each step.

#include <ATen/autocast_mode.h>
#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/stack.h>

#include <numeric>

#include "backend/target/backing.h"
#include "register/aten/cudnn_layer.h"
#include "register/registrations.h"

namespace braid {
namespace {

/// With fewer time steps, converting the weights to float32 does not pay. If no backward shares the copy, a layer also
/// needs one step for every kUnitsRepaidByAStep hidden units.
constexpr int64_t kFewestWidenedSteps = 8, kUnitsRepaidByAStep = 16;

/// The arguments of either overload: `input`, or `data` for packed sequences.
struct RecurrentCall {
  RecurrentCall(Cell kind, const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments)
      : cell(kind), input(arguments[0].toTensor()), is_packed(schema.overload_name() == "data") {
    const auto named = [&](const char* name) { return arguments[schema.argumentIndexWithName(name).value()]; };
    states = cell == Cell::Lstm ? named("hx").toTensorVector() : std::vector{named("hx").toTensor()};
    parameters = named("params").toTensorVector();
    has_biases = named("has_biases").toBool();
    layers = named("num_layers").toInt();
    directions = named("bidirectional").toBool() ? 2 : 1;
    dropout = named("train").toBool() ? named("dropout").toDouble() : 0;
    is_batch_first = !is_packed && named("batch_first").toBool();
    if (is_packed) sizes_of_batches = named("batch_sizes").toTensor();
  }

  Cell cell;
  at::Tensor input, sizes_of_batches;
  std::vector<at::Tensor> states, parameters;
  int64_t layers = 0, directions = 0;
  double dropout = 0;
  bool is_packed, has_biases = false, is_batch_first = false;
};

/// Sweeps are in float32. Eager gives a bfloat16 LSTM to oneDNN, which rounds less often than the ops of a step would,
/// so that may be widened. Its other layers round at each op.
bool has_dtype_for_sweeps(const RecurrentCall& call) {
  if (call.input.scalar_type() != c10::kBFloat16) return call.input.scalar_type() == c10::kFloat;
  if (call.cell != Cell::Lstm || call.is_packed || call.input.dim() != 3 || call.states.front().dim() != 3 ||
      call.states.front().sizes() != call.states.back().sizes())
    return false;
  const int64_t steps = call.input.size(call.is_batch_first ? 1 : 0), units = call.states.front().size(2);
  const bool trains = c10::GradMode::is_enabled() && std::ranges::any_of(call.parameters, &at::Tensor::requires_grad);
  return steps >= kFewestWidenedSteps && (trains || steps * kUnitsRepaidByAStep >= units);
}

bool has_plain_tensors(const RecurrentCall& call) {
  std::vector<at::Tensor> tensors = call.parameters;
  tensors.insert(tensors.end(), call.states.begin(), call.states.end());
  tensors.push_back(call.input);
  const auto is_dense_like_input = [&](const at::Tensor& tensor) {
    return tensor.defined() && tensor.is_privateuseone() && tensor.scalar_type() == call.input.scalar_type() &&
           tensor.layout() == c10::kStrided && !tensor.is_nested();
  };
  return !call.states.empty() && std::ranges::all_of(tensors, is_dense_like_input) && may_run_whole(tensors) &&
         std::ranges::all_of(tensors, [](const at::Tensor& tensor) { return tensor.numel() > 0; });
}

/// Empty if they are not those of a valid sequence.
std::vector<int64_t> batch_sizes_of(const RecurrentCall& call) {
  if (!call.is_packed) {
    if (call.input.dim() != 3) return {};
    const int64_t time = call.is_batch_first ? 1 : 0;
    std::vector<int64_t> sizes(call.input.size(time), call.input.size(1 - time));
    return sizes;
  }
  const at::Tensor& given = call.sizes_of_batches;
  if (call.input.dim() != 2 || !given.is_cpu() || given.scalar_type() != c10::kLong || given.dim() != 1 ||
      !given.is_contiguous() || !may_run_whole(given) || given.numel() == 0)
    return {};
  std::vector<int64_t> sizes(given.const_data_ptr<int64_t>(), given.const_data_ptr<int64_t>() + given.numel());
  const bool is_valid = std::ranges::is_sorted(sizes, std::greater()) && sizes.back() > 0 &&
                        sizes[0] <= call.input.size(0) && std::reduce(sizes.begin(), sizes.end()) == call.input.size(0);
  return is_valid ? sizes : std::vector<int64_t>();
}

/// Each layer's directions in turn. Empty if the sizes do not fit each other, which ATen then reports.
std::vector<LayerDirection> directions_of(const RecurrentCall& call, int64_t sequences) {
  const int64_t count = call.layers * call.directions;
  const auto fits_state = [&](const at::Tensor& state) {
    return state.dim() == 3 && state.size(0) == count && state.size(1) == sequences;
  };
  if (call.states.size() != (call.cell == Cell::Lstm ? 2 : 1) || !std::ranges::all_of(call.states, fits_state))
    return {};
  const int64_t width = call.states.front().size(2), units = call.states.back().size(2);
  const int64_t gates = gates_in(call.cell) * units;

  std::vector<LayerDirection> directions(count);
  size_t taken = 0;
  bool fits = true;
  const auto take = [&](at::Tensor& place, c10::IntArrayRef sizes) {
    fits = fits && taken < call.parameters.size() && call.parameters[taken].sizes() == sizes;
    if (fits) place = call.parameters[taken++];
  };
  for (int64_t k = 0; k < count; ++k) {
    LayerDirection& direction = directions[k];
    direction.hidden = call.states.front()[k];
    if (call.cell == Cell::Lstm) direction.cell = call.states.back()[k];
    take(direction.input_weight, {gates, k < call.directions ? call.input.size(-1) : width * call.directions});
    take(direction.hidden_weight, {gates, width});
    if (call.has_biases) take(direction.input_bias, {gates});
    if (call.has_biases) take(direction.hidden_bias, {gates});
    if (width != units) take(direction.projection, {width, units});
  }
  return fits && taken == call.parameters.size() ? directions : std::vector<LayerDirection>();
}

LayerResults run_in_float32(RecurrentLayer layer) {
  const c10::ScalarType dtype = layer.input.scalar_type();
  if (dtype == c10::kFloat) return run_whole(std::move(layer));
  const auto convert = [](at::Tensor& tensor, c10::ScalarType wanted) {
    if (tensor.defined()) tensor = tensor.to(wanted);
  };
  convert(layer.input, c10::kFloat);
  for (LayerDirection& direction : layer.directions) {
    convert(direction.hidden, c10::kFloat);
    convert(direction.cell, c10::kFloat);
    for (at::Tensor* parameter : direction.parameters()) convert(*parameter, c10::kFloat);
  }
  LayerResults results = run_whole(std::move(layer));
  convert(results.output, dtype);
  for (at::Tensor& state : results.hidden) convert(state, dtype);
  for (at::Tensor& state : results.cell) convert(state, dtype);
  return results;
}

/// As `run_in_cudnn`.
std::vector<at::Tensor> run_as_sweeps(const RecurrentCall& call, const at::Tensor& input,
                                      const std::vector<int64_t>& batch_sizes,
                                      const std::vector<LayerDirection>& directions) {
  at::Tensor rows = input.flatten(0, -2);
  std::vector<at::Tensor> hidden, cell;
  for (auto first = directions.begin(); first != directions.end(); first += call.directions) {
    if (first != directions.begin() && call.dropout != 0) rows = at::dropout(rows, call.dropout, /*train=*/true);
    const LayerResults results = run_in_float32({call.cell, batch_sizes, rows, {first, first + call.directions}});
    rows = results.output;
    hidden.insert(hidden.end(), results.hidden.begin(), results.hidden.end());
    cell.insert(cell.end(), results.cell.begin(), results.cell.end());
  }
  if (!call.is_packed) rows = at::_unsafe_view(rows, {std::ssize(batch_sizes), batch_sizes[0], rows.size(1)});
  std::vector results{rows, at::stack(hidden)};
  if (!cell.empty()) results.push_back(at::stack(cell));
  return results;
}

/// Nothing if the layers cannot run whole.
std::optional<std::vector<at::Tensor>> run_layers(const RecurrentCall& call) {
  if (!has_plain_tensors(call)) return std::nullopt;
  const bool uses_cudnn = cudnn_takes(call.input.scalar_type());
  if (!uses_cudnn && (target().sweeper() == nullptr || !has_dtype_for_sweeps(call))) return std::nullopt;
  const std::vector<int64_t> batch_sizes = batch_sizes_of(call);
  if (batch_sizes.empty()) return std::nullopt;
  const std::vector<LayerDirection> directions = directions_of(call, batch_sizes[0]);
  if (directions.empty()) return std::nullopt;

  const at::Tensor input = call.is_batch_first ? call.input.transpose(0, 1) : call.input;
  std::vector<at::Tensor> results =
      uses_cudnn ? run_in_cudnn({call.cell, input, call.is_packed ? batch_sizes : std::vector<int64_t>(), call.states,
                                 call.parameters, call.layers, call.directions, call.dropout})
                 : run_as_sweeps(call, input, batch_sizes, directions);
  if (call.is_batch_first) results[0] = results[0].transpose(0, 1);
  return results;
}

/// Eager gives cuDNN float16, whichever dtype autocast has.
std::optional<std::vector<at::Tensor>> run_layers_under_autocast(RecurrentCall call) {
  if (!cudnn_takes(call.input.scalar_type()) || !may_run_whole(call.input)) return std::nullopt;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastPrivateUse1);
  const auto narrow = [](at::Tensor& tensor) {
    if (tensor.defined() && tensor.is_floating_point() && tensor.scalar_type() != c10::kDouble)
      tensor = tensor.to(c10::kHalf);
  };
  narrow(call.input);
  std::ranges::for_each(call.states, narrow);
  std::ranges::for_each(call.parameters, narrow);
  return run_layers(call);
}

template <Cell kCell>
void recurrent_op(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const size_t count = op.schema().arguments().size();
  // ATen reads the sizes of a packed sequence through their address, whatever their device.
  if (const std::optional<int> position = op.schema().argumentIndexWithName("batch_sizes")) {
    c10::IValue& batch_sizes = torch::jit::peek(*stack, *position, count);
    if (batch_sizes.toTensor().is_privateuseone()) batch_sizes = batch_sizes.toTensor().cpu();
  }
  const RecurrentCall call(kCell, op.schema(), torch::jit::last(*stack, count));
  const std::optional<std::vector<at::Tensor>> results =
      at::autocast::is_autocast_enabled(kBraid) ? run_layers_under_autocast(call) : run_layers(call);
  if (!results) return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
  torch::jit::drop(*stack, count);
  stack->insert(stack->end(), results->begin(), results->end());
}

template <Cell kCell>
void register_overloads(torch::Library& aten, const char* name) {
  for (const char* overload : {".input", ".data"})
    aten.impl(c10::str(name, overload).c_str(), torch::CppFunction::makeFromBoxedFunction<&recurrent_op<kCell>>());
}

}  // namespace

void register_recurrent_ops() {
  for (const c10::DispatchKey key : {c10::DispatchKey::AutogradPrivateUse1, c10::DispatchKey::PrivateUse1}) {
    torch::Library& aten = library_for("aten", key);
    register_overloads<Cell::Lstm>(aten, "lstm");
    register_overloads<Cell::Gru>(aten, "gru");
    register_overloads<Cell::Tanh>(aten, "rnn_tanh");
    register_overloads<Cell::Relu>(aten, "rnn_relu");
  }
}

}  // namespace braid
