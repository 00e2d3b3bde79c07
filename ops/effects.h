#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

#include "ops/op_facts.h"

namespace braid {

/// What an overload does that its schema does not say: the facts of its row, with what follows from ATen's tags.
struct Effects : OpFacts {
  /// It draws from a generator, unless it has a dropout probability and that is zero.
  bool is_random = false;
  /// The numbers of the arguments that `reads_dropout_state_on_host` and `writes_running_statistics` speak of.
  std::vector<size_t> dropout_state_on_host, unannounced_writes;
};

Effects effects_of(const c10::OperatorHandle& op);

}  // namespace braid
