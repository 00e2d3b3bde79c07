#pragma once

#include <vector>

#include "backend/execute/execution.h"

namespace braid {

/// A *window* is the part of an input storage that a run touches. A CUDA graph is keyed on a window's address and on
/// offsets within it. So a slice that moves through a large tensor, as a data set's batches do, looks like any other
/// input whose address changes.
class Windows {
 public:
  /// Windows start at a multiple of this, which keeps every alignment that kernels and libraries look at.
  static constexpr int64_t kAlignment = 256;

  void find(const Execution& execution);

  /// In bytes. For a buffer that is not such an input, the window is the whole buffer.
  int64_t start(int buffer) const { return starts_[buffer]; }
  int64_t length(int buffer) const { return ends_[buffer] - starts_[buffer]; }
  /// Whether the window's length is the same as in the previous run.
  bool keeps_its_length(int buffer) const {
    return !earlier_lengths_.empty() && earlier_lengths_[buffer] == length(buffer);
  }

 private:
  std::vector<int64_t> starts_, ends_, earlier_lengths_;
};

}  // namespace braid
