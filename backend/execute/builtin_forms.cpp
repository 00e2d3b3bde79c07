#include "backend/execute/builtin_forms.h"

#include <unordered_map>

namespace braid {
namespace {

std::optional<c10::OperatorHandle> find_out_form(const Operator& op) {
  const c10::FunctionSchema& schema = op.schema();
  const bool is_product = op.name() == "mm" || op.name() == "addmm" || op.name() == "bmm" || op.name() == "baddbmm";
  if (!is_product && !op.handle.hasTag(at::Tag::pointwise)) return std::nullopt;
  for (const std::string& overload : {std::string("out"), schema.overload_name() + "_out"}) {
    const auto out = c10::Dispatcher::singleton().findSchema({schema.name(), overload});
    if (out && out->hasKernelForDispatchKey(c10::DispatchKey::CPU) && is_out_form_of(out->schema(), schema)) return out;
  }
  return std::nullopt;
}

}  // namespace

const c10::OperatorHandle* out_form(const Operator& op) {
  if (!op.is_declared()) return nullptr;
  static auto& known = *new std::unordered_map<const Operator*, std::optional<c10::OperatorHandle>>;
  auto found = known.find(&op);
  if (found == known.end()) found = known.emplace(&op, find_out_form(op)).first;
  return found->second ? &*found->second : nullptr;
}

}  // namespace braid
