#pragma once

#include <atomic>
#include <memory>

#include "backend/execute/arena.h"
#include "backend/execute/line_chain.h"

namespace braid {

/// All of a plan's choices that follow from its sizes: each call's implementation and blocking, each step's threads,
/// and the arena. One run has it at a time.
class PreparedPlan {
 public:
  /// On a GPU `has_arena` is false: the caching allocator is as fast, and CUDA graphs have their own arenas.
  PreparedPlan(const Plan& plan, bool has_arena);

  /// Prepares anew only what these values, or the number of threads, have changed.
  void update(c10::IntArrayRef values);

  /// Null for a kernel, and for a call whose routine has no faster way than its own `run`.
  PreparedCall* call(size_t step) const { return steps_[step].call.get(); }
  /// The one that starts with this step, or null.
  const LineChain* chain(size_t step) const { return steps_[step].chain.get(); }
  Threading threading(size_t step) const { return steps_[step].threading; }
  const Arena& arena() const { return arena_; }

 private:
  struct PreparedStep {
    /// A call's sizes and strides that are not constant.
    std::vector<Sym> symbols;
    std::unique_ptr<PreparedCall> call;
    Threading threading = Threading::Own;
    std::unique_ptr<LineChain> chain;
    /// Its result exists only inside a chain.
    bool is_handed_on = false;
  };

  /// Returns whether it has prepared a call anew.
  bool update_steps(c10::IntArrayRef values, bool is_all_stale);
  void update_chains(int64_t threads);

  const Plan& plan_;
  std::optional<ArenaPlanner> arena_planner_;
  /// What it was last prepared for. `threads_` is 0 until an update has completed.
  std::vector<int64_t> values_, buffer_bytes_;
  int64_t threads_ = 0;
  std::vector<PreparedStep> steps_;
  Arena arena_;
};

/// Holds a plan's preparation between its runs. A run that finds it taken makes another.
class KeptPreparation {
 public:
  KeptPreparation() = default;
  KeptPreparation(const KeptPreparation&) = delete;
  KeptPreparation& operator=(const KeptPreparation&) = delete;
  ~KeptPreparation() { keep(nullptr); }

  std::unique_ptr<PreparedPlan> take() { return std::unique_ptr<PreparedPlan>(kept_.exchange(nullptr)); }
  void keep(std::unique_ptr<PreparedPlan> prepared) { delete kept_.exchange(prepared.release()); }

 private:
  std::atomic<PreparedPlan*> kept_ = nullptr;
};

}  // namespace braid
