#pragma once

#include <vector>

#include "ops/operator.h"

namespace braid {

/// How to rebuild one argument of a recorded call.
struct Argument {
  enum class Kind : uint8_t { Constant, Tensor, Tensors, OptionalTensors, Number, HostTensor, Generator };
  Kind kind = Kind::Constant;
  c10::IValue constant;
  /// For a list, which of its elements are tensors. Each takes the call's next operand.
  std::vector<bool> is_present;
  /// Of a tensor, a number or a setting. A Number or HostTensor takes the call's next scalar.
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  bool is_wrapped_number = false;
};

struct Return {
  enum class Kind : uint8_t { Fresh, Argument, Constant };
  Kind kind = Kind::Constant;
  /// Into Call::results, or the schema's arguments.
  size_t index = 0;
  c10::IValue constant;
};

/// Everything that calls with one signature share. It is made once, and then found by the signature's words.
struct Call {
  /// Describes the arguments. Results and the node are filled in by whoever learns them.
  Call(const Operator& called, c10::ArrayRef<c10::IValue> stack);

  /// Adds the next return value.
  void add_fresh_result(Layout layout);
  /// The key of its Node, for the results added so far.
  std::vector<int64_t> structure() const;
  std::unique_ptr<Node> make_node() const;

  /// Null if the op has no such argument.
  const Argument* argument_named(std::string_view name) const;
  /// The number among the operands of an argument that is one tensor on the device.
  std::optional<size_t> operand_named(std::string_view name) const;
  /// How many operands and how many scalars the arguments before this one take.
  std::pair<size_t, size_t> taken_before(const Argument& argument) const;
  bool takes_any_values() const { return requirements && requirements->empty(); }

  const Operator* op;
  std::vector<Argument> arguments;
  std::vector<Layout> operands, results;
  std::vector<bool> is_written;
  std::vector<int64_t> result_bytes;
  std::vector<Return> returns;
  c10::ScalarType promoted = c10::ScalarType::Undefined;
  bool writes = false, is_random = false;
  /// False if something that the signature's words show rules out deferring it.
  bool is_recordable = true;
  Requirements requirements;

  const Node* node = nullptr;
  std::vector<int64_t> words;
  /// Layout::append_dims of the operands and then the results.
  std::vector<int64_t> dims;
  uint64_t dims_hash = 0;
  /// What each operand needs of its storage, past its offset.
  std::vector<int64_t> operand_bytes;
  /// Never reused, unlike the address.
  int64_t id = 0;
};

/// Whether a result of this size is much larger than all that the call reads, and could be made a part at a time.
bool widens(const Call& call, int64_t result_bytes);

/// Whether the call writes to an argument, by its schema or by the effects table.
bool writes_argument(const Operator& op, c10::ArrayRef<c10::IValue> stack, size_t argument);
/// Whether the call reads that argument on the host, unless a CUDA graph is being captured.
bool reads_on_host(const Operator& op, c10::ArrayRef<c10::IValue> stack, size_t argument);

bool draws_random_numbers(const Operator& op, c10::ArrayRef<c10::IValue> stack);

}  // namespace braid
