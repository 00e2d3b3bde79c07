#include "backend/cuda/replay/replay_check.h"

#include <c10/util/ScopeExit.h>

#include "backend/check/agreement.h"
#include "backend/check/checking.h"
#include "lowering/stats.h"

namespace braid {
namespace {

at::Tensor all_of_storage(const c10::Storage& storage, c10::ScalarType dtype) {
  return elements_of(storage, static_cast<int64_t>(storage.nbytes()), dtype);
}

class SectionRuns {
 public:
  /// Copies what the section writes, so that it can be run again after the replay.
  SectionRuns(Execution& execution, const Section& section)
      : execution_(execution), section_(section), generators_(execution.trace()) {
    before_.resize(execution.plan().buffers.size());
    for (const Section::External& external : section.externals) {
      before_[external.buffer] = execution.storage(external.buffer);
      // An output's place may still hold the right values from the last run, which would hide a missing write.
      if (!external.has_contents) all_of_storage(before_[external.buffer], c10::kByte).zero_();
    }
    before_ = with_outputs_copied();
  }

  /// Returns the externals by buffer. Kernels always give the same bits, but builtins that add atomically do not, so
  /// `nudge` perturbs only the builtins' results.
  std::vector<c10::Storage> launch_one_by_one(Nudge* nudge) const {
    const auto restore = c10::make_scope_exit([now = GeneratorStates(execution_.trace())] { now.restore(); });
    generators_.restore();
    std::vector<c10::Storage> externals = with_outputs_copied();
    Execution run = execution_.again_on(externals);
    for (size_t index = section_.begin; index < section_.end; index = run.leave_step(index)) {
      const PlanStep& step = run.plan().steps[index];
      run.run_step(step);
      for (const Output& output : outputs_of(run.trace(), step)) {
        if (nudge == nullptr || !std::holds_alternative<CallStep>(step.action)) break;
        const at::Tensor values = all_of_storage(run.ensure(output.buffer), output.dtype);
        if (values.is_floating_point()) values.copy_((*nudge)(values));
      }
    }
    return externals;
  }

 private:
  std::vector<c10::Storage> with_outputs_copied() const {
    std::vector<c10::Storage> storages = before_;
    for (const Section::External& external : section_.externals) {
      if (external.is_written) storages[external.buffer] = copy_of(storages[external.buffer]);
    }
    return storages;
  }

  const Execution& execution_;
  const Section& section_;
  GeneratorStates generators_;
  std::vector<c10::Storage> before_;
};

/// Compares each output, and names the step that last wrote the first wrong one.
bool outputs_agree(const Execution& execution, const Section& section, const SectionRuns& runs,
                   const std::vector<c10::Storage>& replayed, const std::vector<c10::Storage>& expected) {
  const std::vector<PlanStep>& steps = execution.plan().steps;
  std::map<int, size_t> last_writers;
  for (size_t index = section.begin; index < section.end; ++index) {
    for (const Output& output : outputs_of(execution.trace(), steps[index])) last_writers[output.buffer] = index;
  }
  for (size_t index = section.begin; index < section.end; ++index) {
    for (const auto& output : outputs_of(execution.trace(), steps[index])) {
      if (!output.is_comparable || !expected[output.buffer] || last_writers[output.buffer] != index) continue;
      const auto values_in = [&](const std::vector<c10::Storage>& storages) {
        return all_of_storage(storages[output.buffer], output.dtype);
      };
      const std::optional<std::string> difference =
          disagreement(values_in(replayed), values_in(expected), /*uses_tf32=*/false,
                       [&](Nudge& nudge) { return values_in(runs.launch_one_by_one(&nudge)); });
      if (difference) {
        report_mismatch(execution.trace(), positions_of(execution.plan(), steps[index]), "a replayed CUDA graph",
                        *difference, "The result of its steps is kept, and they are launched one by one from now on.");
        return false;
      }
      ++stats().checks_passed;
    }
  }
  return true;
}

}  // namespace

ReplayVerdict check_replay(Execution& execution, const Section& section, c10::function_ref<void()> replay) {
  std::optional<SectionRuns> runs;
  std::vector<c10::Storage> expected;
  try {
    expected = runs.emplace(execution, section).launch_one_by_one(nullptr);
  } catch (const c10::Error& error) {
    report_unchecked(error);
    return ReplayVerdict::NotRun;
  }
  const std::vector<c10::Storage> replayed = execution.storages();  // the replay releases some
  replay();
  try {
    if (outputs_agree(execution, section, *runs, replayed, expected)) return ReplayVerdict::Passed;
  } catch (const c10::Error& error) {
    report_unchecked(error);
  }
  for (const Section::External& external : section.externals) {
    if (!external.is_written) continue;
    all_of_storage(replayed[external.buffer], c10::kByte).copy_(all_of_storage(expected[external.buffer], c10::kByte));
  }
  return ReplayVerdict::Failed;
}

}  // namespace braid
