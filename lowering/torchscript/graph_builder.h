#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lowering/cost_model.h"
#include "lowering/graph.h"
#include "lowering/torchscript/pattern.h"

namespace torch::jit {
struct Value;
}

namespace braid {

struct ScriptGraph;

/// What a node's Lower calls. It builds a TorchScript graph without showing TorchScript's headers to the caller.
/// script_graph.h describes that graph.
class GraphBuilder {
 public:
  using Value = torch::jit::Value*;
  using Values = std::vector<Value>;

  /// What the trace knows of an op beyond its arguments.
  struct Facts {
    int position;
    std::string recorded_name;
    c10::ScalarType promoted;
    bool is_in_place, is_random;
    /// The numbers of the operands that it writes.
    std::vector<int64_t> written;
    /// One for each return value.
    std::vector<View> results;
  };

  explicit GraphBuilder(std::vector<Buffer> buffers);
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;
  ~GraphBuilder();

  Value constant(const c10::IValue& value);
  /// For an element of a list.
  Value missing_tensor();
  Value list(const Values& tensors, bool has_optional_elements);
  /// Adds the node `braid::<name>`. Each attribute is an integer or a list of them.
  Value non_native(const char* name, const Values& inputs,
                   std::initializer_list<std::pair<const char*, c10::IValue>> attributes);

  /// Calls a declared overload through LowerTSBuiltin, with a value for each argument of its schema. Throws if
  /// TorchScript does not find that very overload.
  Values builtin(const c10::FunctionSchema& schema, const Values& arguments);
  /// Calls any other op, into which no pass looks. It has at least one result, so that later nodes can depend on it.
  Values opaque(const c10::FunctionSchema& schema, const Values& arguments);
  /// Must follow each of those two, with any of its results.
  void describe(Value result, const Facts& facts);

  /// Keeps what leads to this storage.
  void add_output(Value storage);
  /// Runs the passes over the graph, and flattens what is left. Of several patterns that match, the first wins.
  Graph finish(c10::ArrayRef<Pattern> patterns, const CostModel& costs);

 private:
  std::unique_ptr<ScriptGraph> script_;
};

}  // namespace braid
