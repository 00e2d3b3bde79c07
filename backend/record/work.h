#pragma once

#include <memory>
#include <optional>
#include <thread>

#include "backend/record/knowledge.h"
#include "backend/run/job.h"
#include "backend/storage/recorder_lock.h"
#include "lowering/codegen/cpu/crew.h"

namespace braid {

/// Whether a long run may stop now and then for Python's signal handlers. The caller must then hold no lock of
/// PyTorch's.
enum class Pauses : bool { No, Yes };

/// A trace that has yet to finish, with its claims on buffers: the open trace of a thread, or one call of a program.
///
///   open --hand_over--> waiting <--> attended by some thread --hand_back--> open and empty
///
/// Any thread may finish any work. An open trace may depend on its *earlier part*: the ops that it last split off to
/// run in the background. Finishing the trace finishes that part first. Everything but `finish` and
/// `start_in_background` needs the recorder's lock.
class Work : public Claimant, public std::enable_shared_from_this<Work> {
 public:
  virtual ~Work() = default;

  /// All that exists in the process.
  static const std::vector<std::shared_ptr<Work>>& all();
  static void enlist(std::shared_ptr<Work> work);
  /// Nothing more will be recorded into it, so it leaves the list once it has run.
  void retire();
  bool is_retired() const { return is_retired_; }

  bool is_open() const { return !job_; }
  bool is_empty() const { return is_open() && trace_.entries.empty(); }
  /// For explanations: the ops that have no origin yet come from this one.
  void note_origin(const Origin& origin);
  bool has_failed() const { return failure_ != nullptr; }
  /// Whether its only effect is to compute some tensors, so that it need not run until they are used.
  virtual bool waits_for_a_use() const { return false; }
  /// Drops all that it has recorded. Assumes: it is open, and the caller holds a reference to it.
  void discard();
  /// Whether it has random ops on this backing generator, or on any if that is null.
  bool draws_from(const c10::GeneratorImpl* generator) const;

  /// Runs it, or waits for the thread that does. The caller holds no lock. If some of it failed, as when memory ran
  /// out, that is raised to the thread that recorded it: here, or at that thread's next op. It also throws what a
  /// signal's handler raises, in which case the rest runs when it is next needed.
  void finish(const char* reason, Pauses pauses);

  /// For a part that was split off. If its job does not suit the background, this finishes it.
  void start_in_background();

  /// The part that was split off, until that is done.
  const std::shared_ptr<Work>& earlier_part() const { return earlier_part_; }

  /// A child has only the thread that forks, so the other threads must first finish their jobs. This takes the
  /// recorder's lock, and each of the next two functions releases it.
  static void prepare_to_fork();
  static void resume_in_parent();
  static void resume_in_child();

 protected:
  /// Gives the next slot to a buffer, or with null to a temporary of the trace's own.
  void claim(LazyBuffer* buffer, bool writes) {
    if (buffer != nullptr) buffer->claims.push_back({this, static_cast<int>(buffers_.size()), writes});
    buffers_.push_back(buffer);
  }
  void note_draw(const at::Generator& generator);
  /// Until `let_go`, other threads wait where they would run it, so this one can read it without the lock.
  void hold() { attendant_ = std::this_thread::get_id(); }
  void let_go();
  /// Throws a failure that has not yet been reported to the thread that recorded the work.
  void raise_failure() {
    if (failure_) [[unlikely]]
      std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  /// Ends the trace, and gives all its ops to work of their own. This is then open and empty.
  /// Assumes: it has no earlier part, and no draws.
  std::shared_ptr<Work> split_off(const char* reason);

  /// Marks the trace's live slots, and finds its graph. The claims are final by now.
  virtual std::shared_ptr<GraphPlans> close() = 0;
  /// Marks the slots that a tensor still refers to.
  void mark_live_slots();
  /// Where to remember the plan between runs that have the same sizes and offsets, or null.
  virtual FoundPlan* earlier_plan() { return nullptr; }
  /// Called when the job is over, while the buffers have their new contents and are still claimed. It may move from the
  /// trace.
  virtual void note_results(Trace& /*trace*/) {}
  /// Called when it is empty again.
  virtual void reopen() {}

  /// It is moved into the job while there is one.
  Trace trace_;
  /// By slot.
  std::vector<LazyBuffer*> buffers_;
  /// Null while it is empty.
  std::shared_ptr<Knowledge> knowledge_;

 private:
  /// Of the first ops of the trace. It is empty unless they were recorded inside an explain block.
  std::vector<Origin> op_origins_;

  class Part;

  /// Returns whether this thread is to run the job. If not, there is nothing left to do.
  bool attend(const char* reason, Pauses pauses);
  /// Whether nothing refers any more to a tensor or generator that its job would change, as after Ctrl-C has ended a
  /// long read.
  bool is_in_vain() const;
  /// Returns whether the job is over.
  bool run(Pauses pauses);
  std::shared_ptr<GraphPlans> end_trace(const char* reason);
  void hand_over(std::shared_ptr<GraphPlans> graph);
  void hand_back();
  /// Discards the work that waits for a use which can no longer come.
  static void discard_unwanted();
  Claim& claim_on(int slot) const;

  friend void finish_each(c10::function_ref<bool(const Work&)> is_wanted, const char* reason, Pauses pauses);

  std::optional<Job> job_;
  /// Set while the job may be running in the background. Only the thread in `attendant_` touches it.
  std::unique_ptr<Errand> errand_;
  /// `later_part_` is set in a part that was split off, and is the trace that it came from. The part's failure is
  /// reported there.
  std::shared_ptr<Work> earlier_part_, later_part_;
  const std::thread::id owner_ = std::this_thread::get_id();
  std::optional<std::thread::id> attendant_;
  std::exception_ptr failure_;
  int64_t jobs_done_ = 0;
  c10::SmallVector<const c10::GeneratorImpl*, 2> generators_;
  bool is_retired_ = false;
};

/// Work that must finish before something else can happen.
struct Obstacle {
  std::shared_ptr<Work> work;
  const char* reason = "";

  explicit operator bool() const { return work != nullptr; }
};

/// Work whose claim conflicts with this use of the buffer, other than `own` and its earlier part.
inline Obstacle claim_against(const LazyBuffer& buffer, bool writes, const Work* own, const char* reason) {
  for (const Claim& claim : buffer.claims) {
    if (claim.by == own || !(writes || claim.writes) || (own != nullptr && claim.by == own->earlier_part().get()))
      continue;
    return {static_cast<Work*>(claim.by)->shared_from_this(), reason};
  }
  return {};
}

/// Calls `attempt` under the recorder's lock, and again after finishing each obstacle that it returns.
template <class Attempt>
void clear_obstacles(Pauses pauses, const Attempt& attempt) {
  while (true) {
    Obstacle obstacle;
    {
      const RecorderLock lock;
      obstacle = attempt();
    }
    if (!obstacle) return;
    obstacle.work->finish(obstacle.reason, pauses);
  }
}

/// Finishes all the existing work for which `is_wanted` holds, unless it `waits_for_a_use`. `is_wanted` is called under
/// the recorder's lock.
void finish_each(c10::function_ref<bool(const Work&)> is_wanted, const char* reason, Pauses pauses);

}  // namespace braid
