#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "backend/execute/epilogue.h"
#include "backend/execute/prepared_plan.h"
#include "backend/storage/lazy_buffer.h"
#include "backend/trace/host_numbers.h"
#include "backend/trace/trace.h"
#include "lowering/plan/plan.h"

namespace braid {

/// When a run should stop between two steps, or two slices of a long kernel, if at all.
using PauseTime = std::optional<std::chrono::steady_clock::time_point>;

/// One run of a plan on one trace. A step that fails, as when memory runs out, *spoils* the buffers that it was to
/// write. A later step that uses a spoiled buffer is skipped, and spoils its own results. The other steps still run.
class Execution {
 public:
  /// `storages` has the backing storage of each of the trace's slots that has one.
  Execution(const Trace& trace, const Plan& plan, c10::IntArrayRef values, std::vector<c10::Storage> storages);
  Execution(const Execution&) = delete;
  Execution(Execution&&) = default;

  /// Call it before the first step. Otherwise, or if the arena cannot be allocated, each step prepares and allocates
  /// for itself.
  void follow(PreparedPlan& prepared);

  /// Another run of the same plan, with the same sizes and scalars, on these storages by buffer.
  Execution again_on(std::vector<c10::Storage> storages) const;

  const Trace& trace() const { return trace_; }
  const Plan& plan() const { return plan_; }
  c10::IntArrayRef values() const { return values_; }

  /// The kernels' scalars, on the host.
  const std::vector<int64_t>& scalars() const { return scalars_; }
  /// From now on kernels read them at this address instead, which is in the device's memory.
  void read_scalars_at(const int64_t* address) { device_scalars_ = address; }
  const int64_t* scalar_address() const { return device_scalars_ != nullptr ? device_scalars_ : scalars_.data(); }

  /// Runs steps, catching their failures and releasing buffers after their last use. Returns the index at which to go
  /// on, which is `end` unless it has paused. Assumes: each loop lies wholly inside or outside the range.
  size_t run(size_t begin, size_t end, PauseTime pause = std::nullopt);
  /// The same for one step or slice. Returns the index of the next, which at the end of a loop may be an earlier one.
  size_t advance(size_t index);
  /// As `run`, but it throws the first failure.
  void run_or_throw(size_t begin, size_t end);

  /// Runs one of the plan's steps and lets it throw. A call whose result already has a buffer writes into it.
  void run_step(const PlanStep& step);
  /// Whether no loop that ends with this step has a block left to run.
  bool is_in_last_block(const PlanStep& step) const;
  /// What `advance` does once the step has run.
  size_t leave_step(size_t index);
  /// Does only the bookkeeping for steps whose work has been done in some other way.
  void skip(size_t begin, size_t end);

  /// From now on new buffers are zeroed, so that bytes which no step writes are the same in every run.
  void zero_new_buffers() { zeroes_new_buffers_ = true; }

  /// From now on its launches go into a CUDA graph, and run nothing.
  void expect_capture() { is_captured_ = true; }
  bool is_captured() const { return is_captured_; }

  /// From now on calls are not run as a LineChain, so that each can be timed.
  void keep_calls_apart() { chains_calls_ = false; }

  /// Binds the kernel's arguments, and allocates what it writes except for `unplaced_buffer`.
  Epilogue as_epilogue(const KernelCall& kernel, int unplaced_buffer = -1);

  struct CallReport {
    /// The implementation that did the work, or else the routine. It has neither if ATen did.
    std::string_view computed_by = {};
    const Routine* routine = nullptr;
    /// The kernel that it applied as its epilogue, if any.
    const KernelCall* epilogue = nullptr;
  };
  const CallReport& last_call() const { return last_call_; }

  HostNumbers& host_numbers() { return host_numbers_; }

  /// Allocates the buffer if it has no storage yet, and makes it plain if it is rearranged.
  c10::Storage& ensure(int buffer);
  /// As `ensure`, for a step that needs only an address. That avoids making a storage for a buffer in the arena.
  char* address(int buffer) {
    const bool is_bare = !buffers_[buffer] && is_in_arena(buffer);
    return is_bare ? address_in_arena(buffer) : static_cast<char*>(ensure(buffer).mutable_data());
  }
  /// Frees the memory that was kept for later steps. Call it before an op that allocates for itself, so that the kept
  /// memory never raises the peak.
  void free_spares() { spares_.clear(); }
  c10::Storage& storage(int buffer) { return buffers_[buffer]; }
  const std::vector<c10::Storage>& storages() const { return buffers_; }

  /// The error of the first step that failed, or null.
  const std::exception_ptr& failure() const { return failure_; }
  /// Before the first step, for a slot that the failure of an earlier run has spoiled.
  void spoil(int slot, const std::exception_ptr& error);
  bool is_spoiled(int slot) const { return !is_spoiled_.empty() && is_spoiled_[plan_.final_buffers[slot]]; }
  /// For a failure outside any step, which leaves it unknown what ran: every buffer that the plan writes is spoiled.
  void abandon(std::exception_ptr error);

  /// Once the run is over, what it leaves in a slot. A tensor that is older than the run keeps an earlier value if its
  /// write was skipped, and any other gets the failure.
  Contents take_contents(int slot);

 private:
  bool is_in_arena(int buffer) const { return arena_ && prepared_->arena().offsets[buffer] != Arena::kOutside; }
  char* address_in_arena(int buffer) const {
    return static_cast<char*>(arena_.mutable_data()) + prepared_->arena().offsets[buffer];
  }
  /// Memory of this size that an earlier step is done with, or null. A miss frees all such memory, so that keeping it
  /// never raises the peak, except in a loop, whose next block will want it.
  c10::Storage take_spare(int64_t bytes);
  void release(c10::ArrayRef<int> buffers);
  Epilogue::Pointers pointers_of(const KernelCall& call, int unplaced_buffer = -1);
  /// These two return whether the step is over, or has more slices.
  bool launch(const KernelCall& call);
  bool run_slice(const PlanStep& step);
  /// The same, but a step that runs out of memory is tried again where that is safe.
  bool run_slice_making_room(const PlanStep& step);
  void make_call(const PlanStep& step);
  /// Takes the exception that is being handled.
  void note_failure(const PlanStep& step);
  bool must_skip(const PlanStep& step) const;
  void spoil_writes(const PlanStep& step);

  const Trace& trace_;
  const Plan& plan_;
  /// A copy, if the plan has loops whose counters change it.
  std::vector<int64_t> changing_values_;
  c10::IntArrayRef values_;
  PreparedPlan* prepared_ = nullptr;
  c10::Storage arena_;
  /// A buffer in the arena has a storage only once a step has asked for a tensor on it.
  std::vector<c10::Storage> buffers_, spares_;
  /// How far the running kernel has come.
  Progress progress_;
  std::vector<int64_t> scalars_;
  const int64_t* device_scalars_ = nullptr;
  bool is_captured_ = false, zeroes_new_buffers_ = false, is_in_loop_ = false, chains_calls_ = true;
  /// The steps before this one have run as parts of a chain.
  size_t end_of_chain_ = 0;
  CallReport last_call_;
  HostNumbers host_numbers_;
  std::exception_ptr failure_;
  /// By buffer. Empty until there is a failure.
  std::vector<bool> is_spoiled_;
};

}  // namespace braid
