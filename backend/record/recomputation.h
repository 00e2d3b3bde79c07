#pragma once

#include "backend/record/recipes.h"
#include "backend/record/work.h"

namespace braid {

/// A recipe whose results a trace did not store. It waits until one of them is used, or one of its sources is written.
/// A thread that records such an op takes the recipe's ops into its own trace, where they fuse. For anything else it
/// runs as other work does.
class Recomputation final : public Work {
 public:
  /// `buffers` are those of the trace's slots. Assumes: the trace has run, and lets go of them next.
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
