#pragma once

#include <ATen/core/stack.h>
#include <c10/util/FunctionRef.h>

#include "backend/trace/trace.h"
#include "lowering/graph.h"

namespace braid {

/// A call of an ATen op on the backing device.
class Builtin final : public Routine {
 public:
  /// Takes an input for each argument of the op's schema. The operator must outlive it.
  Builtin(const Operator& op, std::vector<Input> arguments) : op_(op), arguments_(std::move(arguments)) {}
  /// The op that was recorded at this position, for this run of the trace alone.
  static Builtin as_recorded(const Trace& trace, int position);

  std::string name() const override { return op_.schema().name(); }
  void run(Frame& frame) const override;
  const char* capture_obstacle() const override;

  const std::vector<Input>& arguments() const { return arguments_; }
  /// Replaces the stack with the op's arguments in one run. `operand_at` gives its k-th tensor.
  void bind_arguments(const Trace& trace, c10::function_ref<at::Tensor(size_t)> operand_at,
                      torch::jit::Stack& stack) const;

 private:
  void move_dropout_state_to_host(const Frame& frame, torch::jit::Stack& stack) const;
  void keep_results(const Frame& frame, const torch::jit::Stack& results, bool is_random) const;

  const Operator& op_;
  std::vector<Input> arguments_;
};

}  // namespace braid
