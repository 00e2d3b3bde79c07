#include "backend/target/backing.h"

namespace braid {
namespace {

constexpr c10::DispatchKeySet kAboveBackend =
    c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset | c10::python_ks;

}  // namespace

c10::Device braid_device() { return {kBraid, backing_device_index()}; }

void check_braid_device(c10::Device device) {
  TORCH_CHECK(!device.has_index() || device.index() == backing_device_index(), "braid: there is no device ", device,
              "; a process has one braid device, ", braid_device(),
              ", chosen with torch.braid.set_device before first use");
}

void check_not_forked() {
  TORCH_CHECK(!target().is_in_bad_fork(),
              "braid: a forked process cannot use CUDA. Start processes that need braid tensors with 'spawn', and keep "
              "the tensors of a DataLoader's workers on the CPU");
}

void settle_backing_device() {
  options();  // raises for a bad variable, which loading could not
  check_not_forked();
  keep_backing_device();
}

bool asks_for_overlap() {
  return c10::impl::getDeviceGuardImpl(kBraid)->getStream(braid_device()).id() != 0 && target().stream();
}

c10::DispatchKey backing_dispatch_key() {
  return c10::computeDispatchKey(c10::kFloat, c10::kStrided, c10::Device(target().traits.device_type));
}

const at::Generator& default_backing_generator() {
  // Leaked: CUDA is gone by the time of static destructors.
  static const auto& generator = *new at::Generator(target().default_generator());
  return generator;
}

void call_random_op(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  if (op.schema().argumentIndexWithName("generator")) return op.callBoxed(stack);
  target().with_generator(default_backing_generator(), [&] { op.callBoxed(stack); });
}

BackingScope::BackingScope()
    : keys_(c10::DispatchKeySet(c10::DispatchKey::BackendSelect), kAboveBackend),
      autograd_(c10::AutogradState::get_tls_state()) {
  if (const std::optional<c10::Stream> stream = target().stream()) stream_.reset_stream(*stream);
  c10::AutogradState::set_tls_state({/*grad_mode=*/false, /*inference_mode=*/false, /*fw_grad_mode=*/false, false});
}

}  // namespace braid
