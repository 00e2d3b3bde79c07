#include "backend/cuda/cuda_gpu.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/cuda/Exceptions.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>

#include "backend/cuda/cublas_lt.h"
#include "backend/generator.h"
#include "backend/target.h"

namespace braid {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

struct CudaGraph final : CapturedGraph {
  void replay() override { graph.replay(); }
  at::cuda::CUDAGraph graph;
};

void order_after(const c10::cuda::CUDAStream& earlier, const c10::cuda::CUDAStream& later) {
  at::cuda::CUDAEvent event;
  event.record(earlier);
  event.block(later);
}

std::exception_ptr error_of(c10::function_ref<void()> work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception&) {
    cudaGetLastError();
    return std::current_exception();
  }
}

/// Its handle and workspace are its own, so one serves uncaptured runs and every graph.
class DeviceCublasLt final : public CublasLt {
 public:
  DeviceCublasLt() : CublasLt(workspace_bytes()), workspace_(allocate_backing(workspace_bytes())) {
    TORCH_CUDABLAS_CHECK(cublasLtCreate(&handle_));
  }

 private:
  /// The sizes that NVIDIA recommends.
  static int64_t workspace_bytes() { return at::cuda::getCurrentDeviceProperties()->major >= 9 ? 32 << 20 : 4 << 20; }

  std::optional<cublasLtMatmulAlgo_t> choose(Descriptors& call, cublasLtMatmulPreference_t preference) override {
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(handle_, &call.operation, &call.a, &call.b, &call.d,
                                                                 &call.d, preference, 1, &best, &found);
    return status == CUBLAS_STATUS_SUCCESS && found > 0 ? std::optional(best.algo) : std::nullopt;
  }

  cublasStatus_t launch(Descriptors& call, const cublasLtMatmulAlgo_t& algorithm, const void* alpha, const void* beta,
                        const ProductAddresses& at) override {
    return cublasLtMatmul(handle_, &call.operation, alpha, at.a, &call.a, at.b, &call.b, beta, at.d, &call.d, at.d,
                          &call.d, &algorithm, workspace_.mutable_data(), workspace_.nbytes(),
                          c10::cuda::getCurrentCUDAStream());
  }

  cublasLtHandle_t handle_ = nullptr;
  c10::Storage workspace_;
};

class CudaGpu final : public Gpu {
 public:
  void copy(void* to, const void* from, size_t bytes) override {
    C10_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, c10::cuda::getCurrentCUDAStream()));
  }

  std::shared_ptr<CapturedGraph> capture(Execution& execution, const Section& section) override {
    std::vector<bool> is_external(execution.plan().buffers.size());
    for (const Section::External& external : section.externals) is_external[external.buffer] = true;
    const c10::ArrayRef<PlanStep> steps =
        c10::ArrayRef(execution.plan().steps).slice(section.begin, section.end - section.begin);
    const auto release_temporaries = [&](const PlanStep& step) {
      for (const int buffer : step.releases) {
        if (!is_external[buffer]) execution.storage(buffer) = {};
      }
    };
    const auto release_all = c10::make_scope_exit([&] { std::ranges::for_each(steps, release_temporaries); });
    return record([&] {
      for (const PlanStep& step : steps) {
        execution.run_step(step);
        release_temporaries(step);
      }
    });
  }

  void release_graph_memory() override {
    pool_owner_.reset();
    allocator::emptyCache();
  }

  /// A section's first run is never captured, and so neither is the making of the handle.
  bool multiply(const MatrixProduct& product, const ProductAddresses& addresses) override {
    if (!cublas_lt_) cublas_lt_.emplace();
    return cublas_lt_->multiply(product, addresses);
  }

 private:
  std::shared_ptr<CudaGraph> record(c10::function_ref<void()> launch) {
    static const c10::cuda::CUDAStream side = c10::cuda::getStreamFromPool();
    const c10::cuda::CUDAStream main = c10::cuda::getCurrentCUDAStream();
    // The pool cannot use what the allocator cached for the temporaries of uncaptured runs.
    if (!pool_owner_) allocator::emptyCache();
    const c10::MempoolId_t pool = pool_owner_ ? pool_owner_->graph.pool() : at::cuda::graph_pool_handle();
    // Beginning a capture writes the generator state that graphs still running read.
    order_after(main, side);
    auto captured = std::make_shared<CudaGraph>();
    std::exception_ptr error;
    {
      const DefaultGeneratorScope generator;
      const c10::cuda::CUDAStreamGuard guard(side);
      captured->graph.capture_begin(pool, cudaStreamCaptureModeThreadLocal);
      error = error_of(launch);
      if (const std::exception_ptr spoiled = error_of([&] { captured->graph.capture_end(); })) {
        recover_from_spoiled_capture(pool);
        if (!error) error = spoiled;
      }
    }
    order_after(side, main);
    if (error) std::rethrow_exception(error);
    if (!pool_owner_) pool_owner_ = captured;
    return captured;
  }

  /// When CUDA rejects a capture, some releases of PyTorch leave the allocator and the generator in it. Only a capture
  /// that ends well lets the generator go. Its one step is never run.
  static void recover_from_spoiled_capture(c10::MempoolId_t pool) {
    error_of([&] { allocator::endAllocateToPool(backing_device_index(), pool); });
    const c10::Storage byte = allocate_backing(1);
    at::cuda::CUDAGraph harmless;
    harmless.capture_begin(at::cuda::graph_pool_handle(), cudaStreamCaptureModeThreadLocal);
    C10_CUDA_CHECK(cudaMemsetAsync(byte.mutable_data(), 0, 1, c10::cuda::getCurrentCUDAStream()));
    harmless.capture_end();
  }

  /// All graphs take their temporaries from one pool. Nothing in it outlives a replay, so they may run in any order,
  /// and it grows only to the needs of the largest. A pool ends with its last graph, so one is held here.
  std::shared_ptr<CudaGraph> pool_owner_;
  std::optional<DeviceCublasLt> cublas_lt_;
};

}  // namespace

Gpu& cuda_gpu() {
  static CudaGpu& instance = *new CudaGpu;  // leaked: CUDA is gone by the time of static destructors
  return instance;
}

}  // namespace braid
