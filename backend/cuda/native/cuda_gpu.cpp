#include "backend/cuda/native/cuda_gpu.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/cuda/Exceptions.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/env.h>

#include <bit>
#include <shared_mutex>

#include "backend/cuda/native/cublas_lt.h"
#include "backend/target/backing.h"
#include "backend/target/out_of_memory.h"

namespace braid {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

struct CudaGraph final : CapturedGraph {
  void replay() override { graph.replay(); }
  at::cuda::CUDAGraph graph;
};

std::exception_ptr error_of(c10::function_ref<void()> work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception&) {
    cudaGetLastError();
    return std::current_exception();
  }
}

/// Other threads stay free to allocate and to wait for their own streams.
constexpr cudaStreamCaptureMode kCaptureMode = cudaStreamCaptureModeThreadLocal;

/// A capture holds it exclusively, and threads that synchronize the device share it.
std::shared_mutex capture_mutex;

bool is_capturing_soundly(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
  return status == cudaStreamCaptureStatusActive;
}

/// Silences PyTorch's warning about a graph with no nodes, which steps on empty tensors can make.
void end_capture(at::cuda::CUDAGraph& graph) {
  struct : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  graph.capture_end();
}

/// Ends the stream's capture, if it has one, behind PyTorch's back.
void drop_capture(cudaStream_t stream) {
  cudaGraph_t dropped = nullptr;
  if (cudaStreamEndCapture(stream, &dropped) == cudaSuccess) C10_CUDA_CHECK(cudaGraphDestroy(dropped));
  cudaGetLastError();
}

/// When CUDA rejects a capture, CUDAGraph::capture_end throws with the allocators and the generator still in capture
/// mode. So this drops the failed capture, and has `capture_end` end an empty one instead.
void abandon(at::cuda::CUDAGraph& graph, cudaStream_t stream) {
  // Another thread that synchronizes the device can invalidate even the empty capture.
  constexpr int kAttempts = 8;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    drop_capture(stream);
    C10_CUDA_CHECK(cudaStreamBeginCapture(stream, kCaptureMode));
    if (!error_of([&] { end_capture(graph); })) return;
  }
  drop_capture(stream);
}

/// ATen keeps a workspace for each thread's handle and each stream that it has multiplied on, and makes it again when
/// it needs it. Null stands for every handle.
void release_blas_workspaces(cudaStream_t stream, const void* handle = nullptr) {
  for (auto* workspaces :
       {&at::cuda::cublas_handle_stream_to_workspace(), &at::cuda::cublaslt_handle_stream_to_workspace()}) {
    const std::unique_lock lock(workspaces->mutex);
    std::erase_if(workspaces->map, [&](const auto& entry) {
      return std::get<1>(entry.first) == stream && (handle == nullptr || std::get<0>(entry.first) == handle);
    });
  }
}

/// Its handle and workspace are its own, so one serves uncaptured runs and every graph.
class DeviceCublasLt final : public CublasLt {
 public:
  static DeviceCublasLt& instance() {
    static auto& only = *new DeviceCublasLt;  // leaked: CUDA is gone by the time of static destructors
    return only;
  }

  /// The workspace may be part of a large allocator segment, which it keeps from being freed. So may ATen's. Assumes:
  /// no CUDA graph is left.
  void release_workspace() {
    if (!workspace_) return;
    workspace_ = {};
    release_atens_workspace();
  }

 private:
  static void release_atens_workspace() {
    release_blas_workspaces(c10::cuda::getCurrentCUDAStream(), at::cuda::getCurrentCUDABlasHandle());
  }

  /// The sizes that NVIDIA recommends.
  int64_t workspace_bytes() const override {
    return at::cuda::getCurrentDeviceProperties()->major >= 9 ? 32 << 20 : 4 << 20;
  }

  std::optional<cublasLtMatmulAlgo_t> choose(Descriptors& call, cublasLtMatmulPreference_t preference) override {
    if (handle_ == nullptr) TORCH_CUDABLAS_CHECK(cublasLtCreate(&handle_));
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(handle_, &call.operation, &call.a, &call.b, &call.d,
                                                                 &call.d, preference, 1, &best, &found);
    return status == CUBLAS_STATUS_SUCCESS && found > 0 ? std::optional(best.algo) : std::nullopt;
  }

  cublasStatus_t launch(Descriptors& call, const cublasLtMatmulAlgo_t& algorithm, const void* alpha, const void* beta,
                        const ProductAddresses& at) override {
    if (!workspace_) {
      release_atens_workspace();  // which served the first calls
      workspace_ = target().allocate(workspace_bytes());
    }
    return cublasLtMatmul(handle_, &call.operation, alpha, at.a, &call.a, at.b, &call.b, beta, at.d, &call.d, at.d,
                          &call.d, &algorithm, workspace_.mutable_data(), workspace_.nbytes(),
                          c10::cuda::getCurrentCUDAStream());
  }

  cublasLtHandle_t handle_ = nullptr;
  c10::Storage workspace_;
};

/// In bytes, rounded up to a power of two so that sizes which creep upwards count as one.
int64_t largest_temporary(const Execution& execution, const Section& section) {
  constexpr uint64_t kNegligibleBytes = 8 << 20;
  uint64_t largest = kNegligibleBytes;
  for (size_t step = section.begin; step < section.end; ++step) {
    for (const BufferUse& use : execution.plan().steps[step].uses) {
      if (!execution.storages()[use.buffer])
        largest = std::max<uint64_t>(largest, execution.plan().buffers[use.buffer].bytes.in(execution.values()));
    }
  }
  return static_cast<int64_t>(std::bit_ceil(largest));
}

class CudaGpu final : public Gpu {
 public:
  void copy(void* to, const void* from, size_t bytes) override {
    C10_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, c10::cuda::getCurrentCUDAStream()));
  }

  /// Without its cache the allocator calls cudaMalloc for each temporary, which no capture allows.
  bool can_capture() const override { return allocator::isEnabled() && !caching_is_off_; }

  std::shared_ptr<CapturedGraph> capture(const Execution& execution, const Section& section) override {
    // Do not block: the other thread may be waiting for a collective that needs this thread's work.
    const std::unique_lock lock(capture_mutex, std::try_to_lock);
    TORCH_CHECK(lock.owns_lock(), "another thread is synchronizing the device");
    const auto launch = [&] {
      Execution recorded = execution.again_on(execution.storages());
      recorded.expect_capture();
      recorded.run_or_throw(section.begin, section.end);
    };
    // The pool cannot use what the allocator cached for uncaptured runs, and a capture cannot free that. Freeing it
    // waits for the GPU, so that is done only if the pool is likely to grow, or has no room to.
    const int64_t largest = largest_temporary(execution, section);
    const bool may_grow = largest > largest_temporary_;
    largest_temporary_ = std::max(largest_temporary_, largest);
    if (pool_owner_ && !may_grow) {
      try {
        return record(launch);
      } catch (const c10::OutOfMemoryError&) {  // NOLINT(bugprone-empty-catch): tried again below
      }
    }
    allocator::emptyCache();
    return record(launch);
  }

  void release_graph_memory() override {
    // The allocator would wait only for the stream of the captures before it unmaps their pool.
    if (pool_owner_) target().synchronize();
    pool_owner_.reset();
    largest_temporary_ = 0;
    DeviceCublasLt::instance().release_workspace();
    allocator::emptyCache();
  }

 private:
  std::shared_ptr<CudaGraph> record(c10::function_ref<void()> launch) {
    static const c10::cuda::CUDAStream side(new_stream());
    const c10::cuda::CUDAStream main = c10::cuda::getCurrentCUDAStream();
    const c10::MempoolId_t pool = pool_owner_ ? pool_owner_->graph.pool() : at::cuda::graph_pool_handle();
    // Beginning a capture writes the generator state that graphs still running read.
    order_after(main, side);
    auto captured = std::make_shared<CudaGraph>();
    std::exception_ptr error;
    target().with_generator(default_backing_generator(), [&] {
      const c10::cuda::CUDAStreamGuard guard(side);
      captured->graph.capture_begin(pool, kCaptureMode);
      error = error_of([&] {
        launch();
        TORCH_CHECK(is_capturing_soundly(side), "an illegal call has spoiled the capture");
        end_capture(captured->graph);
      });
      if (error) abandon(captured->graph, side);
    });
    // A workspace in the graphs' pool would keep its whole segment from ever being freed.
    release_blas_workspaces(side);
    order_after(side, main);
    if (error) std::rethrow_exception(error);
    if (!pool_owner_) pool_owner_ = captured;
    return captured;
  }

  const bool caching_is_off_ = c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING").value_or(false);
  /// All graphs take their temporaries from one pool. Nothing in it outlives a replay, so they may run in any order,
  /// and it grows only to the needs of the largest. A pool ends with its last graph, so one is held here.
  std::shared_ptr<CudaGraph> pool_owner_;
  int64_t largest_temporary_ = 0;
};

}  // namespace

ProductLibrary& cublas_lt() { return DeviceCublasLt::instance(); }

c10::Stream new_stream() {
  cudaStream_t stream = nullptr;
  C10_CUDA_CHECK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, /*priority=*/0));
  return c10::cuda::getStreamFromExternal(stream, backing_device_index());
}

void watch_for_failed_allocations() {
  if (allocator::name() != "native") return;  // the others take no observer
  allocator::attachOutOfMemoryObserver([](int64_t, size_t, size_t, size_t) { interrupt_first_attempt(); });
}

void synchronize_between_captures() {
  const std::shared_lock lock(capture_mutex);
  c10::cuda::device_synchronize();
}

void order_after(const c10::Stream& earlier, const c10::Stream& later) {
  if (earlier == later) return;
  c10::Event event(earlier.device_type());
  event.record(earlier);
  event.block(later);
}

Gpu& cuda_gpu() {
  static CudaGpu& instance = *new CudaGpu;  // leaked: CUDA is gone by the time of static destructors
  return instance;
}

}  // namespace braid
