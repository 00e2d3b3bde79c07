#include "ops/node.h"

#include <sstream>

namespace braid {

Node::Node(NodeParts parts) : parts_(std::move(parts)), hash_(hash_of(parts_.structure)) {}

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

Node::Values BoxedNode::Lower(GraphBuilder& builder, const Values& arguments) const {
  const c10::FunctionSchema& schema = *parts().schema;
  Values positional;
  GraphBuilder::Keywords keywords;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (schema.arguments()[i].kwarg_only()) {
      keywords.emplace_back(schema.arguments()[i].name(), arguments[i]);
    } else {
      positional.push_back(arguments[i]);
    }
  }
  return builder.builtin(schema, positional, keywords, /*fusible=*/false);
}

}  // namespace braid
