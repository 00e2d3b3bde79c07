#include "ops/to_copy.h"

#include <sstream>

#include "ops/generated_nodes.h"
#include "ops/shape_rules.h"

namespace braid {

bool ToCopy::can_be_recorded(const at::Tensor& self, const Options& options) {
  return self.is_privateuseone() && options.device.value_or(self.device()).is_privateuseone() &&
         options.layout.value_or(c10::kStrided) == c10::kStrided && !options.pin_memory.value_or(false);
}

const Operator& ToCopy::op() {
  static const Operator& instance = *new Operator("aten::_to_copy", "",
                                                  {.make_node = make_node<ToCopy>,
                                                   .shape_rule = shape::like_self,
                                                   .can_probe = true,
                                                   .is_fusible = true,
                                                   .roles = std::vector(7, Role::Attribute)});
  return instance;
}

ToCopy::ToCopy(NodeParts parts) : Node(std::move(parts)) {
  for (const auto& [name, value] : this->parts().attributes) {
    if (name == "dtype") options_.dtype = value.toOptional<c10::ScalarType>();
    if (name == "layout") options_.layout = value.toOptional<c10::Layout>();
    if (name == "device") options_.device = value.toOptional<c10::Device>();
    if (name == "pin_memory") options_.pin_memory = value.toOptional<bool>();
    if (name == "non_blocking") options_.non_blocking = value.toBool();
    if (name == "memory_format") options_.memory_format = value.toOptional<c10::MemoryFormat>();
  }
}

std::string ToCopy::ToString() const {
  std::ostringstream text;
  const auto show = [&](const char* name, const auto& value) {
    text << ", " << name << '=';
    value ? text << *value : text << "None";
  };
  text << std::boolalpha << "_to_copy(" << parts().operands[0].first << '[' << parts().operands[0].second << "d]";
  show("dtype", options_.dtype);
  show("layout", options_.layout);
  show("device", options_.device);
  show("pin_memory", options_.pin_memory);
  show("non_blocking", std::optional(options_.non_blocking));
  show("memory_format", options_.memory_format);
  text << ')';
  return text.str();
}

Node::Values ToCopy::Lower(GraphBuilder& builder, const Values& arguments) const {
  GraphBuilder::Keywords keywords;
  for (size_t i = 1; i < arguments.size(); ++i)
    keywords.emplace_back(op().schema().arguments()[i].name(), arguments[i]);
  return builder.builtin(op().schema(), {arguments[0]}, keywords, /*fusible=*/true);
}

const Operator& CopyInto::op() {
  static const Operator& instance = *new Operator("aten::copy_", "",
                                                  {.make_node = make_node<CopyInto>,
                                                   .shape_rule = shape::contiguous,
                                                   .can_probe = true,
                                                   .is_fusible = true,
                                                   .is_in_place = true,
                                                   .roles = std::vector(3, Role::Attribute)});
  return instance;
}

Node::Values CopyInto::Lower(GraphBuilder& builder, const Values& arguments) const {
  return nodes::Expand().Lower(builder, {arguments[1], arguments[0]});
}

}  // namespace braid
