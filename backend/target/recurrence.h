#pragma once

#include <ATen/core/Tensor.h>

/// The part of a recurrent layer that must go step by step. What does not depend on the state, such as the product of
/// the input and its weight, is done before for all steps at once.
namespace braid {

enum class Cell : uint8_t { Lstm, Gru, Tanh, Relu };

constexpr int64_t gates_in(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }

/// One direction of one layer, in float32. The *rows* are laid out as a packed sequence's: step by step, and within a
/// step by sequence. All tensors but the weights have adjacent columns. One that the layer lacks is undefined.
struct Sweep {
  Cell cell;
  bool is_reversed;
  /// How many sequences each time step has, as in a PackedSequence. The counts are positive and never increase.
  c10::IntArrayRef batch_sizes;

  /// PyTorch's `weight_hh` and `weight_hr`, and a GRU's `bias_hh`. Other cells have that bias in their gates already.
  at::Tensor weight = {}, projection = {}, bias = {};
  /// A row for each row of the input. Before the sweep it holds the input's contribution to the gates, and afterwards
  /// the gates' activations.
  at::Tensor gates = {};

  // What backward needs, again for each row. They are undefined if there will be none.
  /// The hidden state before that row's step.
  at::Tensor earlier_hidden = {};
  /// An LSTM's cell state before the step, or the hidden state's contribution to a GRU's candidate gate.
  at::Tensor kept = {};
  /// The hidden state before its projection.
  at::Tensor unprojected = {};
};

/// The values that flow through a sweep, or their gradients, which flow the other way.
struct SweepStates {
  /// A row for each sequence. They are updated in place.
  at::Tensor hidden, cell;
  /// The hidden state after each row's step.
  at::Tensor output;
};

/// What a backward sweep gives for each row. The weights' gradients are products of these.
struct SweepGradients {
  /// The gradients of the input's contribution to the gates, and of the hidden state's. They are different tensors only
  /// in a GRU.
  at::Tensor input_gates, hidden_gates;
  /// Of the hidden state after its projection.
  at::Tensor projected;
};

/// How a target runs sweeps, on backing tensors.
struct Sweeper {
  void (*forward)(const Sweep& sweep, const SweepStates& states);
  void (*backward)(const Sweep& sweep, const SweepStates& gradients, const SweepGradients& results);
};

}  // namespace braid
