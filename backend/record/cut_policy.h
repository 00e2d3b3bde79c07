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
  /// Past this many ops, a trace ends as soon as its latest ops match those before the last cut at kHardLimit. So the
  /// cuts in a long loop fall at the same point of its body.
  static constexpr size_t kSoftLimit = 1024;
  static constexpr size_t kHardLimit = 2 * kSoftLimit;
  /// A cut inside an optimizer's step would separate its passes over each parameter, so ops on lists count for less.
  static constexpr size_t kListOpsPerOp = 16;
  /// The limit on memory that only the trace keeps alive.
  static constexpr int64_t kMaxOrphanBytes = int64_t{256} << 20;
  /// Limits on random tensors that only the trace keeps alive. A loop that draws one in each iteration would keep them
  /// all, where eager keeps one. A few are allowed at any size, so that their readers still fuse.
  static constexpr int64_t kMaxDrawnBytes = int64_t{32} << 20, kFewDraws = 8;
  /// A GPU gets its work in segments, and runs each while the next is recorded.
  static constexpr size_t kSegmentOps = 64;
  static constexpr int64_t kSegmentBytes = int64_t{1} << 30;
  static constexpr size_t kFewestSegmentOps = 24;
  /// A GPU processes this many bytes in about ten microseconds, which is what a cut costs the host.
  static constexpr int64_t kBytesWorthACut = int64_t{32} << 20;
  /// A large intermediate that is alive at a cut has to be stored whole. So cuts for length wait until it is dead: for
  /// up to kOpsAfterWideValue ops after it was made or, if backward may need it, until the trace has
  /// kLimitWithWideValues.
  static constexpr size_t kOpsAfterWideValue = 128;
  static constexpr size_t kLimitWithWideValues = 16 * kSoftLimit;
  /// A cut in the middle of dequantizing a weight would store the weight, which could have been its GEMM's prologue. So
  /// a cut that is due waits until no such value is alive, for up to this many ops.
  static constexpr size_t kOpsToUnpackAWeight = 64;
  /// A model that decodes on the CPU spends about as long in Python as in reading its weights. So its trace is cut once
  /// it has this many ops and weight elements, and runs while the next ops are recorded. Either amount takes about a
  /// third of a millisecond.
  static constexpr size_t kOpsWorthOverlapping = 128;
  static constexpr int64_t kWeightsWorthOverlapping = int64_t{8} << 20;

  struct NextOp {
    uint64_t node_hash;
    /// Nothing fuses across a builtin, so a cut before one costs least.
    bool is_builtin;
    bool is_in_backward;
    int64_t result_bytes;
    bool is_of_list = false;
    /// It is part of a backward pass that returns its gradients to the caller, as `autograd.grad` does.
    bool returns_gradients = false;
    /// It writes a tensor that is older than the end of a backward in this trace.
    bool updates_state = false;
    /// Large results of pointwise ops on the trace's integer inputs are alive, as when a weight is dequantized.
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
    // If backward runs out of memory, that must be raised before any state is updated. Up to that update, ops on the
    // gradients that `autograd.grad` returned may stay in the trace and fuse with them.
    if (holds_backward_ && !op.is_in_backward && (!goes_past_backward_ || op.updates_state)) return {kBackwardEnded};
    if (holds_too_much()) return {kHoldsTooMuch};
    if (waits_for_wide_values()) return {};
    // A cut right after such a GEMM keeps a KV cache with its attention, and loses at most a small epilogue.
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
