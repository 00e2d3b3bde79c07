#pragma once

#include <vector>

#include "backend/cuda/replay/windows.h"

namespace braid {

/// For each step of a run, a hash of all that a CUDA graph would bake into its launches, apart from where the windows
/// lie: sizes, strides, offsets within windows, and the numbers that a builtin takes.
class StepHashes {
 public:
  void find(const Execution& execution, const Windows& windows);

  uint64_t of_steps(size_t begin, size_t end) const;
  /// For each step, whether its hash changed the last time that any did. Empty until one has changed.
  const std::vector<bool>& changing_steps() const { return is_changing_; }
  /// Whether this run differs from the one before it.
  bool have_changed() const { return have_changed_; }

 private:
  std::vector<int64_t> hashes_, earlier_, words_;
  std::vector<bool> is_changing_;
  bool have_changed_ = false;
};

}  // namespace braid
