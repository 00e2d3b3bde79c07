#pragma once

#include "backend/record/recipes.h"
#include "backend/record/work.h"

namespace braid {

/// A recipe whose results a trace did not store. It waits until one of them is used, or one of its sources is written.
/// If a recorded op does that, its thread takes the recipe's ops into its own trace, where they fuse. For any other
/// use, it runs as ordinary pending work.
class Recomputation final : public Work {
 public:
  /// `buffers` has the buffer of each of the trace's slots. Assumes: the trace has run, and is about to release them.
  Recomputation(const Trace& trace, c10::ArrayRef<LazyBuffer*> buffers, const Recipe& recipe,
                std::shared_ptr<Knowledge> knowledge);

  /// Null for any other kind of work, and for one that has begun to run.
  static Recomputation* waiting_as(Work& work) {
    return work.is_open() ? dynamic_cast<Recomputation*>(&work) : nullptr;
  }

  const Trace& trace() const { return trace_; }
  /// By slot.
  c10::ArrayRef<LazyBuffer*> buffers() const { return buffers_; }
  const std::shared_ptr<Knowledge>& knowledge() const { return knowledge_; }

  void note_orphan(int /*slot*/) override {}
  bool waits_for_a_use() const override { return true; }

 private:
  std::shared_ptr<GraphPlans> close() override;
};

}  // namespace braid
