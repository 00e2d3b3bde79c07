#include "backend/target/target.h"

#include <ATen/Context.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <sys/mman.h>

namespace braid {
namespace {

constexpr c10::DispatchKeySet kAboveBackend =
    c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset | c10::python_ks;

constexpr int64_t kHugePage = 2 << 20;

/// malloc maps large blocks anew each time, and faulting them in by 4 KiB costs more than a kernel that fills them.
/// Only whole huge pages inside the block are advised, so no more memory becomes resident.
void ask_for_huge_pages(const c10::Storage& storage) {
  void* start = storage.mutable_data();
  size_t bytes = storage.nbytes();
  if (std::align(kHugePage, kHugePage, start, bytes) != nullptr)
    madvise(start, bytes - bytes % kHugePage, MADV_HUGEPAGE);
}

bool is_forked = false;

void check_not_forked() {
  TORCH_CHECK(!is_in_bad_fork(),
              "braid: a forked process cannot use CUDA. Start processes that need braid tensors with 'spawn', and keep "
              "the tensors of a DataLoader's workers on the CPU");
}

c10::Stream backing_stream() {
  check_not_forked();
  at::globalContext().lazyInitDevice(c10::kCUDA);
  return c10::impl::VirtualGuardImpl(c10::kCUDA).getDefaultStream(backing_device());
}

}  // namespace

c10::Device braid_device() { return {kBraid, backing_device_index()}; }

void check_braid_device(c10::Device device) {
  TORCH_CHECK(!device.has_index() || device.index() == backing_device_index(), "braid: there is no device ", device,
              "; a process has one braid device, ", braid_device(),
              ", chosen with torch.braid.set_device before first use");
}

c10::Device backing_device() {
  return on_cuda() ? c10::Device(c10::kCUDA, backing_device_index()) : c10::Device(c10::kCPU);
}

c10::Allocator* backing_allocator() {
  static c10::Allocator* const on_gpu = on_cuda() ? at::detail::getCUDAHooks().getCUDADeviceAllocator() : nullptr;
  return on_gpu != nullptr ? on_gpu : c10::GetCPUAllocator();
}

c10::Storage allocate_backing(int64_t bytes) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, backing_allocator(), /*resizable=*/true);
  if (bytes >= 2 * kHugePage && !on_cuda()) ask_for_huge_pages(storage);
  return storage;
}

void wait_for_backing_device() {
  if (on_cuda()) backing_stream().synchronize();
}

void settle_backing_device() {
  check_not_forked();
  keep_backing_device();
}

void note_fork() { is_forked = true; }
bool is_in_bad_fork() { return is_forked && on_cuda(); }

void order_after(const c10::Stream& earlier, const c10::Stream& later) {
  if (earlier == later) return;
  c10::Event event(earlier.device_type());
  event.record(earlier);
  event.block(later);
}

void run_in_callers_order(c10::function_ref<void()> work) {
  if (!on_cuda()) return work();
  const c10::Stream ours = backing_stream();
  const c10::Stream callers = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(ours.device());
  const c10::StreamGuard guard(ours);
  order_after(callers, ours);
  work();
  order_after(ours, callers);
}

BackingScope::BackingScope()
    : keys_(c10::DispatchKeySet(c10::DispatchKey::BackendSelect), kAboveBackend),
      autograd_(c10::AutogradState::get_tls_state()) {
  if (on_cuda()) stream_.reset_stream(backing_stream());
  c10::AutogradState::set_tls_state({/*grad_mode=*/false, /*inference_mode=*/false, /*fw_grad_mode=*/false, false});
}

}  // namespace braid
