#pragma once

#include <c10/util/FunctionRef.h>
#include <c10/util/StringUtil.h>

#include <map>
#include <string>

#include "lowering/codegen/cpu/prologue_codes.h"

namespace braid {

struct TileShape {
  int64_t lines = 1, positions = kPrologueRun;
};

/// Prints the statements that compute a *tile* of a matrix: a few lines from the variable `line` on, and some runs of
/// each from `position` on. Each axis lies inside a tile or steps by whole tiles, so an element's offset from the
/// tile's first is a constant. That lets lanes run across groups, nibbles and words in the order of the matrix.
class TilePrinter {
 public:
  /// With `rounds_quickly`, the values are right only if the processor raises no floating-point flag for a subnormal,
  /// huge or infinite number.
  /// Assumes: the formula was specialized, and outlasts the printer.
  TilePrinter(const MatrixFormula& formula, TileShape shape, std::optional<Code> code, bool rounds_quickly);

  /// Whether the formula's axes allow such tiles.
  static bool suits(const MatrixFormula& formula, TileShape shape);

  /// Returns the name of a vector of the tile's elements.
  std::string vector_at(int64_t line, int64_t position);
  void add_statement(const std::string& statement) { in_loop_.push_back("      " + statement + ";\n"); }
  /// Prefetches memory that will be read soon: further along the line and into the next one, or else at the same
  /// positions of later lines.
  void add_prefetches(bool goes_on_into_next_line);
  /// Calls `print(k)` for tiles that start at the lines `line + k * spacing`. Each weight comes from a long chain of
  /// dependent instructions. Interleaving the tiles' statements overlaps those chains, but needs more registers.
  /// Assumes: `print` prints the same elements of each tile.
  void print_side_by_side(int64_t tiles, bool interleaves, c10::function_ref<void(int64_t)> print);

  /// For a printer that does nothing else: the statements that declare `tables`, and that fill them for all the values
  /// of the code's key if `out` is null.
  std::string making_of_tables() &&;

  /// What is the same for all tiles, and what is not.
  const std::string& before_loops() const { return before_loops_; }
  std::string in_loop() const { return c10::Join("", in_loop_); }

 private:
  /// One vector: the element in its first lane, and the expressions whose values are overridden for it.
  struct Lanes {
    int64_t element;
    std::map<int, std::string> values = {};
  };

  std::string define(const std::string& text, bool is_invariant);
  std::string value(int id, Lanes& lanes);
  std::string spelling(int id, Lanes& lanes);
  std::string start_of(const te::Access& access) const;
  std::string address(int64_t access, int64_t offset) const;
  std::vector<int64_t> offsets_of_lanes(const te::Access& access, int64_t element) const;
  std::string load(const te::Expr& expr, int64_t element, const std::string& shift) const;
  std::optional<std::string> float8_from_memory(const te::Expr& expr, int64_t element) const;
  std::string gather(const te::Expr& expr, Lanes& lanes);

  std::string computed_table(Lanes lanes);
  std::string table_for(int64_t run);
  std::string index_of_code(int64_t element);
  std::string codes_in_bytes(int64_t run);
  int64_t key_values() const;

  const MatrixFormula& formula_;
  const te::Kernel& kernel_;
  const TileShape shape_;
  const int64_t lanes_;
  const std::optional<Code> code_;
  const bool rounds_quickly_;
  /// By expression.
  std::vector<bool> is_invariant_, differs_by_lane_;
  std::string line_ = "line", before_loops_;
  std::vector<std::string> in_loop_;
  /// By the text of a value.
  std::map<std::string, std::string> names_;
};

}  // namespace braid
