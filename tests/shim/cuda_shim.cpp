// The codegen "cuda-shim", for tests: it lowers for CUDA, and runs the source and the launches of the "cuda" codegen on
// the host.

#include <c10/util/StringUtil.h>

#include <deque>
#include <fstream>
#include <sstream>

#include "lowering/codegen/build/host_compiler.h"
#include "lowering/codegen/cuda/cuda_launcher.h"
#include "tests/shim/fibers.h"

namespace braid {
namespace {

// An H100's.
constexpr int64_t kMultiprocessors = 132;
constexpr unsigned kMostBlocksAcross = INT32_MAX, kMostBlocksDown = 65535;
constexpr size_t kMostParameterBytes = 4096;

/// As cuda_on_host.inc declares it.
struct Fibers {
  decltype(&run_block_of_fibers) run_block = &run_block_of_fibers;
  decltype(&wait_at_barrier) wait = &wait_at_barrier;
};
using ShimEntry = bool (*)(const int64_t* arguments, const unsigned* geometry, Fibers fibers);

std::string prelude() {
  std::ostringstream text;
  text << std::ifstream(BRAID_CUDA_ON_HOST).rdbuf() << kCudaPrelude
       << "#define PASTE(prefix, name) prefix##name\n#define PREFIXED(prefix, name) PASTE(prefix, name)\n"
       << "#define BODY PREFIXED(body_, KERNEL)\n#define GLOBAL PREFIXED(global_, KERNEL)\n";
  return text.str();
}

/// The __global__ function gets another name, and KERNEL runs a grid of it.
std::string host_source(const CudaEntry& entry) {
  const std::string name = "KERNEL";
  std::string text = entry.text;
  text.replace(text.find(name), name.size(), "GLOBAL");
  return c10::str(text, "extern \"C\" bool KERNEL(const i64* words, const unsigned* geometry, Fibers given) {\n",
                  "  fibers = given;\n", "  return run_grid(GLOBAL, words, geometry, ", entry.has_barriers, ");\n}\n");
}

class ShimCodegen final : public CudaLauncher {
 public:
  int64_t multiprocessors() const override { return kMultiprocessors; }

  char* workspace() const override {
    static std::vector<int64_t> memory(kCudaWorkspaceBytes / sizeof(int64_t));
    return reinterpret_cast<char*>(memory.data());
  }

  std::string machine() const override { return "the shim"; }

  /// The host's time says nothing of a GPU's, so all schedules tie.
  double seconds_of(c10::function_ref<void()> launches) const override {
    launches();
    return 0;
  }

  void launch(const CudaEntry& entry, CudaLaunch& launch) const override {
    const auto within = [](unsigned size, unsigned limit) { return size > 0 && size <= limit; };
    TORCH_CHECK(within(launch.blocks, kMostBlocksAcross) && within(launch.splits, kMostBlocksDown) &&
                    within(launch.threads, kMostThreads) && launch.words.size_in_bytes() <= kMostParameterBytes,
                "a GPU would refuse to launch\n", entry.text);
    const std::array geometry{launch.blocks, launch.splits, launch.threads};
    TORCH_CHECK(reinterpret_cast<ShimEntry>(entry.binary)(launch.words.data(), geometry.data(), Fibers()),
                "threads diverge at a barrier in\n", entry.text);
  }

  size_t compile(const std::vector<CudaEntry*>& entries) override {
    std::deque<std::string> sources;
    std::vector<HostCompiler::Job> jobs;
    jobs.reserve(entries.size());
    for (CudaEntry* entry : entries)
      jobs.push_back({&sources.emplace_back(host_source(*entry)), &entry->binary, &entry->hold});
    return compiler_.build(jobs);
  }

 private:
  // A misaligned vector access faults on a GPU, so it must here too.
  HostCompiler compiler_{prelude(), {"-O0", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-lm"}};
};

const bool registered = register_codegen("cuda-shim", TargetKind::Cpu, [] { return std::make_unique<ShimCodegen>(); });

}  // namespace
}  // namespace braid
