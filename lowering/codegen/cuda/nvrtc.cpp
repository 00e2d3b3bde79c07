#include "lowering/codegen/cuda/nvrtc.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <nvrtc.h>

#include <algorithm>

#include "lowering/codegen/cuda/cuda_source.h"

namespace braid {
namespace {

void check(nvrtcResult result) { TORCH_CHECK(result == NVRTC_SUCCESS, "NVRTC: ", nvrtcGetErrorString(result)); }

/// The newest architecture that NVRTC knows and that is no newer than the GPU's.
int known_architecture(int architecture) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check(nvrtcGetSupportedArchs(known.data()));
  const auto newer = std::ranges::upper_bound(known, architecture);
  TORCH_CHECK(newer != known.begin(), "this NVRTC no longer compiles for sm_", architecture);
  return *std::prev(newer);
}

/// Machine code runs on later minor versions. For a later major version the driver has to compile PTX.
bool needs_ptx(int architecture) { return known_architecture(architecture) / 10 != architecture / 10; }

std::vector<std::string> nvrtc_options(int architecture) {
  return {
      c10::str("--gpu-architecture=", needs_ptx(architecture) ? "compute_" : "sm_", known_architecture(architecture)),
      "--std=c++17",
      "--fmad=false",                // or a multiply and an add from two ops would fuse and skip a rounding
      "--modify-stack-limit=false",  // the limit belongs to the process, and several threads compile at once
      "--minimal",
      "-w"};
}

}  // namespace

std::string nvrtc_toolchain(int architecture) {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return c10::str("nvrtc ", major, '.', minor, ' ', c10::Join(" ", nvrtc_options(architecture)));
}

std::string compile_cubin(const std::vector<NamedKernel>& kernels, int architecture) {
  std::string source;
  for (const NamedKernel& kernel : kernels) {
    source += c10::str("\n#define BODY body_of_", kernel.name, "\n#define KERNEL ", kernel.name, '\n', kernel.source,
                       "\n#undef BODY\n#undef KERNEL\n");
  }
  const std::string text = kCudaPrelude + source;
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
    TORCH_CHECK(false, "NVRTC failed:\n", log.c_str(), "\non this source:\n", source);
  }
  const bool is_ptx = needs_ptx(architecture);
  check((is_ptx ? nvrtcGetPTXSize : nvrtcGetCUBINSize)(program, &size));
  std::string code(size, '\0');
  check((is_ptx ? nvrtcGetPTX : nvrtcGetCUBIN)(program, code.data()));
  return code;
}

}  // namespace braid
