#pragma once

#include <set>

#include "backend/record/cut_policy.h"
#include "backend/record/recomputation.h"
#include "backend/record/recorder.h"
#include "backend/record/value_proof.h"
#include "backend/record/work.h"

namespace braid {

/// What one thread has recorded since its last flush. Each thread has its own, so that its graphs recur however the
/// threads interleave. Everything but `of_this_thread` and `shows_valid` needs the recorder's lock.
class OpenTrace final : public Work {
 public:
  /// The caller holds no lock, since a thread's first call runs the pending work of threads that have ended.
  static OpenTrace& of_this_thread();

  /// The tables in which the next op is looked up.
  const std::shared_ptr<Knowledge>& knowledge() const { return knowledge_ ? knowledge_ : Knowledge::latest(); }

  struct Attempt {
    Recorded outcome = {};
    const Call* call = nullptr;
    /// If it is set, nothing has happened yet.
    Obstacle obstacle = {};
    /// If it is set, the ops before this one have been split off. The caller must start them, and try again.
    std::shared_ptr<Work> to_be_started = {};
    /// If set, nothing has happened yet, and the caller must check the op with `shows_valid`. This keeps `call` alive.
    std::shared_ptr<Knowledge> to_be_proven_with = {};
    /// If they are set, nothing has happened, since this operand could not be computed.
    std::exception_ptr failure = {};
    const c10::TensorImpl* failed_tensor = nullptr;
  };
  /// `is_valid` says that the op is known to accept its values.
  Attempt record(const Signature& signature, Results& results, bool is_valid);
  /// Whether the call is sure to accept the values in its tensors. The caller holds no lock.
  bool shows_valid(const Call& call, const Signature& signature);
  /// Keeps `source` alive as long as `pending`, which is computed from it. Meanwhile `source` does not count as memory
  /// that only the trace holds.
  void keep_behind(const at::Tensor& pending, c10::Storage source);

  /// The values that a storage has after some op of some trace.
  struct Version {
    int64_t trace;
    int slot, last_write;
    auto operator<=>(const Version&) const = default;  // NOLINT(modernize-use-nullptr): its implicit 0
  };
  /// Nothing unless the trace is open and uses the tensor.
  std::optional<Version> version_of(const at::Tensor& tensor) const;
  /// What `keep_behind` has kept for those values, or null.
  c10::Storage kept_behind(const Version& version) const;

  void note_orphan(int slot) override;
  /// Whether running it now would store a wide value whole.
  bool holds_wide_values() const { return is_open() && cuts_.waits_for_wide_values(); }

  /// Of all the storages that its ops use.
  int64_t pending_bytes() const;
  bool holds_too_much() const { return is_open() && !is_empty() && cuts_.holds_too_much(); }
  bool holds_backward() const { return is_open() && cuts_.holds_backward(); }

 private:
  std::shared_ptr<GraphPlans> close() override;
  void note_results(Trace& trace) override;
  void reopen() override {
    ++number_;
    activations_.clear();
    recipes_.clear();
    cuts_.note_cut();
    wide_slots_.clear();
    unpacked_slots_.clear();
    known_ranges_.clear();
  }

  const Call* find_call(const Signature& signature) const;
  /// Whether the call writes a tensor that was not made after the trace's last backward.
  bool updates_state(const Call& call, c10::ArrayRef<LazyBuffer*> operands) const;
  /// Whether it will have values when this trace runs.
  bool has_contents(const LazyBuffer& buffer) const;
  /// A buffer that has no memory is allocated by the run, which counts as a write.
  bool needs_writing_claim(const LazyBuffer& buffer, bool is_written) const {
    return is_written || !has_contents(buffer);
  }
  Attempt cut(const CutPolicy::Cut& due);
  CutPolicy::Cut cut_before(const CutPolicy::NextOp& next);
  void begin();
  /// Null if the buffer has no slot.
  Claim* own_claim_on(LazyBuffer& buffer) const;
  /// The buffer's slot, which is new if it had none.
  int slot_of(LazyBuffer& buffer, bool writes);
  void append(const Call& call, const Signature& signature, c10::ArrayRef<LazyBuffer*> operands,
              const at::Generator* generator, Results& results);
  void end_entry(const Trace::Entry& entry);
  /// Null unless the work is a recomputation whose ops could be appended.
  Recomputation* to_take_over(Work& other) const;
  void take_over(Recomputation& recomputation);
  /// These three are for the op that was appended last.
  void note_activation();
  void note_if_unpacked();
  void note_wide_results(const Signature& signature);

  /// The number of this trace among those of its thread.
  int64_t number_ = 0;
  TraceTrie::Vertex* position_ = nullptr;
  CutPolicy cuts_{false};
  /// Valid only while the trace holds a backward pass.
  int first_slot_after_backward_ = 0;
  int64_t wide_bytes_ = 0;
  /// The positions of the ops whose results backward may need, and could compute again.
  std::vector<int> activations_;
  /// How to recompute the activations that the job does not store.
  std::vector<Recipe> recipes_;
  const CostModel::Recomputing* recomputing_ = nullptr;
  /// The slots of large intermediates and of dequantized weights that a tensor still refers to.
  std::set<int> wide_slots_, unpacked_slots_;
  ValueProof::Known known_ranges_;
  /// By slot: see `keep_behind`.
  std::map<int, c10::Storage> kept_behind_;
  /// The knowledge for which `cuts_` was set up.
  int64_t cuts_made_for_ = -1;
};

}  // namespace braid
