#pragma once

#include <vector>

#include "lowering/sym.h"

namespace braid {

/// What all the runs of a graph have had in common. A size, stride or offset is a constant until it is seen to
/// change, and those that have always been equal share a symbol. Observations only ever loosen the pattern, so a
/// graph is planned a few times at most.
class SizePattern {
 public:
  explicit SizePattern(c10::IntArrayRef dims) : constants_(dims.vec()), sources_(dims.size(), kConstant) {}

  bool matches(c10::IntArrayRef dims) const;
  /// Loosens the pattern until it matches.
  void observe(c10::IntArrayRef dims);
  /// The symbols are numbered by their place in `dims`, so that the tape is evaluated on a run's dims directly.
  std::vector<Sym> symbolize(c10::IntArrayRef dims, Tape& tape) const;
  /// Equal for patterns that match the same dims.
  std::vector<int64_t> encode() const;

 private:
  static constexpr int32_t kConstant = -1;

  std::vector<int64_t> constants_;
  /// For each dim, kConstant, or the first dim that has always had the same value as this one.
  std::vector<int32_t> sources_;
};

}  // namespace braid
