#include "backend/run/job.h"

#include <ATen/record_function.h>

#include "backend/storage/run_lock.h"
#include "backend/target/backing.h"
#include "backend/target/profiler_range.h"

namespace braid {

Job::Job(Trace trace, std::vector<Contents> contents, std::shared_ptr<GraphPlans> plans, PlanContext context)
    : trace_(std::move(trace)),
      contents_(std::move(contents)),
      plans_(std::move(plans)),
      context_(std::move(context)) {}

bool Job::must_run_alone() const {
  return target().traits.is_asynchronous || !context_.codegen.is_thread_safe() || run_->is_observed();
}

bool Job::advance(PauseTime pause) {
  RECORD_FUNCTION("braid::flush", c10::ArrayRef<const c10::IValue>());
  const ProfilerRange range("braid::flush");
  if (!run_) run_.emplace(trace_, contents_, *plans_, context_);
  std::optional<RunLock> lock(std::in_place, must_run_alone() ? RunLock::Mode::Alone : RunLock::Mode::Shared);
  // The flags can be compared only under the lock, since a run that has it alone may have put its own in place.
  if (!trace_.settings.are_current_for_process()) lock.emplace(RunLock::Mode::Alone);
  const BackingScope scope;
  const SettingsScope settings(trace_.settings);
  if (!run_->advance(pause)) return false;
  failure_ = run_->failure();
  run_.reset();
  return true;
}

bool Job::resume(PauseTime pause) {
  try {
    return advance(pause);
  } catch (...) {
    // No step has run, so what had values keeps them.
    run_.reset();
    failure_ = std::current_exception();
    for (Contents& slot : contents_) {
      if (!slot.backing) slot.failure = failure_;
    }
    return true;
  }
}

}  // namespace braid
