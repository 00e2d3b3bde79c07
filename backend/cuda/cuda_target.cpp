#include "backend/cuda/cuda_target.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>
#include <pthread.h>

#include <mutex>

#include "backend/cuda/native/cuda_gpu.h"
#include "backend/cuda/native/dropout.h"
#include "backend/cuda/replay/graph_cache.h"
#include "backend/cuda/replay/placements.h"
#include "backend/cuda/replay/replay.h"
#include "backend/cuda/rewrites/gpu_rewrites.h"
#include "backend/target/backing.h"
#include "ops/torch_releases.h"

namespace braid {
namespace {

/// Loading Braid starts CUDA's driver, which no forked child can use.
bool is_forked = false;

class GpuMoment final : public Moment {
 public:
  GpuMoment(const c10::Stream& stream, const c10::Stream* side) {
    event_.record(stream);
    if (side != nullptr) on_side_.record(*side);
  }

  double seconds_since(const Moment& earlier) const override {
    constexpr double kMillisecondsPerSecond = 1e3;
    return static_cast<const GpuMoment&>(earlier).event_.elapsedTime(event_) / kMillisecondsPerSecond;
  }
  bool is_reached() const override { return event_.query() && on_side_.query(); }
  void await() const override {
    event_.synchronize();
    on_side_.synchronize();
  }

 private:
  c10::Event event_{c10::kCUDA, kTimingEvent}, on_side_{c10::kCUDA};
};

class CudaTarget final : public Target {
 public:
  CudaTarget()
      : Target({.device_type = c10::kCUDA,
                .is_asynchronous = true,
                .raises_for_bad_values = false,
                .shares_generators = false,
                .precision_backend = at::Float32Backend::CUDA,
                .rolls_into_contiguous = true,
                .group_norm_takes_channels_last = false,
                .has_dropout_kernel = true,
                .has_gpu_flash_attention = true}) {
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  }

  c10::Device device() const override { return {c10::kCUDA, backing_device_index()}; }
  c10::DeviceIndex device_count() const override { return c10::impl::getDeviceGuardImpl(c10::kCUDA)->deviceCount(); }
  /// NCCL's barrier and object collectives use CUDA's current device.
  void select_device() const override {
    check_not_forked();
    c10::impl::getDeviceGuardImpl(c10::kCUDA)->setDevice(device());
  }
  bool is_in_bad_fork() const override { return is_forked; }

  std::map<std::string, AutocastPolicy> autocast_policies() const override {
    std::map<std::string, AutocastPolicy> table;
    AutocastPolicy policy = AutocastPolicy::LowerPrecision;
    for (const char* name : {"aten::cudnn_convolution", "aten::cudnn_convolution_transpose"}) table[name] = policy;
#define BRAID_LIST(name, ...) table["aten::" #name] = policy;
    AT_FORALL_LOWER_PRECISION_FP(BRAID_LIST)
    policy = AutocastPolicy::Float32Result;
    AT_FORALL_FP32_SET_OPT_DTYPE(BRAID_LIST)
    policy = AutocastPolicy::Promote;
    AT_FORALL_PROMOTE(BRAID_LIST)
#undef BRAID_LIST
    table["aten::binary_cross_entropy"] = AutocastPolicy::Banned;
    return table;
  }

  c10::Allocator* allocator() const override {
    static c10::Allocator* const caching = at::detail::getCUDAHooks().getCUDADeviceAllocator();
    return caching;
  }
  c10::Storage allocate(int64_t bytes) const override {
    return {c10::Storage::use_byte_size_t(), bytes, allocator(), /*resizable=*/true};
  }
  void release_launcher_memory() override { release_graphs(cuda_gpu()); }
  void empty_cache(c10::MempoolId_t pool) override {
    release_launcher_memory();
    caching_allocator().emptyCache(pool);
  }
  /// Those of the caching allocator that the memory comes from.
  c10::CachingDeviceAllocator::DeviceStats memory_statistics() const override {
    c10::CachingDeviceAllocator::DeviceStats statistics = caching_allocator().getDeviceStats(backing_device_index());
    statistics.allocated_bytes[0].current -= idle_arena_bytes();
    return statistics;
  }
  void reset_peak_statistics() override { caching_allocator().resetPeakStats(backing_device_index()); }
  void reset_accumulated_statistics() override { caching_allocator().resetAccumulatedStats(backing_device_index()); }
  std::pair<size_t, size_t> free_and_total_bytes() const override {
    return caching_allocator().getMemoryInfo(backing_device_index());
  }
  c10::Allocator* pinned_allocator() const override { return at::globalContext().getPinnedMemoryAllocator(c10::kCUDA); }
  bool is_pinned(const void* host_address) const override {
    return at::globalContext().isPinnedPtr(host_address, c10::kCUDA);
  }
  void register_host_allocator() const override { at::setHostAllocator(kBraid, at::getHostAllocator(c10::kCUDA)); }

  std::optional<c10::Stream> stream() const override { return default_stream(); }
  void synchronize() const override {
    join_side_stream();
    default_stream().synchronize();
  }
  void synchronize_device() const override {
    const c10::StreamGuard guard(default_stream());
    synchronize_between_captures();
  }
  void run_in_callers_order(c10::function_ref<void()> work) const override {
    const c10::Stream ours = default_stream();
    const c10::Stream callers = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(ours.device());
    const c10::StreamGuard guard(ours);
    order_after(callers, ours);
    work();
    order_after(ours, callers);
  }
  c10::Event run_on_side_stream(c10::function_ref<void()> work) const override {
    static const c10::Stream side = new_stream();
    side_stream_ = &side;
    order_after(default_stream(), side);
    const c10::StreamGuard guard(side);
    work();
    c10::Event done(c10::kCUDA);
    done.record(side);
    return done;
  }
  void join_side_stream() const override {
    if (const c10::Stream* side = side_stream_) order_after(*side, default_stream());
  }
  std::unique_ptr<Moment> now() const override { return std::make_unique<GpuMoment>(default_stream(), side_stream_); }

  at::Generator new_generator() const override {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    return at::detail::getCUDAHooks().getNewGenerator(backing_device_index());
  }
  /// This is not CUDA's default generator, whose state the program could read or set while random ops are pending.
  at::Generator default_generator() const override {
    at::Generator generator = new_generator();
    generator.seed();
    return generator;
  }
  bool was_seeded_again(const at::Generator& generator) const override {
    return generator.get<at::CUDAGeneratorImpl>()->reset_rnn_state();
  }

  /// Attention with dropout and CUDA graphs use only CUDA's default generator, and PyTorch cannot replace that for one
  /// thread. So it is given the state of `generator` while `work` runs.
  void with_generator(const at::Generator& generator, c10::function_ref<void()> work) const override {
    static auto& one_at_a_time = *new std::recursive_mutex;
    const std::lock_guard lock(one_at_a_time);
    // Not a copy, which could take the GIL.
    auto& shared = const_cast<at::Generator&>(at::globalContext().defaultGenerator(device()));
    const auto restore =
        c10::make_scope_exit([&, own = shared.graphsafe_get_state()] { shared.graphsafe_set_state(own); });
    shared.graphsafe_set_state(generator);
    work();
  }

  Implementations implementations(const Settings& settings) const override {
    return gpu_implementations(cublas_lt(), settings);
  }
  Rewrites rewrites(const Settings& settings) const override {
    Rewrites all = gpu_rewrites(cublas_lt(), settings);
    all.passes.push_back({"draw masks apart", draw_masks_apart});
    return all;
  }
  std::unique_ptr<Launcher> make_launcher(const Plan& plan) override {
    return make_replaying_launcher(cuda_gpu(), plan);
  }

 private:
  c10::Stream default_stream() const {
    check_not_forked();
    static const bool is_initialized [[maybe_unused]] = [] {
      at::globalContext().lazyInitDevice(c10::kCUDA);
      watch_for_failed_allocations();
      return true;
    }();
    return c10::impl::VirtualGuardImpl(c10::kCUDA).getDefaultStream(device());
  }

  static c10::DeviceAllocator& caching_allocator() {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    return *c10::getDeviceAllocator(c10::kCUDA);
  }

  /// Null until it is first used.
  mutable std::atomic<const c10::Stream*> side_stream_ = nullptr;
};

}  // namespace

Target& cuda_target() {
  static auto& instance = *new CudaTarget;  // leaked: tensors outlive static destructors
  return instance;
}

}  // namespace braid
