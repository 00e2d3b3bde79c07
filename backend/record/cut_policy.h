#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backend/trace/flush_reasons.h"

namespace braid {

/// Decides where a trace ends when nothing reads it. Every rule depends on the ops alone and never on time, so the
/// cuts fall at the same places in each step and the same graphs recur.
class CutPolicy {
 public:
  /// Past this, a trace ends where the ops before the cut are those that came before the last one.
  static constexpr size_t kSoftLimit = 1024;
  static constexpr size_t kHardLimit = 2 * kSoftLimit;
  /// A cut inside an optimizer's step would separate its passes over each parameter, so ops on lists count for less.
  static constexpr size_t kListOpsPerOp = 16;
  /// Memory that only the trace keeps alive.
  static constexpr int64_t kMaxOrphanBytes = int64_t{256} << 20;
  /// A loop that draws at each step would keep them all, where eager keeps one. A few large ones fuse with their
  /// readers.
  static constexpr int64_t kMaxDrawnBytes = int64_t{32} << 20, kFewDraws = 8;
  /// A GPU gets its work in segments, and runs each while the next is recorded.
  static constexpr size_t kSegmentOps = 64;
  static constexpr int64_t kSegmentBytes = int64_t{1} << 30;
  static constexpr size_t kFewestSegmentOps = 24;
  /// A GPU goes through so many in about ten microseconds, which is what a cut costs the host.
  static constexpr int64_t kBytesWorthACut = int64_t{32} << 20;
  /// A wide value that is alive at a cut has to be stored whole. So those cuts wait until it is gone: for this many ops
  /// after it was made, or if backward may need it, until the trace is this long.
  static constexpr size_t kOpsAfterWideValue = 128;
  static constexpr size_t kLimitWithWideValues = 16 * kSoftLimit;
  /// A weight that is being unpacked would be stored too, where its product could have had a prologue. So a cut that is
  /// due waits until no such value is alive, for up to this many ops.
  static constexpr size_t kOpsToUnpackAWeight = 64;
  /// A model that decodes on the CPU spends about as long in Python as in reading its weights. So it is cut after so
  /// many ops and weights, and those run while the next are recorded. Each takes about a third of a millisecond.
  static constexpr size_t kOpsWorthOverlapping = 128;
  static constexpr int64_t kWeightsWorthOverlapping = int64_t{8} << 20;

  struct NextOp {
    uint64_t node_hash;
    /// Nothing fuses across a builtin, so a cut before one costs least.
    bool is_builtin;
    bool is_in_backward;
    int64_t result_bytes;
    bool is_of_list = false;
    /// Its backward is one that gives its gradients to the caller, as `autograd.grad` does.
    bool returns_gradients = false;
    /// It writes a tensor that is older than the end of a backward in this trace.
    bool updates_state = false;
    /// Some large results of pointwise ops on older integers are alive.
    bool has_unpacked_values = false;
    /// If it multiplies a few rows by a large weight, needs no gradient, and the CPU has threads: the weight's
    /// elements.
    int64_t streamed_weights = 0;
  };

  /// Where a trace should end.
  struct Cut {
    /// Null if it should go on.
    const char* reason = nullptr;
    /// Nothing needs the ops before it yet, so they may run while the next are recorded.
    bool may_overlap = false;
  };

  explicit CutPolicy(bool uses_segments) : uses_segments_(uses_segments) {}

  Cut cut_before(const NextOp& op) {
    if (ops_ == 0) return {};
    // A backward that does not fit must fail before any state is updated. Until then, what is computed from gradients
    // that were returned may fuse with them.
    if (holds_backward_ && !op.is_in_backward && (!goes_past_backward_ || op.updates_state)) return {kBackwardEnded};
    if (holds_too_much()) return {kHoldsTooMuch};
    if (waits_for_wide_values()) return {};
    // Right after such a product, a cut comes between no cache and its attention, and loses at most a small epilogue.
    if (follows_streamed_weights_ && !op.has_unpacked_values && !holds_backward_ && ops_ >= kOpsWorthOverlapping &&
        streamed_weights_ >= kWeightsWorthOverlapping)
      return {kLayersCanRun, /*may_overlap=*/true};
    const bool is_full = ops_ >= kSegmentOps || (ops_ >= kFewestSegmentOps && result_bytes_ >= kSegmentBytes);
    if (ops_ >= kHardLimit && due_at_ == 0) anchor_ = recent_;
    const bool ends_segment = uses_segments_ && op.is_builtin && is_full;
    if (due_at_ == 0 && (ends_segment || (ops_ >= kSoftLimit && recent_ == anchor_))) {
      due_at_ = ops_;
      due_ = ends_segment ? Cut{kSegmentIsFull} : Cut{kIsLong, /*may_overlap=*/true};
    }
    return due_at_ > 0 && (!op.has_unpacked_values || ops_ >= due_at_ + kOpsToUnpackAWeight) ? due_ : Cut();
  }

  void note_op(const NextOp& op) {
    ops_ += !op.is_of_list || list_ops_++ % kListOpsPerOp == 0 ? 1 : 0;
    result_bytes_ += op.result_bytes;
    streamed_weights_ += op.streamed_weights;
    follows_streamed_weights_ = op.streamed_weights > 0;
    if (op.is_in_backward) {
      goes_past_backward_ = op.returns_gradients && !uses_segments_;
      holds_backward_ = true;
    }
    recent_ = (recent_ << 4) + op.node_hash;  // a hash of the last sixteen ops
  }
  void note_orphan(int64_t bytes, bool is_drawn = false) {
    orphan_bytes_ += bytes;
    drawn_bytes_ += is_drawn ? bytes : 0;
    draws_ += is_drawn ? 1 : 0;
  }
  void note_wide_value(bool needs_gradient) {
    ++wide_values_;
    const size_t wanted = needs_gradient ? kLimitWithWideValues : std::min(ops_, kHardLimit) + kOpsAfterWideValue;
    waits_until_ = std::max(waits_until_, wanted);
  }
  void note_wide_value_gone() { waits_until_ = --wide_values_ > 0 ? waits_until_ : 0; }
  bool holds_too_much() const {
    return orphan_bytes_ > kMaxOrphanBytes || (drawn_bytes_ > kMaxDrawnBytes && draws_ > kFewDraws);
  }
  bool holds_backward() const { return holds_backward_; }
  bool waits_for_wide_values() const { return ops_ < waits_until_; }
  void note_cut() {
    ops_ = list_ops_ = wide_values_ = waits_until_ = due_at_ = 0;
    orphan_bytes_ = drawn_bytes_ = draws_ = result_bytes_ = streamed_weights_ = 0;
    holds_backward_ = false;
  }

 private:
  bool uses_segments_;
  size_t ops_ = 0, list_ops_ = 0, wide_values_ = 0, waits_until_ = 0;
  /// The count of ops at which a cut became due, or 0.
  size_t due_at_ = 0;
  Cut due_;
  int64_t orphan_bytes_ = 0, drawn_bytes_ = 0, draws_ = 0, result_bytes_ = 0, streamed_weights_ = 0;
  bool holds_backward_ = false, goes_past_backward_ = false, follows_streamed_weights_ = false;
  uint64_t recent_ = 0, anchor_ = 0;
};

}  // namespace braid
