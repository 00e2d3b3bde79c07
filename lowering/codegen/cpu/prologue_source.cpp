#include "lowering/codegen/cpu/prologue_source.h"

#include <c10/util/StringUtil.h>

#include <set>

#include "lowering/codegen/cpu/instruction_set.h"
#include "lowering/codegen/cpu/vector/few_rows.h"

namespace braid {
namespace {

/// Each addition waits for the previous one of its sum, so several lines are interleaved. Their sums take at most half
/// of the registers.
constexpr int64_t kMostLinesSideBySide = 4;
/// A tile is made wider to share its tables, up to the size of common groups.
constexpr int64_t kWidestTile = 128;

/// The most positions, up to the widest tile, that go through all the parts of a `cat`. In a tile of that width, which
/// part each element comes from is known.
int64_t span_of_joined_parts(const MatrixFormula& formula) {
  int64_t widest = 0;
  for (const te::Access& access : formula.kernel.accesses) {
    for (size_t axis = formula.line_axes; access.buffer < 0 && axis < access.strides.size(); ++axis) {
      const int64_t span = formula.place_value(axis) * formula.kernel.axes[axis].size.hint();
      if (access.moves_along(axis) && span <= kWidestTile) widest = std::max(widest, span);
    }
  }
  return widest;
}

constexpr const char* kLoopOverPositions =
    "    for (Index position = first_position; position < end_position; position += kTilePositions) {\n";

std::string writing(TilePrinter& tile) {
  tile.add_prefetches(/*goes_on_into_next_line=*/false);
  for (int64_t place = 0; place < kPrologueRun; place += float_lanes()) {
    tile.add_statement(
        c10::str("store_adjacent(out + (line - first_line) * out_stride + (position - first_position) + ", place, ", ",
                 tile.vector_at(0, place), ", kLanes)"));
  }
  return kLoopOverPositions + tile.in_loop() + "    }\n";
}

// These two add their terms in the order of the precompiled loops for few rows, and so give their bits.

std::string adding_dot_products(const PrologueKernel& kernel, TilePrinter& tile) {
  const auto for_each_sum = [&](const auto& statement) {
    std::string text;
    for (int64_t k = 0; k < kernel.side_by_side * kernel.few_rows; ++k)
      text += statement(k / kernel.few_rows, k % kernel.few_rows, c10::str("sum", k));
    return text;
  };
  for (int64_t run = 0; run < kernel.tile.positions; run += kPrologueRun) {
    // The sums of more rows leave no registers to spare.
    tile.print_side_by_side(kernel.side_by_side, /*interleaves=*/kernel.few_rows == 1, [&](int64_t line) {
      if (run == 0) tile.add_prefetches(/*goes_on_into_next_line=*/true);
      for (int64_t place = run; place < run + kPrologueRun; place += float_lanes()) {
        const std::string factor = tile.vector_at(0, place);
        for (int64_t row = 0; row < kernel.few_rows; ++row) {
          const std::string sum = c10::str("sum", line * kernel.few_rows + row);
          tile.add_statement(c10::str(sum, " = op_fma(load_raw<Float>(left + ", row,
                                      " * left_stride + (position - first_position) + ", place, "), ", factor, ", ",
                                      sum, ')'));
        }
      }
    });
  }
  return for_each_sum([](int64_t, int64_t, const std::string& sum) { return "    Float " + sum + " = {};\n"; }) +
         kLoopOverPositions + tile.in_loop() + "    }\n" +
         for_each_sum([](int64_t line, int64_t row, const std::string& sum) {
           return c10::str("    out[", row, " * out_stride + (line - first_line) + ", line,
                           " * spacing] += fold_lanes<fold_add>(", sum, ");\n");
         });
}

std::string adding_scaled_lines(const PrologueKernel& kernel, TilePrinter& tile) {
  tile.add_prefetches(/*goes_on_into_next_line=*/false);
  for (int64_t place = 0; place < kPrologueRun; place += float_lanes()) {
    const auto sum_of = [&](int64_t row) { return c10::str("sum", place, '_', row); };
    for (int64_t row = 0; row < kernel.few_rows; ++row) tile.add_statement("Float " + sum_of(row) + " = {}");
    for (int64_t line = 0; line < kernel.tile.lines; ++line) {
      const std::string factor = tile.vector_at(line, place);
      for (int64_t row = 0; row < kernel.few_rows; ++row) {
        tile.add_statement(c10::str(sum_of(row), " = op_fma(splat<Float>(left[", row,
                                    " * left_stride + (line - first_line) + ", line, "]), ", factor, ", ", sum_of(row),
                                    ')'));
      }
    }
    for (int64_t row = 0; row < kernel.few_rows; ++row) {
      const std::string total = c10::str("out + ", row, " * out_stride + (position - first_position) + ", place);
      tile.add_statement(
          c10::str("store_adjacent(", total, ", load_raw<Float>(", total, ") + ", sum_of(row), ", kLanes)"));
    }
  }
  return kLoopOverPositions + tile.in_loop() + "    }\n";
}

}  // namespace

std::optional<PrologueKernel> PrologueKernel::of(MatrixFormula formula, int64_t few_rows,
                                                 bool has_a_line_for_each_term) {
  PrologueKernel kernel{std::move(formula), few_rows, has_a_line_for_each_term};
  TileShape& tile = kernel.tile;
  const te::Kernel& body = kernel.formula.kernel;
  const bool is_bfloat16 = body.accesses[body.stores[0].access].dtype == c10::kBFloat16;
  if (is_bfloat16 || float_lanes() == kCodeValues) kernel.code = find_code(kernel.formula);
  // Quick rounding may change a NaN's payload, which a product in bfloat16 does not show.
  kernel.rounds_quickly = is_bfloat16 && few_rows > 0 && !kernel.has_tables();
  if (few_rows > 0 && has_a_line_for_each_term) tile.lines = kFewRowsBandTerms;
  if (few_rows > 0 && !has_a_line_for_each_term) {
    kernel.side_by_side = std::min(kMostLinesSideBySide, float_lanes() / few_rows);
    const int64_t widest = kernel.code && !kernel.code->key ? kWidestTile : span_of_joined_parts(kernel.formula);
    for (TileShape wider = tile; (wider.positions *= 2) <= widest;)
      tile = TilePrinter::suits(kernel.formula, wider) ? wider : tile;
  }
  return TilePrinter::suits(kernel.formula, tile) ? std::optional(std::move(kernel)) : std::nullopt;
}

std::string PrologueKernel::print_body() const {
  TilePrinter printer(formula, tile, code, rounds_quickly);
  std::string for_a_band;
  if (few_rows == 0) {
    for_a_band = writing(printer);
  } else {
    for_a_band = has_a_line_for_each_term ? adding_scaled_lines(*this, printer) : adding_dot_products(*this, printer);
  }
  const std::string tables = has_tables() ? TilePrinter(formula, tile, code, rounds_quickly).making_of_tables() : "";

  std::string text =
      c10::str("  constexpr Index kTileLines = ", tile.lines, ", kTilePositions = ", tile.positions, ";\n");
  std::set<int> operands;
  for (const te::Expr& expr : formula.kernel.exprs) {
    const int operand = expr.reads_memory() ? formula.kernel.accesses[expr.payload].buffer : -1;
    if (operand >= 0 && operands.insert(operand).second)
      text += c10::str("  const void* const p", operand, " = operands[", operand, "];\n");
  }
  return text + tables + printer.before_loops() +
         c10::str("  const Index spacing = (end_line - first_line) / ", side_by_side, ";\n") +
         "  for (Index line = first_line; line < first_line + spacing; line += kTileLines) {\n" + for_a_band + "  }\n";
}

std::string print_prologue(c10::ArrayRef<PrologueKernel> factors) {
  std::string text =
      "extern \"C\" void KERNEL(unsigned long factor, void* const* operands, const i64* scalars, Index first_line,\n"
      "                       Index end_line, Index first_position, Index end_position, const float* left,\n"
      "                       Index left_stride, float* __restrict out, Index out_stride) {\n"
      "PROLOGUE_VECTOR_TYPES;\n";
  for (size_t k = 0; k < factors.size(); ++k)
    text += c10::str("if (factor == ", k, ") {\n", factors[k].print_body(), "}\n");
  return text + "}\n";
}

}  // namespace braid
