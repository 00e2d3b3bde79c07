#pragma once

#include <vector>

#include "backend/trace/trace.h"
#include "lowering/plan/plan.h"

namespace braid {

/// The part of each input storage that a run touches. A graph is keyed on where a window lies and on offsets within
/// it, so a slice that moves through a large tensor, as the batches of a data set do, is just an input that moves.
class Windows {
 public:
  /// Windows start at a multiple of this, which keeps every alignment that kernels and libraries look at.
  static constexpr int64_t kAlignment = 256;

  /// Returns a hash of the run's sizes, strides and offsets within windows.
  uint64_t find(const Trace& trace, const Plan& plan);

  /// In bytes. A buffer with no window starts at zero.
  int64_t start(int buffer) const { return buffer < std::ssize(starts_) ? starts_[buffer] : 0; }
  /// By slot, the bytes from the start to the last one touched, or all of them. Runs with one hash share these.
  std::vector<int64_t> lengths(const Trace& trace, const Plan& plan) const;

 private:
  std::vector<int64_t> starts_, words_;
};

}  // namespace braid
