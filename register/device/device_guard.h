#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace braid {

/// Devices, streams and events. Ops run in the order in which they were recorded, whatever their stream, so streams
/// are only names and waiting for an event is never needed.
const c10::impl::DeviceGuardImplInterface& device_guard();

/// Autograd starts a thread for each device at a process's first backward pass, and then refuses backward in any fork.
/// This makes it start its threads now, while the braid device is hidden. From then on, backward on braid tensors needs
/// autograd's multithreading to be off.
void start_autograd_without_device_thread();

}  // namespace braid
