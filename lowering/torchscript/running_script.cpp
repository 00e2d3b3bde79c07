#include "lowering/torchscript/running_script.h"

#include <torch/csrc/jit/runtime/interpreter.h>

namespace braid {

bool is_running_script() { return !torch::jit::currentCallstack().empty(); }

}  // namespace braid
