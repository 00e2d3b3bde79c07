#pragma once

#include <vector>

#include "backend/execute/execution.h"

namespace braid {

/// The part of each input storage that a run touches. A graph is keyed on where a window lies and on offsets within
/// it, so a slice that moves through a large tensor, as the batches of a data set do, is just an input that moves.
class Windows {
 public:
  /// Windows start at a multiple of this, which keeps every alignment that kernels and libraries look at.
  static constexpr int64_t kAlignment = 256;

  void find(const Execution& execution);

  /// In bytes. The window of any other buffer than such an input is all of it.
  int64_t start(int buffer) const { return starts_[buffer]; }
  int64_t length(int buffer) const { return ends_[buffer] - starts_[buffer]; }
  /// Whether that is as in the run before.
  bool keeps_its_length(int buffer) const {
    return !earlier_lengths_.empty() && earlier_lengths_[buffer] == length(buffer);
  }

 private:
  std::vector<int64_t> starts_, ends_, earlier_lengths_;
};

}  // namespace braid
