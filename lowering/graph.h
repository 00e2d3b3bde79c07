#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <string>
#include <variant>
#include <vector>

#include "lowering/view.h"

namespace braid {

/// A number that is bound at each run: an index into the run's scalars.
struct ScalarRef {
  int index;
  c10::ScalarType dtype;
};

using Input = std::variant<c10::IValue, View, std::vector<View>, ScalarRef>;

/// One recorded op that survived the TorchScript passes.
struct Operation {
  /// Its place in the trace, by which a plan calls it as a builtin.
  int position = 0;
  std::string recorded_name;
  /// The functional overload that it lowered to, as in "add.Tensor". Empty if it can only be a builtin.
  std::string name;
  const c10::FunctionSchema* schema = nullptr;
  std::vector<Input> arguments;
  /// Where each return value goes; a buffer of -1 stands for an undefined tensor.
  std::vector<View> results;
  /// The dtype that eager's type promotion gives the operands.
  c10::ScalarType promoted = c10::ScalarType::Undefined;

  /// The buffers of the op as it was recorded: one for each tensor operand and each fresh result.
  std::vector<int> operand_buffers, result_buffers;
  std::vector<bool> operand_written;
  /// Another op with equal arguments gives the same results, at every run of the plan.
  bool can_merge = false;

  /// The positions of other recorded ops whose work it does too.
  std::vector<int> absorbed = {};
  /// It is an addmm that also applies a ReLU.
  bool applies_relu = false;
};

struct Buffer {
  Sym bytes;
  /// It has contents before the graph runs.
  bool is_input = false;
  /// A tensor still refers to it after the graph has run.
  bool is_live = false;
};

/// Operations in program order over numbered buffers, one for each storage that the trace touched.
struct Graph {
  std::vector<Buffer> buffers;
  std::vector<Operation> operations;
};

}  // namespace braid
