#include "backend/run/trace_runner.h"

#include <ATen/record_function.h>

#include "backend/target/profiler_range.h"
#include "backend/target/target.h"

namespace braid {

void TraceRunner::start(const Trace& trace, c10::ArrayRef<LazyBuffer*> buffers, PhasedGraph& graph, Codegen& codegen,
                        std::shared_ptr<const void> keep_alive) {
  TORCH_INTERNAL_ASSERT(!is_running());
  job_.emplace(Job{trace, buffers, graph, codegen, std::move(keep_alive)});
}

void TraceRunner::raise_at_end(const std::shared_ptr<Fault>& fault) {
  job_->fault ? Fault::join(job_->fault, fault) : void(job_->fault = fault);
}

bool TraceRunner::advance_phase(PauseTime pause) {
  const auto phase = [&] { return job_->graph.phase(job_->phases_done, job_->trace, job_->buffers); };
  try {
    const BackingScope scope;
    const SettingsScope settings(job_->trace.settings);
    RECORD_FUNCTION("braid::flush", c10::ArrayRef<const c10::IValue>());
    const ProfilerRange range("braid::flush");
    if (!run_) run_.emplace(phase(), sizes_, job_->codegen, job_->keep_alive);
    if (!run_->advance(pause)) return false;
    if (run_->out_of_memory()) raise_at_end(run_->out_of_memory());
    run_.reset();
  } catch (...) {
    run_.reset();
    const auto fault = std::make_shared<Fault>(std::current_exception());
    lose_writes(phase(), fault);
    raise_at_end(fault);
  }
  return true;
}

void TraceRunner::resume(PauseTime pause) {
  while (job_->phases_done < job_->graph.phase_count()) {
    if (!advance_phase(pause)) return;
    ++job_->phases_done;
  }
  const std::shared_ptr<Fault> fault = std::move(job_->fault);
  job_.reset();
  if (fault) fault->raise();
}

}  // namespace braid
