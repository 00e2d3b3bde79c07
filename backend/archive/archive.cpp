#include "backend/archive/archive.h"

#include <ATen/core/class_type.h>
#include <ATen/core/function.h>

#include "backend/archive/archive_source.h"
#include "backend/target/backing.h"
#include "include/braid/archive.h"
#include "lowering/torchscript/read_archive.h"

namespace braid {

std::string plain_forward(const Recording& recording) {
  std::string parameters;
  std::string inputs;
  std::string outputs;
  for (size_t k = 0; k < recording.inputs.size(); ++k) {
    parameters += c10::str(", input", k, ": Tensor");
    inputs += c10::str("input", k, ", ");
  }
  for (size_t k = 0; k < recording.result_count; ++k) outputs += c10::str(k == 0 ? "" : ", ", "outputs[", k, "]");
  return c10::str("def forward(self", parameters, "):\n  outputs = self._run(annotate(List[Tensor], [", inputs,
                  "]))\n  return (", outputs, ")\n");
}

void save_archive(const Recording& recording, const std::string& forward, const NamedTensors& names,
                  const std::string& path) {
  ModuleSource module;
  try {
    module = source_of(recording, names);
  } catch (const c10::Error& error) {
    TORCH_CHECK(false, "braid: cannot save the program: ", error.msg());
  }
  module.methods += forward;
  write_archive(module, path);
}

c10::IValue Module::run_method(const std::string& name, std::vector<c10::IValue> inputs) const {
  inputs.insert(inputs.begin(), object_);
  return object_->type()->getMethod(name)(std::move(inputs));
}

Module load(const std::string& path) { return Module(read_archive(path, braid_device())); }

}  // namespace braid
