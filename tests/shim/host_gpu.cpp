// A stand-in for the GPU, so that segments, replay and staging run on the host. Like a CUDA graph, its graphs keep the
// addresses, sizes and builtin arguments of their capture, and hold no memory.

#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include <chrono>
#include <cstring>

#include "backend/cpu/cpu_target.h"
#include "backend/cuda/replay/graph_cache.h"
#include "backend/cuda/replay/replay.h"
#include "backend/cuda/rewrites/gpu_rewrites.h"
#include "backend/record/recorder.h"
#include "tests/shim/caching_allocator.h"
#include "tests/shim/host_cublas_lt.h"

namespace braid {
namespace {

bool captures_fail = false;
/// "replay" makes graphs skip their last step, and "product" swaps the factors of square products.
std::string planted_fault;
std::chrono::duration<double> time_in_replays{};

class HostGraph final : public CapturedGraph {
 public:
  HostGraph(const Execution& execution, const Section& section)
      : trace_(execution.trace()),
        plan_(execution.plan()),
        section_(section),
        values_(execution.values().vec()),
        scalars_(execution.scalar_address()),
        externals_(plan_.buffers.size()) {
    for (const Section::External& external : section.externals) {
      const c10::Storage& own = execution.storages()[external.buffer];
      externals_[external.buffer] = {c10::Storage::use_byte_size_t(), own.nbytes(), {own.mutable_data(), c10::kCPU}};
    }
  }

  void replay() override {
    const auto start = std::chrono::steady_clock::now();
    {
      Execution execution(trace_, plan_, values_, externals_);
      execution.read_scalars_at(scalars_);
      execution.run_or_throw(section_.begin, section_.end - (planted_fault == "replay" ? 1 : 0));
    }
    time_in_replays += std::chrono::steady_clock::now() - start;
  }

 private:
  Trace trace_;
  const Plan& plan_;
  Section section_;
  std::vector<int64_t> values_;
  const int64_t* scalars_;
  std::vector<c10::Storage> externals_;
};

class HostGpu final : public Gpu {
 public:
  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  std::shared_ptr<CapturedGraph> capture(const Execution& execution, const Section& section) override {
    TORCH_CHECK(!captures_fail, "the stand-in was told to refuse");
    return std::make_shared<HostGraph>(execution, section);
  }
  void release_graph_memory() override { empty_host_cache(); }
};

class HostProducts final : public ProductLibrary {
 public:
  bool multiply(const MatrixProduct& product, const ProductAddresses& addresses) override {
    const ProductAddresses swapped{addresses.b, addresses.a, addresses.bias, addresses.d};
    return multiply_on_host(product, planted_fault == "product" ? swapped : addresses);
  }
};

/// The CPU, with the libraries and the launcher of a GPU.
class StandInTarget final : public CpuTarget {
 public:
  StandInTarget() : CpuTarget(asynchronous(kTraits)) {}

  void release_launcher_memory() override { release_graphs(gpu_); }
  void empty_cache(c10::MempoolId_t /*pool*/) override { release_launcher_memory(); }
  Implementations implementations(const Settings& settings) const override {
    return gpu_implementations(products_, settings);
  }
  Rewrites rewrites(const Settings& settings) const override { return gpu_rewrites(products_, settings); }
  std::unique_ptr<Launcher> make_launcher(const Plan& plan) override { return make_replaying_launcher(gpu_, plan); }

 private:
  static Traits asynchronous(Traits traits) {
    traits.is_asynchronous = true;
    traits.shares_generators = false;
    return traits;
  }

  HostGpu gpu_;
  mutable HostProducts products_;
};

/// The caller then chooses a codegen, which forgets every plan.
void use_host_gpu(bool is_wanted) {
  static auto& stand_in = *new StandInTarget;
  static Target& real = target();
  static c10::Allocator* const ordinary = c10::GetCPUAllocator();
  flush("the stand-in for the GPU is switched");
  target().release_launcher_memory();
  use_target(is_wanted ? stand_in : real);
  c10::SetCPUAllocator(is_wanted ? &caching_host_allocator() : ordinary);
}

TORCH_LIBRARY(braid_shim, library) {
  library.def("use_host_gpu", &use_host_gpu);
  library.def("limit_memory", &limit_host_memory);
  library.def("fail_captures", [](bool fail) { captures_fail = fail; });
  library.def("plant_fault", [](const std::string& fault) { planted_fault = fault; });
  library.def("seconds_in_replays", [] { return time_in_replays.count(); });
}

}  // namespace
}  // namespace braid
