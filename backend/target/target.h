#pragma once

#include <c10/core/AutogradState.h>
#include <c10/core/Storage.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/FunctionRef.h>

#include "lowering/options.h"

/// The backing device: the CPU or one GPU.
namespace braid {

constexpr c10::DeviceType kBraid = c10::DeviceType::PrivateUse1;

/// There is one braid device in a process. Its index is that of the GPU behind it.
c10::Device braid_device();
/// Throws for another braid device than that one.
void check_braid_device(c10::Device device);

inline bool on_cuda() { return options().target == TargetKind::Cuda; }
c10::Device backing_device();
c10::Allocator* backing_allocator();
c10::Storage allocate_backing(int64_t bytes);
void wait_for_backing_device();

/// For each new braid storage: the choice of a GPU is final from now on. Throws if this process cannot use it.
void settle_backing_device();

/// Loading Braid starts CUDA's driver, which no forked child can use.
void note_fork();
bool is_in_bad_fork();

/// Later work on one stream waits for the work that is now on another.
void order_after(const c10::Stream& earlier, const c10::Stream& later);

/// For work that may touch plain "cuda" tensors as well as backing ones. It runs on Braid's stream, and takes the place
/// in the order of the caller's stream that it would have in eager.
void run_in_callers_order(c10::function_ref<void()> work);

/// Work on backing tensors must not see the thread's autograd, autocast or dispatch modes, and all of it goes to one
/// stream.
class BackingScope {
 public:
  BackingScope();
  BackingScope(const BackingScope&) = delete;
  BackingScope& operator=(const BackingScope&) = delete;
  ~BackingScope() { c10::AutogradState::set_tls_state(autograd_); }

 private:
  c10::impl::ForceDispatchKeyGuard keys_;
  c10::AutogradState autograd_;
  c10::OptionalStreamGuard stream_;
};

}  // namespace braid
