#include "ops/operator.h"

namespace braid {
namespace {

std::optional<c10::OperatorHandle> find_out_form(const Operator& op) {
  const c10::FunctionSchema& schema = op.schema();
  if (!op.effects.fills_out) return std::nullopt;
  for (const std::string& overload : {std::string("out"), schema.overload_name() + "_out"}) {
    const auto out = c10::Dispatcher::singleton().findSchema({schema.name(), overload});
    if (out && out->hasKernelForDispatchKey(c10::DispatchKey::CPU) && is_out_form_of(out->schema(), schema)) return out;
  }
  return std::nullopt;
}

std::optional<c10::OperatorHandle> find_window_out_form(const Operator& op) {
  if (!op.effects.fills_out_by_windows) return std::nullopt;
  const char* overload = op.schema().argumentIndexWithName("grad_output") ? "grad_input" : "out";
  return c10::Dispatcher::singleton().findSchemaOrThrow(op.schema().name().c_str(), overload);
}

}  // namespace

Operator::Operator(const c10::OperatorHandle& op, Declaration declaration)
    : handle(op), declared(std::move(declaration)), effects(effects_of(op)) {
  effects.is_capturable = effects.is_capturable || (declared.is_fusible && !effects.builtin_may_wait);
}

Operator::Operator(const char* name, const char* overload, Declaration declaration)
    : Operator(c10::Dispatcher::singleton().findSchemaOrThrow(name, overload), std::move(declaration)) {
  TORCH_INTERNAL_ASSERT(declared.roles.size() == schema().arguments().size(), name,
                        " has another schema than Braid was built for");
  out_form = find_out_form(*this);
  window_out_form = find_window_out_form(*this);
}

std::string Operator::name() const {
  const std::string qualified = c10::toString(schema().operator_name());
  return qualified.starts_with("aten::") ? qualified.substr(std::string_view("aten::").size()) : qualified;
}

std::optional<int> Operator::argument_for(std::string_view role) const {
  const auto* renamed = std::ranges::find(effects.names, role, &OpFacts::Renamed::role);
  return schema().argumentIndexWithName(renamed != effects.names.end() ? renamed->argument : role);
}

bool is_out_form_of(const c10::FunctionSchema& out, const c10::FunctionSchema& functional) {
  const c10::ArrayRef<c10::Argument> arguments = out.arguments();
  const auto alike = [](const c10::Argument& a, const c10::Argument& b) {
    return a.name() == b.name() && *a.type() == *b.type();
  };
  return out.name() == functional.name() && out.returns().size() == 1 && !arguments.empty() &&
         arguments.back().is_out() &&
         std::ranges::equal(functional.arguments(), arguments.slice(0, arguments.size() - 1), alike);
}

}  // namespace braid
