#include "lowering/codegen/cuda/nvrtc.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <nvrtc.h>

#include "lowering/codegen/cuda/cuda_source.h"

namespace braid {
namespace {

void check(nvrtcResult result) { TORCH_CHECK(result == NVRTC_SUCCESS, "NVRTC: ", nvrtcGetErrorString(result)); }

std::vector<std::string> nvrtc_options(int architecture) {
  // Without --fmad=false, a multiply and an add from two ops would fuse and skip a rounding.
  return {c10::str("--gpu-architecture=sm_", architecture), "--std=c++17", "--fmad=false", "--minimal", "-w"};
}

}  // namespace

std::string nvrtc_toolchain(int architecture) {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return c10::str("nvrtc ", major, '.', minor, ' ', c10::Join(" ", nvrtc_options(architecture)));
}

std::string compile_cubin(const std::string& name, const std::string& source, int architecture) {
  const std::string text = c10::str(kCudaPrelude, "\n#define BODY body\n#define KERNEL ", name, '\n', source);
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, text.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const auto destroy = c10::make_scope_exit([&] { nvrtcDestroyProgram(&program); });
  const std::vector<std::string> options = nvrtc_options(architecture);
  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) arguments.push_back(option.c_str());
  size_t size = 0;
  if (nvrtcCompileProgram(program, static_cast<int>(arguments.size()), arguments.data()) != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()));
    TORCH_CHECK(false, "NVRTC failed:\n", log.c_str(), "\non this kernel:\n", source);
  }
  check(nvrtcGetCUBINSize(program, &size));
  std::string cubin(size, '\0');
  check(nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

}  // namespace braid
