#pragma once

#include <c10/core/Device.h>

namespace torch::jit {
struct Module;
}

namespace braid {

/// Makes a module that was just loaded run on a lazy device.
/// Assumes: its tensors are on the device, and none of its methods has been called.
/// Guarantees: every device that its code names or leaves to the default is that one, and it runs op by op, without
/// TorchScript's own profiling and fusion.
void retarget(const torch::jit::Module& module, c10::Device device);

}  // namespace braid
