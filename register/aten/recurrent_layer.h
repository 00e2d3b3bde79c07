#pragma once

#include "backend/target/recurrence.h"
#include "ops/operator.h"

namespace braid {

/// The tensors of one direction of a recurrent layer. Those that it lacks are undefined.
struct LayerDirection {
  /// In the order of PyTorch's lists of parameters.
  std::array<at::Tensor*, 5> parameters() {
    return {&input_weight, &hidden_weight, &input_bias, &hidden_bias, &projection};
  }

  /// The states from which it starts.
  at::Tensor hidden = {}, cell = {};
  at::Tensor input_weight = {}, hidden_weight = {}, input_bias = {}, hidden_bias = {}, projection = {};
};

/// One layer of an LSTM, a GRU or a plain RNN, on the rows of a packed sequence.
struct RecurrentLayer {
  Cell cell;
  std::vector<int64_t> batch_sizes;
  at::Tensor input;
  /// The second, if there is one, goes from the last step to the first.
  std::vector<LayerDirection> directions;
};

struct LayerResults {
  at::Tensor output;
  /// The last states of each direction. Only an LSTM has the second.
  std::vector<at::Tensor> hidden, cell;
};

/// False if something must see the ops of each step: a capture, a tracer, a dispatch mode, a transform of `torch.func`
/// or forward-mode differentiation.
bool may_run_whole(at::TensorList tensors);

/// Runs the layer as one node of autograd, around a sweep for each direction.
/// Assumes: `may_run_whole`, the target has a sweeper, and the tensors are float32 and of sizes that fit each other.
LayerResults run_whole(RecurrentLayer layer);

}  // namespace braid
