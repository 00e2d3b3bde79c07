// The codegen "cuda-shim", for tests: it runs the source and the launches of the "cuda" codegen on the host.

#include <fstream>
#include <sstream>

#include "lowering/codegen/cuda_source.h"
#include "lowering/codegen/host_compiler.h"

namespace braid {
namespace {

using ShimEntry = bool (*)(const int64_t* arguments, const unsigned* geometry);

constexpr int64_t kMultiprocessors = 8;

struct ShimKernel final : Executable {
  explicit ShimKernel(const te::Kernel& kernel) : source(print_cuda_source(kernel)) {
    std::string device_text = source.text;
    const std::string linkage = "extern \"C\"";
    device_text.replace(0, linkage.size(), "static");
    device_text.replace(device_text.find("KERNEL("), std::string("KERNEL").size(), "DEVICE(KERNEL)");
    text = c10::str(device_text, linkage, " bool KERNEL(const i64* words, const unsigned* geometry) {\n",
                    "  return run_grid(DEVICE(KERNEL), words, geometry, ", kernel.reduces(), ");\n}\n");
  }

  void run(const Launch& launch) const override {
    static std::vector<int64_t> workspace(kCudaWorkspaceBytes / sizeof(int64_t));
    const CudaLaunch bound = source.bind(launch, kMultiprocessors, workspace.data());
    const std::array geometry{bound.blocks, bound.splits, bound.threads};
    TORCH_CHECK(reinterpret_cast<ShimEntry>(entry)(bound.arguments.data(), geometry.data()), "threads diverge at a barrier in\n", source.text);
  }

  CudaSource source;
  std::string text;
  void* entry = nullptr;
};

std::string prelude() {
  std::ostringstream text;
  text << std::ifstream(BRAID_CUDA_ON_HOST).rdbuf() << kCudaPrelude
       << "#define PASTE(name) device_##name\n#define DEVICE(name) PASTE(name)\n";
  return text.str();
}

class ShimCodegen final : public Codegen {
 public:
  te::Kernel prepare(te::Kernel kernel) override { return prepare_for_cuda(kernel); }
  std::unique_ptr<Executable> generate(const te::Kernel& kernel) override { return std::make_unique<ShimKernel>(kernel); }

  size_t build(c10::ArrayRef<Executable*> executables) override {
    std::vector<HostCompiler::Job> jobs;
    for (Executable* executable : executables) {
      auto& kernel = static_cast<ShimKernel&>(*executable);
      jobs.push_back({&kernel.text, &kernel.entry});
    }
    return compiler_.build(jobs);
  }

 private:
  // A misaligned vector access faults on a GPU, so it must here too.
  HostCompiler compiler_{prelude(), {"-O0", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-lm"}};
};

const bool registered = register_codegen("cuda-shim", Target::Cpu, [] { return std::make_unique<ShimCodegen>(); });

}  // namespace
}  // namespace braid
