#pragma once

#include <memory>
#include <optional>

#include "backend/plan/planner.h"

namespace braid {

/// How much of the usual cost of running op by op this run would pay without a plan. It is below 1 if repeated pieces
/// have plans of their own. It is called only when no plan matches.
using ShareLost = c10::function_ref<double()>;

/// The plans of one graph: one structure with one set of live storages. Threads that run the graph share it.
class GraphPlans {
 public:
  /// A plan that serves these dims, with `values` filled in for it, or null. A miss may start making one. It may wait
  /// for a compiler, so the caller holds no lock.
  std::shared_ptr<GuardedPlan> find(const Trace& trace, c10::IntArrayRef dims, std::vector<int64_t>& values,
                                    const PlanContext& context, ShareLost share_lost);

 private:
  /// Whether the builtins would need so much more memory than a plan that the run should wait for one.
  bool is_worth_waiting(const Trace& trace, const Codegen& codegen);
  void finish_job();
  std::shared_ptr<GuardedPlan> plan_now(const Trace& trace, c10::IntArrayRef dims, std::vector<int64_t>& values,
                                        const PlanContext& context);
  /// For a codegen that plans on the calling thread. The run at which it does so follows from estimates alone, and so
  /// is the same in every process.
  std::shared_ptr<GuardedPlan> plan_once_it_pays(const Trace& trace, c10::IntArrayRef dims,
                                                 std::vector<int64_t>& values, const PlanContext& context,
                                                 double share_lost);

  // These need the recorder's lock, which guards all the members.
  std::shared_ptr<GuardedPlan> match(c10::IntArrayRef dims, std::vector<int64_t>& values);
  void collect_finished_job();
  void observe(c10::IntArrayRef dims);
  void start_job(const Trace& trace, const PlanContext& context);
  /// A factor on the wait before its next plan. It grows for a graph that has needed many.
  int64_t reluctance() const;
  struct NewJob {
    /// Null unless it has yet to be given to a thread.
    std::shared_ptr<PlanJob> job = nullptr;
    bool was_planned_before = false;
  };
  NewJob note_miss(const Trace& trace, c10::IntArrayRef dims, const PlanContext& context);

  std::optional<SizePattern> seen_;
  std::vector<std::shared_ptr<GuardedPlan>> plans_;
  std::shared_ptr<PlanJob> job_;
  int64_t misses_ = 0, plans_made_ = 0;
  /// The estimated time lost by runs without a plan, since the last plan was made.
  double nanoseconds_lost_ = 0;
  /// Once planning has failed, it is not tried again.
  bool has_failed_ = false;
  /// The largest peak of its builtins at which a plan was found to save little.
  int64_t peak_not_worth_waiting_ = 0;
};

/// From now on, a plan takes over at a fixed run of its graph, as it does under deterministic algorithms.
void take_plans_at_fixed_runs();
/// Whether runs or ranks must agree bit for bit: under deterministic algorithms, or after the call above.
bool must_repeat_bits(const Trace& trace);

/// Unlike the count of plans made, this does not depend on how long they take.
int64_t plans_started();

}  // namespace braid
