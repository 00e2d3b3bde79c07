#include "ops/node.h"

#include <algorithm>
#include <sstream>

namespace braid {

Node::Node(NodeParts parts) : parts_(std::move(parts)) {
  std::vector<int64_t> without_address = parts_.structure;
  if (!without_address.empty()) without_address[0] = static_cast<int64_t>(std::hash<std::string>()(parts_.name));
  hash_ = hash_of(without_address);
}

uint64_t Node::hash_of(c10::IntArrayRef words) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)});
}

std::string Node::ToString() const {
  std::ostringstream text;
  text << parts_.name << '(';
  const char* separator = "";
  for (const auto& [dtype, rank] : parts_.operands)
    text << std::exchange(separator, ", ") << dtype << '[' << rank << "d]";
  for (const auto& [name, value] : parts_.attributes) text << std::exchange(separator, ", ") << name << '=' << value;
  text << ')';
  return text.str();
}

const c10::IValue& Node::attribute(std::string_view name) const {
  const auto found = std::ranges::find(parts_.attributes, name, &std::pair<std::string, c10::IValue>::first);
  TORCH_INTERNAL_ASSERT(found != parts_.attributes.end(), parts_.name, " has no attribute ", name);
  return found->second;
}

Node::Values BoxedNode::Lower(GraphBuilder& builder, Operands operand) const {
  const c10::FunctionSchema& schema = *parts().schema;
  Values arguments;
  for (size_t i = 0; i < schema.arguments().size(); ++i) arguments.push_back(operand(i));
  return builder.opaque(schema, arguments);
}

}  // namespace braid
