#include "lowering/codegen/cpu/prologue_source.h"

#include <c10/util/StringUtil.h>

#include <set>

#include "lowering/codegen/cpu/instruction_set.h"
#include "lowering/codegen/cpu/prologue_tile.h"
#include "lowering/codegen/cpu/vector/few_rows.h"

namespace braid {
namespace {

/// Each sum waits for its last term, so several lines go side by side. Their sums take half of the registers at most.
constexpr int64_t kMostLinesSideBySide = 4;
/// A tile is made wider to share its tables, up to the size of common groups.
constexpr int64_t kWidestTile = 128;

int64_t float_lanes() { return register_bytes() / static_cast<int64_t>(sizeof(float)); }

constexpr const char* kLoopOverPositions =
    "    for (Index position = first_position; position < end_position; position += kTilePositions) {\n";

std::string writing(TilePrinter& tile) {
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
    for (int64_t k = 0; k < kernel.tile_lines * kernel.few_rows; ++k)
      text += statement(k / kernel.few_rows, k % kernel.few_rows, c10::str("sum", k));
    return text;
  };
  for (int64_t run = 0; run < kernel.tile_positions; run += kPrologueRun) {
    for (int64_t line = 0; line < kernel.tile_lines; ++line) {
      for (int64_t place = run; place < run + kPrologueRun; place += float_lanes()) {
        const std::string factor = tile.vector_at(line, place);
        for (int64_t row = 0; row < kernel.few_rows; ++row) {
          const std::string sum = c10::str("sum", line * kernel.few_rows + row);
          tile.add_statement(c10::str(sum, " = op_fma(load_raw<Float>(left + ", row,
                                      " * left_stride + (position - first_position) + ", place, "), ", factor, ", ",
                                      sum, ')'));
        }
      }
    }
  }
  return for_each_sum([](int64_t, int64_t, const std::string& sum) { return "    Float " + sum + " = {};\n"; }) +
         kLoopOverPositions + tile.in_loop() + "    }\n" +
         for_each_sum([](int64_t line, int64_t row, const std::string& sum) {
           return c10::str("    out[", row, " * out_stride + (line - first_line) + ", line,
                           "] += fold_lanes<fold_add>(", sum, ");\n");
         });
}

std::string adding_scaled_lines(const PrologueKernel& kernel, TilePrinter& tile) {
  for (int64_t place = 0; place < kPrologueRun; place += float_lanes()) {
    const auto sum_of = [&](int64_t row) { return c10::str("sum", place, '_', row); };
    for (int64_t row = 0; row < kernel.few_rows; ++row) tile.add_statement("Float " + sum_of(row) + " = {}");
    for (int64_t line = 0; line < kernel.tile_lines; ++line) {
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
  const auto suits = [&](int64_t positions) {
    return TilePrinter::suits(kernel.formula, kernel.tile_lines, positions);
  };
  if (few_rows > 0 && has_a_line_for_each_term) kernel.tile_lines = kFewRowsBandTerms;
  if (few_rows > 0 && !has_a_line_for_each_term) {
    kernel.tile_lines = kMostLinesSideBySide;
    while (kernel.tile_lines > 1 && (kernel.tile_lines * few_rows > float_lanes() || !suits(kPrologueRun)))
      kernel.tile_lines /= 2;
    const te::Kernel& body = kernel.formula.kernel;
    if (float_lanes() == kCodeValues || body.accesses[body.stores[0].access].dtype == c10::kBFloat16)
      kernel.code = find_code(kernel.formula);
    for (int64_t wider = 2 * kPrologueRun; kernel.code && !kernel.code->key && wider <= kWidestTile; wider *= 2)
      kernel.tile_positions = suits(wider) ? wider : kernel.tile_positions;
  }
  return suits(kernel.tile_positions) ? std::optional(std::move(kernel)) : std::nullopt;
}

std::string PrologueKernel::print() const {
  TilePrinter tile(formula, tile_lines, tile_positions, code);
  tile.add_prefetches();
  std::string for_a_band;
  if (few_rows == 0) {
    for_a_band = writing(tile);
  } else {
    for_a_band = has_a_line_for_each_term ? adding_scaled_lines(*this, tile) : adding_dot_products(*this, tile);
  }
  std::string tables;
  if (has_tables())
    tables =
        tile.declaration_of_tables() + "  if (out == nullptr) {\n" + tile.filling_of_tables() + "    return;\n  }\n";

  std::string text = c10::str(
      "extern \"C\" void KERNEL(void* const* operands, const i64* scalars, Index first_line, Index end_line,\n"
      "                       Index first_position, Index end_position, const float* left, Index left_stride,\n"
      "                       float* __restrict out, Index out_stride) {\n"
      "  PROLOGUE_VECTOR_TYPES;\n"
      "  constexpr Index kTileLines = ",
      tile_lines, ", kTilePositions = ", tile_positions, ";\n");
  std::set<int> operands;
  for (const te::Expr& expr : formula.kernel.exprs) {
    const int operand = expr.reads_memory() ? formula.kernel.accesses[expr.payload].buffer : -1;
    if (operand >= 0 && operands.insert(operand).second)
      text += c10::str("  const void* const p", operand, " = operands[", operand, "];\n");
  }
  return text + tile.before_loops() + tables +
         "  for (Index line = first_line; line < end_line; line += kTileLines) {\n" + for_a_band + "  }\n}\n";
}

}  // namespace braid
