#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace braid {

/// Devices, streams and events. Ops run in the order in which they were recorded, whatever their stream, so streams
/// are only names and waiting for an event is never needed.
const c10::impl::DeviceGuardImplInterface& device_guard();

}  // namespace braid
