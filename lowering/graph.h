#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <string>
#include <variant>
#include <vector>

#include "lowering/routine.h"

namespace braid {

/// One of a call's operands, by its number.
struct TensorRef {
  int operand;
};

struct TensorListRef {
  /// -1 stands for a missing element.
  std::vector<int> operands;
  bool has_optional_elements;
};

/// A number that is bound at each run: an index into the run's scalars.
struct ScalarRef {
  /// How the op was given it, which bears on type promotion. The 2 in `x + 2` arrives as a wrapped number.
  enum class Form : uint8_t { Number, HostTensor, WrappedNumber };
  int index;
  c10::ScalarType dtype;
  Form form = Form::Number;
};

/// An index into the run's generators.
struct GeneratorRef {
  int index;
};

/// An argument that no plan may depend on, such as a list of sizes. Each run takes it from the op that it recorded.
struct AttributeRef {
  int position, argument;
};

/// One argument of an op. An IValue is the same in every run.
using Input = std::variant<c10::IValue, TensorRef, TensorListRef, ScalarRef, GeneratorRef, AttributeRef>;

/// One op of the TorchScript graph, with the views that its edges stand for.
struct Operation {
  /// Its place in the trace.
  int position = 0;
  /// The overload that was recorded, as in "add_.Tensor".
  std::string recorded_name;
  /// The functional overload that it lowered to, as in "add.Tensor", and its schema. Only declared ops have them.
  std::string name;
  const c10::FunctionSchema* schema = nullptr;
  std::vector<Input> arguments;
  std::vector<Operand> operands;
  /// Where each return value goes. One that is undefined or unused has no buffer.
  std::vector<View> results;
  /// Its one result is its first operand.
  bool is_in_place = false;
  /// Its builtin gives the same answers whichever of its tensors are channels-last.
  bool takes_channels_last = false;
  /// The opposite: no pass may change its tensors' strides, because that could change its last bits.
  bool keeps_its_strides = false;
  /// The dtype that eager's type promotion gives the operands.
  c10::ScalarType promoted = c10::ScalarType::Undefined;
  /// The positions of other recorded ops whose work it does too.
  std::vector<int> absorbed;
  /// What runs it if it is not fused: `implemented`, which tries the target's implementations, or if that is null,
  /// `builtin`.
  std::shared_ptr<const Routine> builtin, implemented;
  /// Set if a pattern has given it to a library, in which case it is never fused.
  std::shared_ptr<const Routine> library_routine;
  /// Set if it must stay a call. The text is the reason that users are shown.
  const char* refusal = nullptr;
};

struct Buffer {
  /// Whether its tensor had values before the run, here or in another buffer.
  bool predates_run() const { return is_input || is_kept; }

  Sym bytes;
  /// It has contents before the graph runs.
  bool is_input = false;
  /// A tensor still refers to it after the graph has run.
  bool is_live = false;
  /// It is a part of a streamed value, and carries nothing from one block of its loop to the next.
  bool is_block = false;
  /// The graph's buffer that this one replaces, in whole or in part, or -1.
  int stands_for = -1;
  /// It holds a tensor that existed before the run and outlives it. A run that fails must leave that tensor with a
  /// value that it really had. So each write to it is either done whole by one step, or goes to another buffer.
  bool is_kept = false;
  /// For a kept buffer, the next buffer that holds its tensor, or -1.
  int moves_to = -1;
};

/// Operations in program order over numbered buffers, one for each storage that the trace touched.
struct Graph {
  std::vector<Buffer> buffers;
  std::vector<Operation> operations;
};

}  // namespace braid
