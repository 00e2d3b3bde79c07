#pragma once

#include "register/aten/recurrent_layer.h"

namespace braid {

/// Whether eager would give a recurrent layer of this dtype to cuDNN.
bool cudnn_takes(c10::ScalarType dtype);

/// Runs the layer as cuDNN's op, whose backward autograd knows.
/// Assumes: `may_run_whole`, `cudnn_takes`, and the tensors are of sizes that fit each other.
LayerResults run_in_cudnn(RecurrentLayer layer);

}  // namespace braid
