#pragma once

#include "register/aten/recurrent_layer.h"

namespace braid {

/// Whether eager would give a recurrent layer of this dtype to cuDNN.
bool cudnn_takes(c10::ScalarType dtype);

/// The arguments of a whole LSTM, GRU or plain RNN.
struct RecurrentStack {
  Cell cell;
  /// Time is its first dimension, unless it holds the rows of a packed sequence with these batch sizes.
  at::Tensor input;
  std::vector<int64_t> batch_sizes;
  /// Only an LSTM has a second state, that of its cells.
  std::vector<at::Tensor> states, parameters;
  int64_t layers, directions;
  /// 0 outside training.
  double dropout;
};

/// Runs all its layers as one op of cuDNN's, whose backward autograd knows, and which draws eager's masks between them.
/// Returns the output and the last states.
/// Assumes: `may_run_whole`, `cudnn_takes`, and the tensors are of sizes that fit each other.
std::vector<at::Tensor> run_in_cudnn(const RecurrentStack& stack);

}  // namespace braid
