#include "lowering/codegen/cpu/byte_lanes.h"

#include <algorithm>

namespace braid {
namespace {

/// What a lane of one byte knows of a value.
enum class Known : uint8_t { Nothing, LowestByte, Everything };

Known known_in_a_byte(const te::Kernel& kernel, const te::Expr& expr, const std::vector<Known>& known) {
  using enum te::Op;
  if (c10::isFloatingType(expr.type)) return Known::Nothing;
  Known of_operands = Known::Everything;
  for (const int operand : expr.operands()) of_operands = std::min(of_operands, known[operand]);
  if (expr.type == te::DType::Long)
    return expr.op == Scalar || expr.op == Constant ? Known::LowestByte : Known::Nothing;
  switch (expr.op) {
    case Load:
      return Known::Everything;
    case Constant:
      return expr.payload >= 0 && expr.payload <= UINT8_MAX ? Known::Everything : Known::LowestByte;
    case Narrow:
      return static_cast<te::DType>(expr.payload) == te::DType::Byte ? Known::Everything : Known::Nothing;
    case Add:
    case Sub:
    case Mul:
    case Neg:
      return Known::LowestByte;
    case Not:
      return expr.type == te::DType::Bool ? Known::Everything : Known::LowestByte;
    case Cast:
    case And:
    case Or:
    case Xor:
    case Select:
      return of_operands;
    case Eq:
    case Ne:
    case Lt:
    case Le:
      // A Long keeps all its bits, in one lane.
      if (kernel.exprs[expr.args[0]].type == te::DType::Long) return Known::Everything;
      [[fallthrough]];
    case Min:
    case Max:
    case Abs:
      return of_operands == Known::Everything ? Known::Everything : Known::Nothing;
    default:
      return Known::Nothing;
  }
}

}  // namespace

bool computes_in_bytes(const te::Kernel& kernel, int lane_axis) {
  if (lane_axis < 0 || kernel.reduces()) return false;
  for (const te::Access& access : kernel.accesses) {
    const bool is_bytes = access.dtype == te::DType::Bool || access.dtype == te::DType::Byte;
    if (!is_bytes || (access.moves_along(lane_axis) && !access.strides[lane_axis].is(1))) return false;
  }
  std::vector<Known> known;
  for (const te::Expr& expr : kernel.exprs) {
    if (known.emplace_back(known_in_a_byte(kernel, expr, known)) == Known::Nothing) return false;
  }
  return true;
}

}  // namespace braid
