#include "backend/record/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>

#include "backend/record/recorder.h"
#include "backend/target/target.h"

namespace braid {
namespace {

class BraidGenerator final : public c10::GeneratorImpl {
 public:
  explicit BraidGenerator(at::Generator backing)
      : GeneratorImpl(braid_device(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        backing_(std::move(backing)) {}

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

void swap_states(at::Generator& first, at::Generator second) {
  const std::scoped_lock lock(first.mutex(), second.mutex());
  const at::Tensor state = first.get_state();
  first.set_state(second.get_state());
  second.set_state(state);
}

}  // namespace

at::Generator new_backing_generator() {
  if (on_cuda()) at::globalContext().lazyInitDevice(c10::kCUDA);
  return on_cuda() ? at::detail::getCUDAHooks().getNewGenerator(backing_device_index())
                   : at::detail::createCPUGenerator();
}

at::Generator new_generator() { return at::make_generator<BraidGenerator>(new_backing_generator()); }

const at::Generator& default_generator() {
  static const at::Generator& generator = *[] {
    at::Generator backing = new_backing_generator();
    backing.seed();
    return new at::Generator(at::make_generator<BraidGenerator>(std::move(backing)));
  }();
  return generator;
}

const at::Generator& backing_generator(const c10::GeneratorImpl* generator) {
  if (generator == nullptr) generator = default_generator().unsafeGetGeneratorImpl();
  TORCH_CHECK(generator->device().type() == kBraid, "Expected a 'braid' device type for generator but found '",
              generator->device().type(), "'");
  return static_cast<const BraidGenerator*>(generator)->backing();
}

DefaultGeneratorScope::DefaultGeneratorScope()
    : shared_(const_cast<at::Generator&>(at::globalContext().defaultGenerator(backing_device()))) {
  if (on_cuda()) saved_ = shared_.graphsafe_get_state();
  on_cuda() ? shared_.graphsafe_set_state(backing_generator(nullptr))
            : swap_states(shared_, backing_generator(nullptr));
}

DefaultGeneratorScope::~DefaultGeneratorScope() {
  on_cuda() ? shared_.graphsafe_set_state(saved_) : swap_states(shared_, backing_generator(nullptr));
}

void call_random_op(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  std::optional<DefaultGeneratorScope> scope;
  if (!op.schema().argumentIndexWithName("generator")) scope.emplace();
  op.callBoxed(stack);
}

}  // namespace braid
