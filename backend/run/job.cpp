#include "backend/run/job.h"

#include <ATen/record_function.h>

#include "backend/storage/run_lock.h"
#include "backend/target/backing.h"
#include "backend/target/profiler_range.h"

namespace braid {

Job::Job(Trace trace, std::vector<Contents> contents, std::shared_ptr<PhasedGraph> graph, PlanContext context)
    : trace_(std::move(trace)),
      contents_(std::move(contents)),
      graph_(std::move(graph)),
      context_(std::move(context)) {}

void Job::note_fault(const std::shared_ptr<Fault>& fault) {
  if (fault_) {
    Fault::join(fault_, fault);
  } else {
    fault_ = fault;
  }
}

bool Job::must_run_alone() const {
  return target().traits.is_asynchronous || !context_.codegen.is_thread_safe() || run_->is_observed();
}

bool Job::advance_phase(PauseTime pause) {
  if (!phase_) phase_.emplace(graph_->phase(phases_done_, trace_, contents_));
  try {
    RECORD_FUNCTION("braid::flush", c10::ArrayRef<const c10::IValue>());
    const ProfilerRange range("braid::flush");
    if (!run_) run_.emplace(*phase_, context_);
    std::optional<RunLock> lock(std::in_place, must_run_alone() ? RunLock::Mode::Alone : RunLock::Mode::Shared);
    // The flags can be compared only under the lock, since a run that has it alone may have put its own in place.
    if (!trace_.settings.are_current_for_process()) lock.emplace(RunLock::Mode::Alone);
    const BackingScope scope;
    const SettingsScope settings(trace_.settings);
    if (!run_->advance(pause)) return false;
    if (run_->out_of_memory()) note_fault(run_->out_of_memory());
    run_.reset();
  } catch (...) {
    run_.reset();
    const auto fault = std::make_shared<Fault>(std::current_exception());
    lose_writes(*phase_, fault);
    note_fault(fault);
  }
  phase_.reset();
  return true;
}

bool Job::resume(PauseTime pause) {
  for (; phases_done_ < graph_->phase_count(); ++phases_done_) {
    if (!advance_phase(pause)) return false;
  }
  return true;
}

}  // namespace braid
