#include "ops/operator.h"

namespace braid {

Operator::Operator(const c10::OperatorHandle& op, Declaration declaration)
    : handle(op), declared(std::move(declaration)), effects(effects_of(op)) {
  effects.is_capturable = effects.is_capturable || is_declared();
}

Operator::Operator(const char* name, const char* overload, Declaration declaration)
    : Operator(c10::Dispatcher::singleton().findSchemaOrThrow(name, overload), std::move(declaration)) {
  TORCH_INTERNAL_ASSERT(declared.roles.size() == schema().arguments().size(), name,
                        " has another schema than Braid was built for");
}

std::string Operator::name() const {
  const std::string qualified = c10::toString(schema().operator_name());
  return qualified.starts_with("aten::") ? qualified.substr(std::string_view("aten::").size()) : qualified;
}

}  // namespace braid
