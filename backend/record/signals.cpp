#include "backend/record/signals.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <unistd.h>

namespace braid {
namespace {

/// An empty Python function, which torch.braid registers.
std::optional<c10::OperatorHandle> python_op() {
  return c10::Dispatcher::singleton().findSchema({"braid::_handle_signals", ""});
}

}  // namespace

bool can_handle_signals() { return gettid() == getpid() && python_op().has_value(); }

void handle_signals() {
  torch::jit::Stack no_arguments;
  if (const auto op = python_op()) op->callBoxedForDispatchKey(c10::DispatchKey::CPU, no_arguments);
}

}  // namespace braid
