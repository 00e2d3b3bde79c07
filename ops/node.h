#pragma once

#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>

#include <string>
#include <utility>
#include <vector>

#include "lowering/torchscript/graph_builder.h"

namespace braid {

struct NodeParts {
  std::string name;
  /// Everything that a plan may depend on: the op's address, its pinned attributes, and its tensors' structure.
  std::vector<int64_t> structure = {};
  /// The dtype and rank of each tensor operand.
  std::vector<std::pair<c10::ScalarType, size_t>> operands = {};
  std::vector<std::pair<std::string, c10::IValue>> attributes = {};
  const c10::FunctionSchema* schema = nullptr;
};

/// An op with its structure, but without sizes, offsets or scalars. Nodes are interned, so traces compare them by
/// address.
class Node {
 public:
  using Values = GraphBuilder::Values;
  /// Makes the value of one argument, by its number in the schema.
  using Operands = c10::function_ref<GraphBuilder::Value(size_t)>;

  explicit Node(NodeParts parts);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  virtual ~Node() = default;

  static uint64_t hash_of(c10::IntArrayRef words);
  /// It is the same in every process.
  uint64_t hash() const { return hash_; }
  bool CanBeReused(c10::IntArrayRef structure) const { return structure == c10::IntArrayRef(parts_.structure); }
  virtual std::string ToString() const;

  /// Adds the op to the graph, and returns a value for each result. A node has its own attributes, and asks for every
  /// other argument. An in-place op lowers to its functional form.
  virtual Values Lower(GraphBuilder& builder, Operands operand) const = 0;

 protected:
  const NodeParts& parts() const { return parts_; }
  /// For the constructors of nodes with typed attributes.
  const c10::IValue& attribute(std::string_view name) const;

 private:
  NodeParts parts_;
  uint64_t hash_;
};

template <class T>
std::unique_ptr<Node> make_node(NodeParts parts) {
  return std::make_unique<T>(std::move(parts));
}

/// Any op that has no class of its own. It always runs as a builtin, so all its attributes are bound at each run.
class BoxedNode final : public Node {
 public:
  using Node::Node;
  Values Lower(GraphBuilder& builder, Operands operand) const override;
};

}  // namespace braid
