// torch.ops.braid: all that Python calls. Users call torch.braid instead.

#include "backend/check/checking.h"
#include "backend/explain/thread_balance.h"
#include "backend/plan/planner.h"
#include "backend/record/generator.h"
#include "backend/record/immediate.h"
#include "backend/record/recorder.h"
#include "backend/target/target.h"
#include "lowering/stats.h"
#include "register/device/device_guard.h"
#include "register/registrations.h"

namespace braid {
namespace {

c10::Dict<std::string, int64_t> counters() {
  c10::Dict<std::string, int64_t> result;
#define BRAID_READ_COUNTER(name) result.insert(#name, stats().name.load());
  BRAID_FOR_EACH_COUNTER(BRAID_READ_COUNTER)
#undef BRAID_READ_COUNTER
  return result;
}

/// For scripts/benchmark/thread_balance.py.
thread_local std::optional<ThreadBalance> balance;

void start_rehearsal(int64_t threads) {
  TORCH_CHECK(threads > 0 && !target().traits.is_asynchronous, "braid: a rehearsal needs the CPU target and a thread");
  balance.emplace(threads);
}

/// Each step's name, seconds, and seconds of its busiest thread.
std::tuple<std::vector<std::string>, std::vector<double>, std::vector<double>> finish_rehearsal() {
  TORCH_CHECK(balance, "braid: this thread has started no rehearsal");
  const std::vector<ThreadBalance::Step> steps = balance->steps();
  balance.reset();
  using Step = ThreadBalance::Step;
  return {c10::fmap(steps, [](const Step& step) { return step.name; }),
          c10::fmap(steps, [](const Step& step) { return step.seconds; }),
          c10::fmap(steps, [](const Step& step) { return step.seconds_of_busiest; })};
}

}  // namespace

void register_braid_ops() {
  auto& library = *new torch::Library(torch::Library::DEF, "braid", std::nullopt, __FILE__, __LINE__);
  library.def("_target", [] {
    options();  // raises for a bad variable
    return c10::DeviceTypeName(target().traits.device_type, /*lower_case=*/true);
  });
  library.def("_is_in_bad_fork", [] { return target().is_in_bad_fork(); });
  library.def("_is_inside_custom_op", &is_inside_custom_op);
  library.def("_start_autograd_without_device_thread", &start_autograd_without_device_thread);
  library.def("_stats", &counters);
  library.def("_default_generator", [] { return default_generator(); });
  library.def("_use_codegen", [](const std::string& name) { use_codegen(name); });
  library.def("_flush_for_settings", [] {
    if (!target().is_in_bad_fork()) flush("PyTorch's settings changed");
  });
  library.def("_flush_for_optimizer", [] {
    if (!target().is_in_bad_fork()) flush_if_worth_overlapping("an optimizer's step ended");
  });
  library.def("_flush_if_backward_ended", &flush_if_backward_ended);
  library.def("_set_checking", &set_checking);
  library.def("_start_rehearsal", &start_rehearsal);
  library.def("_finish_rehearsal", &finish_rehearsal);
  library.def("_wait_for_compiles", &wait_for_planner);
}

}  // namespace braid
