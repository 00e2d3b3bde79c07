// What `python -m torch_braid doctor` asks the library.

#include <torch/headeronly/version.h>

#include "lowering/options.h"
#include "register/registrations.h"

namespace braid {
namespace {

c10::Dict<std::string, std::string> build_info() {
  c10::Dict<std::string, std::string> info;
  info.insert("version", BRAID_VERSION);
  info.insert("torch", TORCH_VERSION);
  info.insert("cuda", BRAID_WITH_CUDA ? "with" : "without");
  info.insert("codegen", options().codegen);
  info.insert("cache", options().cache_dir.string());
  return info;
}

}  // namespace

void define_build_info_ops(torch::Library& library) { library.def("_build_info", &build_info); }

}  // namespace braid
