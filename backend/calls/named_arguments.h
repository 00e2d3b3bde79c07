#pragma once

#include <string_view>

#include "lowering/graph.h"
#include "ops/operator.h"

/// This folder describes each kind of heavy call (GEMM, convolution, attention, scatter, topk) in one form, whichever
/// ATen op asked for it. A description refers to the views and arguments that it was made from, and must not outlive
/// them.
namespace braid::calls {

/// One call's arguments and results, by the roles that the op's row gives them.
class NamedArguments {
 public:
  NamedArguments(const Operator& op, c10::ArrayRef<Input> arguments, c10::ArrayRef<Operand> operands,
                 c10::ArrayRef<View> results)
      : op_(op), arguments_(arguments), operands_(operands), results_(results) {}

  Computes kind() const { return op_.effects.computes; }

  /// Null if the op has no such argument.
  const Input* input(std::string_view role) const;
  /// Null unless it is the same in every run.
  const c10::IValue* constant(std::string_view role) const;
  /// Null unless it is a tensor on the device.
  const View* view(std::string_view role) const;
  /// For a list of tensors. A missing element is null.
  c10::SmallVector<const View*, 2> views(std::string_view role) const;
  /// Whether a factor such as `alpha` is absent, or its default of 1.
  bool is_one(std::string_view role) const;

  /// Null if nothing needs it.
  const View* result(size_t index) const;
  /// The operand that the call updates in place of giving a result, or null.
  const View* updated() const;
  /// The first result, or else the operand that is updated in place, or null.
  const View* destination() const { return result(0) != nullptr ? result(0) : updated(); }

 private:
  const Operator& op_;
  c10::ArrayRef<Input> arguments_;
  c10::ArrayRef<Operand> operands_;
  c10::ArrayRef<View> results_;
};

/// Gives mutable access to an operand's view that a description refers to, for a pass that changes it.
inline View& view_in(std::vector<Operand>& operands, const View& found) {
  return std::ranges::find(operands, &found, [](const Operand& operand) { return &operand.view; })->view;
}

/// The value that a size has in one run.
using SizeOf = c10::function_ref<int64_t(Sym)>;

/// As a float, since counts of work are multiplied further.
double elements_in(const View& view, SizeOf size_of);

}  // namespace braid::calls
