#pragma once

#include "lowering/tensorexpr/prologue.h"
#include "lowering/tensorexpr/specialize.h"

/// Finds the prologues whose elements can be looked up: each depends on a *code* with at most sixteen values, and
/// otherwise only on what its neighbours share, such as a scale.
namespace braid {

/// A prologue's kernel takes at least this many neighbours in a line at a time.
constexpr int64_t kPrologueRun = 32;
constexpr int kCodeValues = 16;

/// The offset, in the access's own elements, at which it reads for this element of the matrix, relative to the first.
int64_t offset_at(const MatrixFormula& formula, const te::Access& access, int64_t element);

/// For each expression, whether its value can vary within an aligned run of this many elements.
std::vector<bool> differs_within(const MatrixFormula& formula, int64_t elements);

struct Code {
  int expr;
  int64_t lowest;
  /// A load of 16 bits or fewer, if the elements depend on nothing else beside the code. The tables for all its values
  /// can then be made once.
  std::optional<int> key;
};
/// Nothing unless a look-up would save work.
std::optional<Code> find_code(const MatrixFormula& formula);

/// Four bits of memory.
struct Nibble {
  int access;
  /// From the access's element for the start of the tile.
  int64_t number;
};
/// Where the code of each element of a run lies, if every code is a plain nibble of memory. `run` is the run's first
/// element within its tile.
std::optional<std::vector<Nibble>> nibbles_of(const MatrixFormula& formula, const Code& code, int64_t run,
                                              int64_t tile_positions);

}  // namespace braid
