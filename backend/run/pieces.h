#pragma once

#include "backend/run/plan_run.h"
#include "backend/run/repeats.h"

namespace braid {

/// Gives the plans of a trace whose live slots are marked. It takes the recorder's lock.
using GraphFinder = std::function<GraphPlans&(Trace&)>;

/// Hands out a trace a piece at a time. Each piece is a trace of its own, whose live slots are those that the later
/// pieces or the user need. So a piece that repeats has one plan, whatever the graph around it.
class Pieces {
 public:
  /// The trace and its contents must outlast this.
  Pieces(const Trace& trace, std::vector<Contents>& contents, std::vector<Piece> pieces);
  Pieces(const Pieces&) = delete;
  Pieces& operator=(const Pieces&) = delete;
  /// Returns the slots' contents to the whole trace, if a piece has begun and not ended.
  ~Pieces() { give_back(); }

  bool are_done() const { return next_ == pieces_.size(); }
  void skip_rest() { next_ = pieces_.size(); }

  /// Makes the run of the next piece, which has the contents of its slots until `end`. The caller holds no lock.
  void begin(std::optional<PlanRun>& run, const GraphFinder& find_graph, const PlanContext& context);
  void end(const PlanRun& run);

 private:
  void copy_ops(const Piece& piece);
  int own_slot_for(int slot, const Piece& piece);
  void give_back();

  const Trace& whole_;
  std::vector<Contents>& whole_contents_;
  const std::vector<Piece> pieces_;
  size_t next_ = 0;
  /// For each slot of the whole trace: the last op that uses it, and its slot in the current piece or -1.
  std::vector<int> last_uses_, own_slots_;
  /// The first failure, and the slots of the whole that it has spoiled.
  std::exception_ptr failure_;
  std::vector<bool> is_spoiled_;

  // The current piece.
  Trace trace_;
  std::vector<Contents> contents_;
  std::vector<int> whole_slots_;
};

}  // namespace braid
