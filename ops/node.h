#pragma once

#include <ATen/core/ivalue.h>

#include <string>
#include <utility>
#include <vector>

#include "lowering/torchscript/graph_builder.h"

namespace braid {

struct NodeParts {
  std::string name;
  /// Everything that a plan may depend on: the op, its pinned attributes, and the structure of its tensors.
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

  explicit Node(NodeParts parts);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  virtual ~Node() = default;

  static uint64_t hash_of(c10::IntArrayRef words);
  uint64_t hash() const { return hash_; }
  bool CanBeReused(c10::IntArrayRef structure) const { return structure == c10::IntArrayRef(parts_.structure); }
  virtual std::string ToString() const;

  /// Takes a value for each argument of the schema and returns one for each result. An in-place op lowers to its
  /// functional form.
  virtual Values Lower(GraphBuilder& builder, const Values& arguments) const = 0;

 protected:
  const NodeParts& parts() const { return parts_; }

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
  Values Lower(GraphBuilder& builder, const Values& arguments) const override;
};

}  // namespace braid
