#pragma once

#include <c10/core/AutogradState.h>
#include <c10/core/Storage.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "lowering/options.h"

/// The backing device: the CPU or one GPU.
namespace braid {

constexpr c10::DeviceType kBraid = c10::DeviceType::PrivateUse1;

/// There is one braid device in a process. Its index is that of the GPU behind it.
c10::Device braid_device();
/// Throws for another braid device than that one.
void check_braid_device(c10::Device device);

inline bool on_cuda() { return options().target == Target::Cuda; }
c10::Device backing_device();
c10::Allocator* backing_allocator();
c10::Storage allocate_backing(int64_t bytes);
void wait_for_backing_device();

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
