#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace braid {

at::Generator new_backing_generator();

/// A braid generator wraps one of the backing device. Reading or setting its state first runs the pending draws.
at::Generator new_generator();
const at::Generator& default_generator();

/// The backing generator behind a braid one, or behind the default one if it is null.
const at::Generator& backing_generator(const c10::GeneratorImpl* generator);

/// While it lasts, the backing device's default generator stands for Braid's. That serves the ops which take no
/// generator, such as attention with dropout, and CUDA graphs, which know only the default one.
class DefaultGeneratorScope {
 public:
  DefaultGeneratorScope();
  DefaultGeneratorScope(const DefaultGeneratorScope&) = delete;
  DefaultGeneratorScope& operator=(const DefaultGeneratorScope&) = delete;
  ~DefaultGeneratorScope();

 private:
  /// Not a copy, which could take the GIL.
  at::Generator& shared_;
  at::Generator saved_;
};

/// Calls a random op on backing tensors.
void call_random_op(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace braid
