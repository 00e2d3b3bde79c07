#include "include/braid/archive.h"

#include <ATen/core/class_type.h>
#include <ATen/core/function.h>

#include "backend/target.h"
#include "lowering/torchscript/read_archive.h"

namespace braid {

c10::IValue Module::run_method(const std::string& name, std::vector<c10::IValue> inputs) const {
  inputs.insert(inputs.begin(), object_);
  return object_->type()->getMethod(name)(std::move(inputs));
}

Module v1::load(const std::string& path) { return Module(read_archive(path, braid_device())); }

}  // namespace braid
