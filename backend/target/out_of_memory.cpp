#include "backend/target/out_of_memory.h"

#include <c10/util/ScopeExit.h>

#include "backend/target/target.h"

namespace braid {
namespace {

struct AttemptInterrupted {};

thread_local bool is_in_first_attempt = false;

}  // namespace

void retrying_out_of_memory(c10::function_ref<void()> work, const at::Generator* generator) {
  if (!target().traits.is_asynchronous) return work();
  const auto with_generator_locked = [&](const auto& use) {
    if (generator == nullptr) return;
    auto& own = const_cast<at::Generator&>(*generator);  // not a copy, which could take the GIL
    const std::lock_guard lock(own.mutex());
    use(own);
  };
  at::Tensor state;
  with_generator_locked([&](const at::Generator& own) { state = own.get_state(); });
  try {
    const auto restore =
        c10::make_scope_exit([outer = std::exchange(is_in_first_attempt, true)] { is_in_first_attempt = outer; });
    return work();
  } catch (const AttemptInterrupted&) {
    target().release_launcher_memory();
  } catch (const c10::OutOfMemoryError&) {
    target().release_launcher_memory();
  }
  with_generator_locked([&](at::Generator& own) { own.set_state(state); });
  work();
}

void interrupt_first_attempt() {
  if (is_in_first_attempt) throw AttemptInterrupted();
}

}  // namespace braid
