#include "backend/run/job.h"

#include <ATen/record_function.h>

#include "backend/explain/explain.h"
#include "backend/storage/run_lock.h"
#include "backend/target/backing.h"
#include "backend/target/profiler_range.h"

namespace braid {
namespace {

/// Kernels process this many bytes in about the time that waking a thread takes.
constexpr int64_t kFewestBytesOfAnErrand = 4 << 20;

}  // namespace

Job::Job(Trace trace, std::vector<Contents> contents, std::shared_ptr<GraphPlans> plans, GraphFinder find_graph,
         PlanContext context, FoundPlan* earlier_plan)
    : trace_(std::move(trace)),
      contents_(std::move(contents)),
      plans_(std::move(plans)),
      find_graph_(std::move(find_graph)),
      context_(std::move(context)),
      earlier_plan_(earlier_plan) {}

bool Job::suits_an_errand() const {
  int64_t bytes = 0;
  for (const Trace::Slot& slot : trace_.slots) bytes += slot.bytes;
  // A profiler sees only the thread that has started it.
  return bytes >= kFewestBytesOfAnErrand && run_ && !pieces_ && !must_run_alone() && !at::hasCallbacks() &&
         run_->needs_only_a_team();
}

bool Job::must_run_alone() const {
  return target().traits.is_asynchronous || !context_.codegen.is_thread_safe() || run_->is_observed();
}

void Job::start() {
  const CostModel::Planning& costs = context_.codegen.model().costs.planning;
  const bool has_lost_inputs =
      std::ranges::any_of(contents_, [](const Contents& slot) { return slot.failure != nullptr; });
  std::optional<std::vector<Piece>> found;
  const auto pieces = [&]() -> std::vector<Piece>& {
    const bool is_taken_whole = trace_.is_one_call || has_lost_inputs || is_explaining() || is_checking();
    return found ? *found : found.emplace(is_taken_whole ? std::vector<Piece>() : find_repeats(trace_, costs));
  };
  const auto share_lost = [&] {
    double ops_lost = 0;
    for (const Piece& piece : pieces())
      ops_lost += (piece.end - piece.begin) * (piece.repeats ? costs.loss_in_pieces : 1);
    return pieces().empty() ? 1 : ops_lost / static_cast<double>(trace_.entries.size());
  };
  run_.emplace(trace_, contents_, plans_.get(), context_, share_lost, earlier_plan_);
  for (int slot = 0; has_lost_inputs && slot < std::ssize(contents_); ++slot) {
    if (contents_[slot].failure) run_->spoil(slot, contents_[slot].failure);
  }
  if (run_->has_plan() || options().compile == CompileMode::Off || pieces().empty()) return;
  run_.reset();
  pieces_.emplace(trace_, contents_, std::move(pieces()));
}

bool Job::advance(PauseTime pause) {
  RECORD_FUNCTION("braid::flush", c10::ArrayRef<const c10::IValue>());
  const ProfilerRange range("braid::flush");
  if (!run_ && !pieces_) start();
  if (!pieces_) return advance_run(pause);
  while (run_ || !pieces_->are_done()) {
    if (!run_) pieces_->begin(run_, find_graph_, context_);
    if (!advance_run(pause)) return false;
    if (pause && !pieces_->are_done() && std::chrono::steady_clock::now() > *pause) return false;
  }
  pieces_.reset();
  return true;
}

bool Job::advance_run(PauseTime pause) {
  std::optional<RunLock> lock(std::in_place, must_run_alone() ? RunLock::Mode::Alone : RunLock::Mode::Shared);
  // Compare the flags only under the lock, since a run that holds it exclusively may have set its own.
  if (!trace_.settings.are_current_for_process()) lock.emplace(RunLock::Mode::Alone);
  const BackingScope scope;
  const SettingsScope settings(trace_.settings);
  if (!run_->advance(pause)) return false;
  if (!failure_) failure_ = run_->failure();
  if (pieces_) pieces_->end(*run_);
  run_.reset();
  return true;
}

bool Job::resume(PauseTime pause) {
  try {
    return is_over_ = is_over_ || advance(pause);
  } catch (...) {
    // The failed run started no step, so tensors from before the trace still hold values that they really had.
    run_.reset();
    pieces_.reset();
    failure_ = std::current_exception();
    for (size_t slot = 0; slot < contents_.size(); ++slot) {
      if (!contents_[slot].backing || !trace_.slots[slot].is_input) contents_[slot] = {.failure = failure_};
    }
    return is_over_ = true;
  }
}

}  // namespace braid
