#include "lowering/codegen/cpu/prologue_codes.h"

#include <algorithm>
#include <bit>
#include <climits>

#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

constexpr int64_t kNibbleBits = 4;

/// The expressions that the result needs, but for those that it needs only through the code.
std::vector<bool> needed_beside(const te::Kernel& kernel, int code) {
  std::vector<bool> is_needed(kernel.exprs.size());
  is_needed[kernel.stores[0].value] = true;
  for (int id = static_cast<int>(is_needed.size()); id-- > 0;) {
    if (!is_needed[id] || id == code) continue;
    for (const int operand : kernel.exprs[id].operands()) is_needed[operand] = true;
  }
  is_needed[code] = false;
  return is_needed;
}

std::optional<Code> as_code(const MatrixFormula& formula, int candidate, int64_t lowest) {
  const te::Kernel& kernel = formula.kernel;
  const std::vector<bool> is_needed = needed_beside(kernel, candidate);
  std::vector<int> inputs;
  bool saves_work = false;
  for (int id = 0; id < std::ssize(is_needed); ++id) {
    const te::Expr& expr = kernel.exprs[id];
    if (!is_needed[id]) continue;
    for (size_t axis = 0; expr.has_access() && axis < kernel.axes.size(); ++axis) {
      if (formula.place_value(axis) < kPrologueRun && kernel.accesses[expr.payload].moves_along(axis))
        return std::nullopt;
    }
    if (expr.has_access() || expr.op == te::Op::Scalar) inputs.push_back(id);
    saves_work = saves_work || expr.op == te::Op::Narrow || expr.op == te::Op::Gather;
  }
  if (!saves_work) return std::nullopt;
  const auto is_short_load = [&](const te::Expr& expr) {
    return expr.op == te::Op::Load && c10::elementSize(kernel.accesses[expr.payload].dtype) <= sizeof(uint16_t);
  };
  const bool has_key = inputs.size() == 1 && is_short_load(kernel.exprs[inputs[0]]);
  return Code{candidate, lowest, has_key ? std::optional(inputs[0]) : std::nullopt};
}

/// An integer that is some adjacent bits of memory, or else a known number.
struct BitField {
  bool is_number() const { return access < 0; }

  int64_t number = 0;
  int access = -1;
  int64_t first_bit = 0, bits = 0;
  bool is_signed = false;
};

/// For one element of the first tile. All other tiles have the same, from their own start.
std::optional<BitField> field_of(const MatrixFormula& formula, int id, int64_t element, int64_t tile_positions) {
  const te::Expr& expr = formula.kernel.exprs[id];
  if (expr.op == te::Op::Constant) return BitField{expr.payload};
  if (expr.op == te::Op::Load || expr.op == te::Op::Index) {
    const te::Access& access = formula.kernel.accesses[expr.payload];
    const int64_t offset = offset_at(formula, access, element), bits = CHAR_BIT * c10::elementSize(access.dtype);
    if (expr.op == te::Op::Load && c10::isIntegralType(access.dtype, /*includeBool=*/false))
      return BitField{0, static_cast<int>(expr.payload), offset * bits, bits, access.dtype != te::DType::Byte};
    for (size_t axis = 0; axis < access.strides.size(); ++axis) {
      const int64_t span = formula.place_value(axis) * formula.kernel.axes[axis].size.hint();
      if (access.moves_along(axis) && (axis < formula.line_axes || span > tile_positions)) return std::nullopt;
    }
    return expr.op == te::Op::Index ? std::optional(BitField{access.offset.hint() + offset}) : std::nullopt;
  }
  if (expr.operands().size() < 2) return std::nullopt;
  std::optional<BitField> first = field_of(formula, expr.args[0], element, tile_positions);
  if (!first) return std::nullopt;
  if (expr.op == te::Op::Select)
    return field_of(formula, expr.args[first->number != 0 ? 1 : 2], element, tile_positions);
  const std::optional<BitField> second = field_of(formula, expr.args[1], element, tile_positions);
  if (!second || !second->is_number()) return std::nullopt;
  const int64_t number = second->number;
  if (first->is_number())
    return expr.op == te::Op::Eq ? std::optional(BitField{first->number == number ? 1 : 0}) : std::nullopt;
  if (expr.op == te::Op::ShiftRight && number < first->bits) {
    first->first_bit += number;
    first->bits -= number;
    return first;
  }
  const auto mask = static_cast<uint64_t>(number);
  const int64_t kept_bits = std::countr_one(mask);
  if (expr.op != te::Op::And || !std::has_single_bit(mask + 1) || (first->is_signed && kept_bits > first->bits))
    return std::nullopt;
  first->bits = std::min(first->bits, kept_bits);
  first->is_signed = false;
  return first;
}

}  // namespace

int64_t offset_at(const MatrixFormula& formula, const te::Access& access, int64_t element) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < access.strides.size(); ++axis) {
    offset += element / formula.place_value(axis) * access.strides[axis].hint();
    element %= formula.place_value(axis);
  }
  return offset;
}

std::vector<bool> differs_within(const MatrixFormula& formula, int64_t elements) {
  std::vector<bool> differs(formula.kernel.exprs.size());
  for (size_t axis = 0; axis < formula.kernel.axes.size(); ++axis) {
    if (formula.place_value(axis) >= elements) continue;
    const std::vector<bool> changes = te::changes_along(formula.kernel, static_cast<int>(axis));
    for (size_t id = 0; id < differs.size(); ++id) differs[id] = differs[id] || changes[id];
  }
  return differs;
}

/// Takes the earliest expression that qualifies, since that leaves the most work to the table.
std::optional<Code> find_code(const MatrixFormula& formula) {
  const std::vector<std::optional<te::Interval>> ranges = te::whole_ranges(formula.kernel);
  const std::vector<bool> differs = differs_within(formula, kPrologueRun);
  for (int id = 0; id < std::ssize(ranges); ++id) {
    const std::optional<te::Interval>& range = ranges[id];
    if (!differs[id] || formula.kernel.exprs[id].type != te::DType::Int || !range ||
        range->highest - range->lowest >= kCodeValues)
      continue;
    if (const std::optional<Code> code = as_code(formula, id, static_cast<int64_t>(range->lowest))) return code;
  }
  return std::nullopt;
}

std::optional<std::vector<Nibble>> nibbles_of(const MatrixFormula& formula, const Code& code, int64_t run,
                                              int64_t tile_positions) {
  std::vector<Nibble> nibbles;
  for (int64_t element = run; element < run + kPrologueRun; ++element) {
    const std::optional<BitField> field = field_of(formula, code.expr, element, tile_positions);
    if (!field || field->bits != kNibbleBits || field->is_signed || field->first_bit % kNibbleBits != 0 ||
        (element > run && field->access != nibbles[0].access))
      return std::nullopt;
    nibbles.push_back({field->access, field->first_bit / kNibbleBits});
  }
  return nibbles;
}

}  // namespace braid
