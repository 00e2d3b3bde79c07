#include "backend/record/signals.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/graph_task.h>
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
  // A handler is the user's own code, and no part of the op or the backward pass that has paused.
  const bool has_gradients = c10::GradMode::is_enabled() || torch::autograd::get_current_graph_task_id() >= 0;
  const c10::impl::ForceDispatchKeyGuard keys(c10::default_included_set, c10::default_excluded_set);
  const c10::InferenceMode inference(c10::InferenceMode::is_enabled());  // which has keys of its own
  const c10::AutoGradMode grad_mode(has_gradients);
  torch::jit::Stack no_arguments;
  if (const auto op = python_op()) op->callBoxedForDispatchKey(c10::DispatchKey::CPU, no_arguments);
}

}  // namespace braid
