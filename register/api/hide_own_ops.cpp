// Keeps torch.ops.braid, which is plumbing, out of what tracers and dispatch modes see of a program.

#include <algorithm>

#include "register/registrations.h"

namespace braid {
namespace {

bool takes_tensors(const c10::FunctionSchema& schema) {
  return std::ranges::any_of(schema.arguments(), [](const c10::Argument& formal) {
    return formal.type()->isSubtypeOf(*c10::TensorType::get()) ||
           formal.type()->isSubtypeOf(*c10::ListType::ofTensors());
  });
}

}  // namespace

void hide_own_ops() {
  torch::Library& tracer = library_for("braid", c10::DispatchKey::Tracer);
  torch::Library& modes = library_for("braid", c10::DispatchKey::Python);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("braid::")) continue;
    tracer.impl(c10::toString(name).c_str(), torch::CppFunction::makeFallthrough());
    // A mode sees the call of a program, as one op.
    if (!takes_tensors(op->schema())) modes.impl(c10::toString(name).c_str(), torch::CppFunction::makeFallthrough());
  }
}

}  // namespace braid
