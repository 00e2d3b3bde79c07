#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/AutogradState.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "backend/target/target.h"
#include "lowering/options.h"

/// Working on the backing device, whichever target that is.
namespace braid {

constexpr c10::DeviceType kBraid = c10::DeviceType::PrivateUse1;

/// There is one braid device in a process. Its index is that of the GPU behind it.
c10::Device braid_device();
/// Throws for another braid device than that one.
void check_braid_device(c10::Device device);

/// For each new braid storage: the choice of a GPU is final from now on. Throws if this process cannot use it.
void settle_backing_device();
/// Throws in a forked child that cannot use the target.
void check_not_forked();

/// Whether the program has made one of its own streams current, which means that it wants transfers to overlap with
/// other work. Always false if the target has no streams.
bool asks_for_overlap();

/// Where the backing device's own kernels are registered.
c10::DispatchKey backing_dispatch_key();

/// What stands behind Braid's default generator.
const at::Generator& default_backing_generator();

/// Calls a random op on backing tensors, whether or not it takes a generator.
void call_random_op(const c10::OperatorHandle& op, torch::jit::Stack& stack);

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
