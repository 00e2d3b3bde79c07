// What torch_braid/_archive/ calls.

#include "backend/archive/archive.h"
#include "include/braid/archive.h"
#include "register/registrations.h"

namespace braid {
namespace {

void save_named(const c10::IValue& program, const std::string& forward, const std::vector<std::string>& names,
                const std::vector<at::Tensor>& weights, const std::string& path) {
  const auto* handle = dynamic_cast<const ProgramHandle*>(program.toCapsule().get());
  TORCH_CHECK_TYPE(handle != nullptr, "braid: this handle is not a program's");
  NamedTensors named;
  for (size_t k = 0; k < names.size(); ++k) named.emplace_back(names[k], weights.at(k));
  save_archive(handle->program->recording(), forward, named, path);
}

// Boxed, since neither a Capsule nor a module has a C++ type that a schema could be inferred from.
void save_boxed(const c10::OperatorHandle& /*op*/, torch::jit::Stack* stack) {
  const torch::jit::Stack arguments = torch::jit::pop(*stack, 5);
  save_named(arguments[0], arguments[1].toStringRef(), arguments[2].to<std::vector<std::string>>(),
             arguments[3].toTensorVector(), arguments[4].toStringRef());
}

void load_boxed(const c10::OperatorHandle& /*op*/, torch::jit::Stack* stack) {
  stack->back() = load(stack->back().toStringRef()).object();
}

}  // namespace

void define_archive_ops(torch::Library& library) {
  library.def("_save_archive(Capsule program, str forward, str[] names, Tensor[] weights, str path) -> ()",
              torch::CppFunction::makeFromBoxedFunction<&save_boxed>());
  library.def("_load_archive(str path) -> Any", torch::CppFunction::makeFromBoxedFunction<&load_boxed>());
}

}  // namespace braid
