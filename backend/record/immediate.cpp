#include "backend/record/immediate.h"

#include <c10/util/ScopeExit.h>

#include "backend/explain/explain.h"
#include "backend/record/generator.h"
#include "backend/record/loan.h"
#include "backend/record/watcher.h"
#include "backend/storage/recorder_lock.h"
#include "backend/target/backing.h"
#include "backend/target/out_of_memory.h"
#include "backend/trace/host_numbers.h"
#include "lowering/stats.h"
#include "lowering/torchscript/running_script.h"
#include "ops/tensor_lists.h"

namespace braid {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;

thread_local int custom_op_depth = 0;
thread_local std::vector<c10::Stream> streams_of_custom_op;

bool is_aten(const Operator& op) { return op.schema().name().starts_with("aten::"); }

constexpr const char* kScriptDeviceCure =
    " Check that the inputs are on braid. If they are, note that to() moves neither the constants of a TorchScript "
    "module nor the devices that its code names. braid::load (in Python, torch.braid.load) moves both, and passing the "
    "device to torch::jit::load (in Python, as map_location) moves the constants.";

void check_device(const Operator& op, const at::Tensor& tensor, bool is_written) {
  const bool is_number = tensor.is_cpu() && tensor.dim() == 0 && !is_written;
  TORCH_CHECK(tensor.is_privateuseone() || is_number || op.effects.takes_host_tensors,
              "Expected all tensors to be on the same device, but found at least two devices, ", braid_device(),
              " and ", tensor.device(), "! (in ", op.schema().name(), ")",
              is_running_script() ? kScriptDeviceCure : "");
}

std::optional<int64_t> host_number_of(const at::Tensor& tensor) {
  const RecorderLock lock;
  return buffer_of(*tensor.unsafeGetTensorImpl()).host_number;
}

torch::jit::Stack lend_arguments(const Operator& op, Arguments arguments, bool is_random, Loan& loan) {
  torch::jit::Stack backing;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::IValue& argument = arguments[i];
    const bool is_written = writes_argument(op, arguments, i);
    if (argument.isGenerator() || (is_random && op.schema().arguments()[i].name() == "generator")) {
      backing.emplace_back(backing_generator_in(argument));
    } else {
      backing.push_back(map_tensors(argument, [&](const at::Tensor& tensor) {
        check_device(op, tensor, is_written);
        return loan.lend(tensor, is_written ? Intent::Write : Intent::Read);
      }));
    }
    if (reads_on_host(op, arguments, i) && argument.toTensor().is_privateuseone()) {
      const BackingScope scope;
      backing[i] = on_host(backing[i].toTensor(), host_number_of(argument.toTensor()));
    }
  }
  use_backing_devices(backing);
  return backing;
}

bool needs_gradients(Arguments arguments) {
  bool is_required = false;
  for_each_tensor(arguments, [&](const at::Tensor& tensor) { is_required = is_required || tensor.requires_grad(); });
  return is_required && c10::GradMode::is_enabled();
}

void call_on_backing(const Operator& op, bool is_random, bool prepares_backward, torch::jit::Stack& stack) {
  if (!is_aten(op)) {
    ++custom_op_depth;
    const auto leave = c10::make_scope_exit([] { --custom_op_depth; });
    op.handle.callBoxed(stack);  // it may be Python that expects the thread's state
    for (const c10::Stream& used : std::exchange(streams_of_custom_op, {})) {
      c10::Event done(used.device_type());
      done.record(used);
      done.block(target().stream().value());
    }
    return;
  }
  const BackingScope scope;
  // The scope keeps autograd's own kernels out, so only the op's kernel sees these flags.
  const c10::AutoGradMode grad_mode(prepares_backward);
  if (prepares_backward) stack.front().toTensor().set_requires_grad(true);
  const auto call = [&] {
    if (target().run_whole_op(op.handle, stack)) return;
    is_random ? call_random_op(op.handle, stack) : op.handle.callBoxed(stack);
  };
  const bool writes = op.schema().is_mutable() || !op.effects.unannounced_writes.empty();
  if (writes && !op.effects.allocates_before_writing) return call();
  const torch::jit::Stack given = stack;
  const auto named = std::ranges::find_if(given, &c10::IValue::isGenerator);
  std::optional<at::Generator> generator;
  if (is_random) generator = named != given.end() ? named->toGenerator() : default_backing_generator();
  retrying_out_of_memory(
      [&] {
        stack = given;
        call();
      },
      generator ? &*generator : nullptr);
}

/// On the CPU target such an argument looks like a backing tensor, and must not become a braid one.
bool is_host_argument(const c10::IValue& result, Arguments arguments) {
  bool is_found = false;
  if (!result.isTensor()) return false;
  for_each_tensor(arguments,
                  [&](const at::Tensor& argument) { is_found = is_found || argument.is_same(result.toTensor()); });
  return is_found;
}

void adopt_results(const Operator& op, Arguments arguments, const Loan& loan, torch::jit::Stack& results) {
  for_each_tensor(results, [&](const at::Tensor& result) {
    TORCH_CHECK_NOT_IMPLEMENTED(!result.is_mkldnn() && !result.is_quantized(),
                                "braid does not support quantized or MKL-DNN tensors, which ", op.schema().name(),
                                " gives");
  });
  torch::jit::Stack host_arguments(results.size());
  std::vector<std::optional<int64_t>> host_numbers(results.size());
  for (size_t k = 0; k < results.size(); ++k) {
    if (is_host_argument(results[k], arguments)) std::swap(host_arguments[k], results[k]);
    // Attention's dropout state belongs on the device: see host_numbers.h.
    if (!op.effects.is_attention() || !results[k].isTensor()) continue;
    const at::Tensor result = results[k].toTensor();
    if (!result.defined() || result.device() == target().device()) continue;
    const BackingScope scope;
    host_numbers[k] = host_number_in(result);
    results[k] = result.to(target().device(), result.scalar_type(), /*non_blocking=*/true);
  }
  loan.adopt(results);
  for (size_t k = 0; k < results.size(); ++k) {
    if (!host_arguments[k].isNone()) results[k] = std::move(host_arguments[k]);
    if (host_numbers[k]) buffer_of(*results[k].unsafeToTensorImpl()).host_number = host_numbers[k];
  }
}

}  // namespace

void use_backing_devices(torch::jit::Stack& arguments) {
  for (c10::IValue& argument : arguments) {
    if (!argument.isDevice() || argument.toDevice().type() != kBraid) continue;
    check_braid_device(argument.toDevice());
    argument = target().device();
  }
}

bool is_inside_custom_op() { return custom_op_depth > 0; }

void note_use_on(const c10::Stream& stream) {
  if (is_inside_custom_op() && stream.device() == target().device()) streams_of_custom_op.push_back(stream);
}

void run_at_once(const Operator& op, torch::jit::Stack& stack, const char* cause) {
  const std::string& name = op.schema().name();
  const Arguments arguments = torch::jit::last(stack, op.schema().arguments().size());
  std::optional<Watcher::Pause> unwatched;
  // A check of metadata holds for every input that a program accepts.
  if (name == "aten::_assert_tensor_metadata") unwatched.emplace();
  Loan loan(is_aten(op) ? Loan::Borrower::Aten : Loan::Borrower::CustomOp, name.c_str(), [&] {
    return c10::str("calls ", name,
                    is_aten(op) ? ", which needs values to size or check its result" : ", which is a custom op");
  });
  unwatched.emplace();

  const bool is_random = draws_random_numbers(op, arguments);
  if (is_random || !is_aten(op)) flush_draws(nullptr);
  torch::jit::Stack backing = lend_arguments(op, arguments, is_random, loan);
  const ExplainedImmediateOp explained(op, cause);
  target().run_in_callers_order([&] {
    call_on_backing(op, is_random, op.effects.asks_about_gradients && needs_gradients(arguments), backing);
    loan.update_written();
    adopt_results(op, arguments, loan, backing);
  });
  torch::jit::drop(stack, arguments.size());
  stack.insert(stack.end(), std::make_move_iterator(backing.begin()), std::make_move_iterator(backing.end()));
  ++stats().ops_immediate;
  explained.finish();
}

}  // namespace braid
