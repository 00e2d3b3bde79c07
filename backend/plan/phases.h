#pragma once

#include <vector>

#include "backend/plan/plan_cache.h"
#include "backend/storage/lazy_buffer.h"

/// A kernel cannot leave out one of its writes, nor take it back. So on a target that survives a failed op, a graph
/// runs in phases, such that no kernel writes a tensor which outlives the trace from values that an op of the same
/// phase may fail to give. A phase that starts with damaged tensors runs as builtins, and those are skipped one by one.
/// A wide value would have to exist whole between two phases. While one is needed, such a write stays a builtin
/// instead.
namespace braid {

/// Some of the ops of one run of a trace, as a trace of their own.
struct Phase {
  /// Null if the phase is the whole trace.
  std::unique_ptr<const Trace> part;
  const Trace& trace;
  /// By slot.
  std::vector<Contents*> contents;
  GraphPlans& plans;
};

/// The phases of one graph, and their plans. Most graphs have one.
class PhasedGraph {
 public:
  /// Takes any trace of the graph, with its live slots marked.
  PhasedGraph(const Trace& trace, bool guards_writes, int64_t wide_bytes);

  size_t phase_count() const { return std::max<size_t>(parts_.size(), 1); }
  /// That phase of one run of the graph. It changes nothing, so it needs no lock.
  Phase phase(size_t index, const Trace& whole, std::vector<Contents>& contents);

 private:
  struct Part {
    /// Takes the ops from `begin` to `end`, and for each slot of the whole the positions of its first and last use.
    Part(const Trace& whole, int begin, int end, const std::vector<std::pair<int, int>>& lifetimes);
    /// The outline, with what differs between runs filled in: calls, sizes, offsets, scalars and generators.
    Trace trace_in(const Trace& whole) const;

    int first_position;
    /// By its own slot, that of the whole.
    std::vector<int> whole_slots;
    Trace outline;
    GraphPlans plans;
  };

  /// Those of a graph that is not split, which then has no parts.
  GraphPlans plans_;
  std::vector<Part> parts_;
};

}  // namespace braid
