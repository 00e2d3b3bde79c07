#include "backend/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>

#include "backend/recorder.h"
#include "backend/target.h"

namespace braid {
namespace {

at::Generator new_backing_generator() {
  return on_cuda() ? at::detail::getCUDAHooks().getNewGenerator(backing_device_index()) : at::detail::createCPUGenerator();
}

class BraidGenerator final : public c10::GeneratorImpl {
 public:
  explicit BraidGenerator(at::Generator backing)
      : GeneratorImpl(braid_device(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)), backing_(std::move(backing)) {}

  const at::Generator& backing() const { return backing_; }

  void set_current_seed(uint64_t seed) override { settled().set_current_seed(seed); }
  void set_offset(uint64_t offset) override { settled().set_offset(offset); }
  uint64_t get_offset() const override { return settled().get_offset(); }
  uint64_t current_seed() const override { return backing_.current_seed(); }
  uint64_t seed() override { return settled().seed(); }
  void set_state(const c10::TensorImpl& state) override { settled().set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return settled().get_state(); }

 private:
  GeneratorImpl* clone_impl() const override {
    flush_random_ops();
    return new BraidGenerator(backing_.clone());
  }
  c10::GeneratorImpl& settled() const {
    flush_random_ops();
    return *backing_.unsafeGetGeneratorImpl();
  }

  at::Generator backing_;
};

void swap_states(at::Generator first, at::Generator second) {
  const std::scoped_lock lock(first.mutex(), second.mutex());
  const at::Tensor state = first.get_state();
  first.set_state(second.get_state());
  second.set_state(state);
}

}  // namespace

at::Generator new_generator() { return at::make_generator<BraidGenerator>(new_backing_generator()); }

const at::Generator& default_generator() {
  // CUDA's own default generator is the one that its attention kernels and its graphs know. The CPU's belongs to the host.
  static const at::Generator& generator = *new at::Generator(at::make_generator<BraidGenerator>(
      on_cuda() ? at::globalContext().defaultGenerator(backing_device()) : at::detail::createCPUGenerator(c10::detail::getNonDeterministicRandom())));
  return generator;
}

const at::Generator& backing_generator(const c10::GeneratorImpl* generator) {
  if (generator == nullptr) generator = default_generator().unsafeGetGeneratorImpl();
  TORCH_CHECK(generator->device().type() == kBraid, "Expected a 'braid' device type for generator but found '", generator->device().type(), "'");
  return static_cast<const BraidGenerator*>(generator)->backing();
}

void call_random_op(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  if (on_cuda() || op.schema().argumentIndexWithName("generator")) return op.callBoxed(stack);
  const auto swap = [] { swap_states(at::detail::getDefaultCPUGenerator(), backing_generator(nullptr)); };
  swap();
  const auto swap_back = c10::make_scope_exit(swap);
  op.callBoxed(stack);
}

}  // namespace braid
