#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lowering/graph.h"

namespace torch::jit {
struct Value;
}

namespace braid {

/// What a node's Lower calls. It builds a functional TorchScript graph, whose values are tensors, constants and
/// versions of storages, without showing TorchScript's headers to the caller.
class GraphBuilder {
 public:
  using Value = torch::jit::Value*;
  using Values = std::vector<Value>;
  using Keywords = std::vector<std::pair<std::string, Value>>;

  explicit GraphBuilder(std::vector<Buffer> buffers);
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;
  ~GraphBuilder();

  /// Starts the recorded op that the next builtin belongs to. An op with effects stays even if nothing uses it.
  void begin(Operation recorded, bool has_effects);

  /// The latest version of a buffer.
  Value& storage(int buffer);
  Value constant(const c10::IValue& value);
  Value list(const Values& tensors, bool optional_elements);
  /// A constant that names a view or a scalar of the run, for the attributes of non-native nodes.
  Value handle(const View& view);
  Value handle(ScalarRef scalar);

  /// Calls an ATen overload through LowerTSBuiltin. Only a fusible call is offered to the tensor expressions.
  Values builtin(const c10::FunctionSchema& schema, const Values& positional, const Keywords& keywords, bool fusible);
  /// Adds the node `braid::<name>`.
  Value non_native(const char* name, const Values& inputs);

  /// Removes dead code and flattens what is left.
  Graph finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace braid
