// libbraid.so: checks that Braid can run in this process, and then loads libbraid_core.so, which is all the rest.
// The core cannot check for itself: under another torch, the dynamic linker fails on a missing symbol before any of
// its code runs. So this file may use nothing of LibTorch but through weak symbols.

#include "loader/loader.h"

#include <dlfcn.h>
#include <torch/headeronly/version.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>

extern "C" {
[[gnu::weak]] uint64_t aoti_torch_abi_version();
// These are null in a program that is not Python.
[[gnu::weak]] int PyGILState_Check();
[[gnu::weak]] int Py_IsInitialized();
[[gnu::weak]] void PyErr_SetString(void* type, const char* message);
[[gnu::weak]] extern void* PyExc_ImportError;
}
namespace at {
[[gnu::weak]] bool isPrivateUse1HooksRegistered();
}
namespace c10 {
[[gnu::weak]] std::string get_privateuse1_backend(bool lower_case);
}

namespace braid {
namespace {

constexpr const char* kCure = " Build Braid again with this torch, or install the torch that it was built for.";
constexpr const char* kBuiltFor = "this Braid was built for torch " TORCH_VERSION;

std::string running_torch() {
  if (aoti_torch_abi_version == nullptr) return "an older torch";
  const auto part = [](int shift) { return std::to_string(aoti_torch_abi_version() >> shift & 0xff); };
  return "torch " + part(56) + '.' + part(48) + '.' + part(40);
}

/// Even a patch release may change LibTorch's C++ interface.
bool torch_is_ours() { return aoti_torch_abi_version != nullptr && aoti_torch_abi_version() == TORCH_ABI_VERSION; }

std::string why_refused() {
  if (!torch_is_ours()) return kBuiltFor + (", but this process has " + running_torch() + '.' + kCure);
  const std::string backend = c10::get_privateuse1_backend(/*lower_case=*/true);
  const bool is_taken = at::isPrivateUse1HooksRegistered();
  if (backend == "braid") return is_taken ? "another copy of Braid is already loaded in this process." : "";
  if (backend == "privateuseone" && !is_taken) return "";
  return "the backend '" + backend +
         "' already has PyTorch's PrivateUse1 device, and a process has only one. Use Braid in a process that does not "
         "load that backend. If `import torch` loads it, set TORCH_DEVICE_BACKEND_AUTOLOAD=0.";
}

std::string load_core() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&load_core), &self);
  // The core lies beside the file itself, not beside a link to it.
  std::error_code ignored;
  const auto path = std::filesystem::canonical(self.dli_fname, ignored).replace_filename("libbraid_core.so");
  if (dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr) return "";
  return kBuiltFor + std::string(BRAID_WITH_CUDA ? " with CUDA" : "") +
         ", and cannot load with this process's build of it (" + dlerror() + ")." + kCure;
}

std::string& load_error() {
  static std::string error;
  return error;
}

bool python_is_loading() { return Py_IsInitialized != nullptr && Py_IsInitialized() != 0 && PyGILState_Check() != 0; }

void print_load_error() { std::fprintf(stderr, "%s\n", load_error().c_str()); }

[[gnu::constructor]] void load() {
  std::string error = why_refused();
  if (error.empty()) error = load_core();
  if (error.empty()) return;
  load_error() = "braid: " + error;
  // No exception can leave an initializer, but Python raises one that it finds set when the loading call returns.
  python_is_loading() ? PyErr_SetString(PyExc_ImportError, load_error().c_str()) : print_load_error();
}

}  // namespace
}  // namespace braid

const char* braid_load_error() { return braid::load_error().empty() ? nullptr : braid::load_error().c_str(); }

void braid_exit_if_refused() {
  if (braid::load_error().empty()) return;
  if (braid::python_is_loading()) braid::print_load_error();
  std::_Exit(EXIT_FAILURE);
}
