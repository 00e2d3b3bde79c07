#include "backend/record/generator.h"

#include "backend/record/recorder.h"
#include "backend/record/watcher.h"
#include "backend/target/backing.h"

namespace braid {
namespace {

class BraidGenerator final : public c10::GeneratorImpl {
 public:
  explicit BraidGenerator(at::Generator backing)
      : GeneratorImpl(braid_device(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        backing_(std::move(backing)) {}

  const at::Generator& backing() const { return backing_; }

  void set_current_seed(uint64_t seed) override { settled().set_current_seed(seed); }
  // PyTorch pickles the offset of every generator but the CPU's, which has none.
  void set_offset(uint64_t offset) override {
    if (offset != 0 || !backing_.device().is_cpu()) settled().set_offset(offset);
  }
  uint64_t get_offset() const override { return backing_.device().is_cpu() ? 0 : settled().get_offset(); }
  uint64_t current_seed() const override { return backing_.current_seed(); }
  uint64_t seed() override { return settled().seed(); }
  void set_state(const c10::TensorImpl& state) override { settled().set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return settled().get_state(); }

 private:
  GeneratorImpl* clone_impl() const override {
    settled();
    return new BraidGenerator(backing_.clone());
  }
  c10::GeneratorImpl& settled() const {
    if (Watcher* watcher = Watcher::current()) watcher->refuse("reads or sets the state of a random generator");
    flush_draws(backing_.unsafeGetGeneratorImpl());
    return *backing_.unsafeGetGeneratorImpl();
  }

  at::Generator backing_;
};

}  // namespace

at::Generator new_generator() { return at::make_generator<BraidGenerator>(target().new_generator()); }

const at::Generator& default_generator() {
  static const auto& generator = *new at::Generator(at::make_generator<BraidGenerator>(default_backing_generator()));
  return generator;
}

const at::Generator& backing_generator(const c10::GeneratorImpl* generator) {
  if (generator == nullptr) return default_backing_generator();
  TORCH_CHECK(generator->device().type() == kBraid, "Expected a 'braid' device type for generator but found '",
              generator->device().type(), "'");
  return static_cast<const BraidGenerator*>(generator)->backing();
}

at::Generator backing_generator_in(const c10::IValue& argument) {
  if (argument.isNone()) return default_backing_generator();
  const at::Generator generator = argument.toGenerator();
  const bool is_backing = generator.device().type() == target().traits.device_type;
  return is_backing ? generator : backing_generator(generator.unsafeGetGeneratorImpl());
}

bool draws_at_the_call(const c10::GeneratorImpl* generator) {
  return target().traits.shares_generators || (generator != nullptr && generator->device().type() != kBraid);
}

}  // namespace braid
