#pragma once

#include <optional>
#include <vector>

#include "lowering/cost_model.h"
#include "lowering/tensorexpr/ir.h"

/// Putting the formula of a stage, the producer, in place of loads of what it stores.
namespace braid {

/// The index of a producer's axis at each point of a consumer: base + sum(steps[axis] * index[axis]).
struct IndexMap {
  Sym base;
  Syms steps;
};

/// Says which point of a loop nest stored the element that the consumer loads through access number `load`, splitting
/// the consumer's axes where one spans several of the nest's. Nothing, unless the nest stores every such element.
std::optional<std::vector<IndexMap>> trace_back(c10::ArrayRef<te::Axis> axes, const te::Access& store,
                                                te::Kernel& consumer, size_t load);

/// The number of the kernel's first access to the buffer.
std::optional<size_t> find_access(const te::Kernel& kernel, int buffer);

/// The consumer with one access replaced, if the producer stores all that it loads and the result is not too large.
std::optional<te::Kernel> substitute(const te::Kernel& producer, te::Kernel consumer, size_t load,
                                     const CostModel& costs);

/// The same for a gathered access that picks whole rows, where the producer's first axis counts through those.
std::optional<te::Kernel> substitute_rows(const te::Kernel& producer, te::Kernel consumer, size_t gather);

/// What one evaluation of a producer takes.
struct ProducerCost {
  ProducerCost(const te::Kernel& producer, const CostModel& costs);
  /// Whether it reads at most this many bytes for each that it stores.
  bool reads_at_most(double ratio) const {
    return static_cast<double>(read_bytes) <= ratio * static_cast<double>(own_bytes);
  }

  int64_t own_bytes;
  int64_t read_bytes = 0;
  int compute = 0;
  int loads = 0;
};

}  // namespace braid
