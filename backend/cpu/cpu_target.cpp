#include "backend/cpu/cpu_target.h"

#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <fstream>

#include "backend/cpu/calls/own_kernels.h"
#include "backend/cpu/calls/random_masks.h"
#include "backend/cpu/recurrences/sweeps.h"
#include "backend/cpu/whole_ops/whole_ops.h"
#include "backend/execute/launcher.h"
#include "backend/storage/lazy_buffer.h"
#include "backend/storage/recorder_lock.h"
#include "lowering/stats.h"

namespace braid {
namespace {

constexpr int64_t kHugePage = 2 << 20;

/// malloc maps large blocks anew each time, and faulting them in by 4 KiB costs more than a kernel that fills them.
/// Only whole huge pages inside the block are advised, so no more memory becomes resident.
void ask_for_huge_pages(const c10::Storage& storage) {
  void* start = storage.mutable_data();
  size_t bytes = storage.nbytes();
  if (std::align(kHugePage, kHugePage, start, bytes) != nullptr)
    madvise(start, bytes - bytes % kHugePage, MADV_HUGEPAGE);
}

/// Nothing needs pinning; this only remembers which memory was asked to be.
class PretendPinnedAllocator final : public c10::Allocator {
 public:
  static PretendPinnedAllocator& instance() {
    static auto& allocator = *new PretendPinnedAllocator;
    return allocator;
  }
  c10::DataPtr allocate(size_t bytes) override {
    c10::DataPtr memory = c10::GetCPUAllocator()->allocate(std::max<size_t>(bytes, 1));
    void* address = memory.get();
    const RecorderLock lock;
    blocks_.emplace(address, std::pair(std::move(memory), bytes));
    return {address, address, &release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
  bool contains(const void* address) {
    const RecorderLock lock;
    auto block = blocks_.upper_bound(address);
    if (block == blocks_.begin()) return false;
    --block;
    return address < static_cast<const char*>(block->first) + block->second.second;
  }

 private:
  static void release(void* address) {
    const RecorderLock lock;
    instance().blocks_.erase(address);
  }

  /// Under the recorder's lock, which unlike a mutex of its own is never left taken in a forked child.
  std::map<const void*, std::pair<c10::DataPtr, size_t>> blocks_;
};

class HostMoment final : public Moment {
 public:
  double seconds_since(const Moment& earlier) const override {
    return std::chrono::duration<double>(time_ - static_cast<const HostMoment&>(earlier).time_).count();
  }

 private:
  std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

}  // namespace

std::map<std::string, AutocastPolicy> CpuTarget::autocast_policies() const {
  std::map<std::string, AutocastPolicy> table;
  for (const char* name : {"_addmm_activation",
                           "_convolution",
                           "_native_multi_head_attention",
                           "addbmm",
                           "addmm",
                           "baddbmm",
                           "bmm",
                           "conv1d",
                           "conv2d",
                           "conv3d",
                           "conv_tbc",
                           "conv_transpose1d",
                           "conv_transpose2d",
                           "conv_transpose3d",
                           "linalg_vecdot",
                           "linear",
                           "matmul",
                           "mkldnn_rnn_layer",
                           "mm",
                           "prelu",
                           "scaled_dot_product_attention"}) {
    table[c10::str("aten::", name)] = AutocastPolicy::LowerPrecision;
  }
  for (const char* name : {"aten::cat", "aten::stack", "aten::index_copy"}) table[name] = AutocastPolicy::Promote;
  table["aten::_transformer_encoder_layer_fwd"] = AutocastPolicy::PartByPart;
  table["aten::lstm"] = AutocastPolicy::WholeLstm;
  return table;
}

c10::Allocator* CpuTarget::allocator() const { return c10::GetCPUAllocator(); }

c10::Storage CpuTarget::allocate(int64_t bytes) const {
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, allocator(), /*resizable=*/true);
  if (bytes >= 2 * kHugePage) ask_for_huge_pages(storage);
  return storage;
}

c10::CachingDeviceAllocator::DeviceStats CpuTarget::memory_statistics() const {
  c10::CachingDeviceAllocator::DeviceStats statistics;
  const LazyBytes bytes = lazy_bytes();
  for (auto* figure : {statistics.allocated_bytes.data(), statistics.reserved_bytes.data()}) {
    figure->current = bytes.current;
    figure->peak = bytes.peak;
  }
  return statistics;
}

void CpuTarget::reset_peak_statistics() { reset_peak_lazy_bytes(); }

std::pair<size_t, size_t> CpuTarget::free_and_total_bytes() const {
  // Unlike sysconf's figure, this one counts the page cache, which the system gives up when memory is needed.
  std::ifstream figures("/proc/meminfo");
  std::string name;
  size_t kibibytes = 0;
  while (figures >> name >> kibibytes && name != "MemAvailable:") std::getline(figures, name);
  TORCH_CHECK(figures, "braid: /proc/meminfo does not say how much memory is available");
  return {kibibytes << 10, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
}

c10::Allocator* CpuTarget::pinned_allocator() const { return &PretendPinnedAllocator::instance(); }

bool CpuTarget::is_pinned(const void* host_address) const {
  return PretendPinnedAllocator::instance().contains(host_address);
}

std::unique_ptr<Moment> CpuTarget::now() const { return std::make_unique<HostMoment>(); }

at::Generator CpuTarget::new_generator() const { return at::detail::createCPUGenerator(); }

at::Generator CpuTarget::default_generator() const { return at::detail::getDefaultCPUGenerator(); }

void CpuTarget::flip_coins(const at::Tensor& mask, double probability, const at::Generator& generator) const {
  if (!flip_coins_with_vectors(mask, probability, generator)) return Target::flip_coins(mask, probability, generator);
  ++stats().cpu_kernel_calls;
}

bool CpuTarget::run_whole_op(const c10::OperatorHandle& op, torch::jit::Stack& stack) const {
  return run_own_whole_op(op, stack);
}

const Sweeper* CpuTarget::sweeper() const { return own_sweeper(); }

Implementations CpuTarget::implementations(const Settings& settings) const { return own_implementations(settings); }

Rewrites CpuTarget::rewrites(const Settings& /*settings*/) const { return own_rewrites(); }

std::unique_ptr<Launcher> CpuTarget::make_launcher(const Plan& /*plan*/) { return nullptr; }

}  // namespace braid
