#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace braid {

/// A braid generator wraps one of the backing device. Reading or setting its state first runs the pending draws.
at::Generator new_generator();
const at::Generator& default_generator();

/// The backing generator behind a braid one, or behind the default one if it is null.
const at::Generator& backing_generator(const c10::GeneratorImpl* generator);

/// Calls a random op on backing tensors. If it has no `generator` argument to say so, it still draws from Braid's
/// default generator and not from the host's.
void call_random_op(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace braid
