#pragma once

#include <ATen/core/stack.h>
#include <c10/util/FunctionRef.h>

#include "backend/calls/named_arguments.h"
#include "backend/trace/trace.h"

namespace braid {

/// A call of an ATen op on the backing device.
class Builtin final : public Routine, public std::enable_shared_from_this<Builtin> {
 public:
  /// Takes an input for each argument of the op's schema. The operator must outlive it.
  Builtin(const Operator& op, std::vector<Input> arguments) : op_(op), arguments_(std::move(arguments)) {}
  /// The op that was recorded at this position, for this run of the trace alone.
  static Builtin as_recorded(const Trace& trace, int position);

  std::string name() const override { return op_.schema().name(); }
  void run(Frame& frame) const override;
  const char* capture_obstacle() const override;
  /// These two are in builtin_axes.cpp.
  std::vector<CallAxis> axes(const CallStep& call) const override;
  std::optional<int64_t> work_to_repeat(const CallStep& call) const override;
  bool draws_random_numbers() const override { return op_.effects.is_random; }

  const Operator& op() const { return op_; }
  const std::vector<Input>& arguments() const { return arguments_; }
  /// Assumes: that argument is the same in every run.
  const c10::IValue& constant(size_t argument) const { return std::get<c10::IValue>(arguments_[argument]); }
  /// Takes a CallStep or an Operation.
  template <class Use>
  calls::NamedArguments named(const Use& use) const {
    return {op_, arguments_, use.operands, use.results};
  }
  /// A copy whose arguments refer to the operands of Summation::add. There the total replaces the op's start, or comes
  /// before the op's own tensors if it has none.
  std::shared_ptr<const Builtin> adding_to_total(bool has_start) const;
  /// A copy that reads a growing KV cache in place, without closing its gaps. Assumes: the op takes any strides.
  std::shared_ptr<const Builtin> reading_across_gaps() const;
  /// Replaces the stack with the op's arguments in one run. `operand_at` gives its k-th tensor.
  void bind_arguments(const Trace& trace, c10::function_ref<at::Tensor(size_t)> operand_at,
                      torch::jit::Stack& stack) const;

 private:
  void move_dropout_state_to_host(const Frame& frame, torch::jit::Stack& stack) const;
  void keep_results(const Frame& frame, const torch::jit::Stack& results, bool is_random) const;

  const Operator& op_;
  std::vector<Input> arguments_;
  bool reads_across_gaps_ = false;
};

/// The value in one run of an argument that is no tensor on the device.
c10::IValue value_in(const Trace& trace, const Input& input);

}  // namespace braid
