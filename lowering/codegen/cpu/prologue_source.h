#pragma once

#include <string>

#include "lowering/codegen/cpu/prologue_tile.h"

namespace braid {

/// It takes the lines and positions from each first up to each end, in whole tiles. `out` and `left` start with those.
/// A null `out` asks it to fill that factor's tables, which must come first.
using PrologueEntry = void (*)(size_t factor, void* const* operands, const int64_t* scalars, int64_t first_line,
                               int64_t end_line, int64_t first_position, int64_t end_position, const float* left,
                               int64_t left_stride, float* out, int64_t out_stride);

/// The kernel for one factor of a prologue. With few rows it adds their products to `out`, and otherwise it writes the
/// matrix there.
struct PrologueKernel {
  /// Nothing if its axes suit no tile. Assumes: the formula was specialized.
  static std::optional<PrologueKernel> of(MatrixFormula formula, int64_t few_rows, bool has_a_line_for_each_term);

  std::string print_body() const;
  int64_t lines_at_a_time() const { return tile.lines * side_by_side; }
  bool has_tables() const { return code && code->key; }

  MatrixFormula formula;
  int64_t few_rows;
  bool has_a_line_for_each_term;
  TileShape tile = {};
  /// It divides its lines into so many equal parts, and takes a tile of each at a time.
  int64_t side_by_side = 1;
  /// As in TilePrinter.
  bool rounds_quickly = false;
  std::optional<Code> code = std::nullopt;
};

/// Defines the PrologueEntry that the macro KERNEL names.
std::string print_prologue(c10::ArrayRef<PrologueKernel> factors);

}  // namespace braid
