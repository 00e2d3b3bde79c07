#include "ops/to_copy.h"

#include <sstream>

#include "ops/shape_rules.h"

namespace braid {

bool ToCopy::can_be_recorded(const at::Tensor& self, const Options& options) {
  return self.is_privateuseone() && self.layout() == c10::kStrided &&
         options.device.value_or(self.device()).is_privateuseone() &&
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

ToCopy::ToCopy(NodeParts parts)
    : Node(std::move(parts)),
      options_{attribute("dtype").toOptional<c10::ScalarType>(),
               attribute("layout").toOptional<c10::Layout>(),
               attribute("device").toOptional<c10::Device>(),
               attribute("pin_memory").toOptional<bool>(),
               attribute("non_blocking").toBool(),
               attribute("memory_format").toOptional<c10::MemoryFormat>()} {}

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

Node::Values ToCopy::Lower(GraphBuilder& builder, Operands operand) const {
  return builder.builtin(op().schema(),
                         {operand(0), builder.constant(options_.dtype), builder.constant(options_.layout),
                          builder.constant(options_.device), builder.constant(options_.pin_memory),
                          builder.constant(options_.non_blocking), builder.constant(options_.memory_format)});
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

Node::Values CopyInto::Lower(GraphBuilder& builder, Operands operand) const {
  const c10::OperatorHandle functional = c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy", "");
  return builder.builtin(functional.schema(), {operand(0), operand(1), operand(2)});
}

}  // namespace braid
