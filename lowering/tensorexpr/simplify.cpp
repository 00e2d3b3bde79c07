#include <cmath>

#include "lowering/tensorexpr/ir.h"

namespace braid::te {
namespace {

bool is_constant(const Kernel& kernel, int id, double value) {
  const Expr& expr = kernel.exprs[id];
  return expr.op == Op::Constant && expr.constant_value() == value;
}

/// Whether rounding or wrapping the value to `dtype` would leave it as it is.
bool is_on_grid(const Kernel& kernel, int id, DType dtype) {
  const Expr& expr = kernel.exprs[id];
  switch (expr.op) {
    case Op::Narrow:
      return static_cast<DType>(expr.payload) == dtype;
    case Op::Load:
      return kernel.accesses[expr.payload].dtype == dtype;
    case Op::FromBits:
      return static_cast<DType>(expr.payload) == dtype || is_readable_float8(static_cast<DType>(expr.payload));
    case Op::Constant:
      return is_constant(kernel, id, 0) || is_constant(kernel, id, 1);
    case Op::Cast:
      return kernel.exprs[expr.args[0]].type == DType::Bool;
    case Op::Min:
    case Op::Max:
      return kernel.exprs[expr.args[1]].op == Op::Constant && is_on_grid(kernel, expr.args[1], dtype) &&
             is_on_grid(kernel, expr.args[0], dtype);
    default:
      return false;
  }
}

std::optional<int> simplify_cast(Kernel& kernel, const Expr& cast) {
  const Expr source = kernel.exprs[cast.args[0]];
  if (source.type == cast.type) return cast.args[0];
  if (source.op == Op::Constant && std::abs(source.constant_value()) < INT32_MAX) {
    return kernel.constant(source.constant_value(), cast.type);
  }
  if (cast.type == DType::Bool)
    return kernel.add({Op::Ne, DType::Bool, {cast.args[0], kernel.constant(0, source.type), -1}});
  return std::nullopt;
}

/// An integer sum or product that is wrapped needs no wrapping of its operands.
std::optional<int> wrap_once(Kernel& kernel, const Expr& narrow) {
  Expr inner = kernel.exprs[narrow.args[0]];
  if (inner.op != Op::Add && inner.op != Op::Sub && inner.op != Op::Mul) return std::nullopt;
  bool is_simpler = false;
  for (const size_t k : {0, 1}) {
    const Expr& operand = kernel.exprs[inner.args[k]];
    if (operand.op != Op::Narrow || operand.payload != narrow.payload) continue;
    inner.args[k] = operand.args[0];
    is_simpler = true;
  }
  if (!is_simpler) return std::nullopt;
  return kernel.add({Op::Narrow, narrow.type, {kernel.add(inner), -1, -1}, narrow.payload});
}

/// Codegens know only the logical operators on Bool.
std::optional<int> simplify_boolean(Kernel& kernel, const Expr& expr) {
  const auto [a, b, c] = expr.args;
  const auto make = [&](Op op, int x, int y = -1) { return kernel.add({op, DType::Bool, {x, y, -1}}); };
  switch (expr.op) {
    case Op::Add:
    case Op::Max:
      return make(Op::Or, a, b);
    case Op::Mul:
    case Op::Min:
      return make(Op::And, a, b);
    case Op::Fma:
      return make(Op::Or, make(Op::And, a, b), c);
    case Op::Ne:
      return make(Op::Xor, a, b);
    case Op::Eq:
      return make(Op::Not, make(Op::Xor, a, b));
    case Op::Lt:
      return make(Op::And, make(Op::Not, a), b);
    case Op::Le:
      return make(Op::Or, make(Op::Not, a), b);
    case Op::And:
      if (kernel.exprs[a].op == Op::Constant) return kernel.exprs[a].payload != 0 ? b : a;
      return std::nullopt;
    case Op::Abs:
      return a;
    case Op::Select:
      return make(Op::Or, make(Op::And, a, b), make(Op::And, make(Op::Not, a), c));
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<int> simplify(Kernel& kernel, const Expr& expr) {
  if (expr.operands().empty()) return std::nullopt;
  if (expr.op == Op::Cast) return simplify_cast(kernel, expr);
  if (kernel.exprs[expr.operands().back()].type == DType::Bool) return simplify_boolean(kernel, expr);
  const auto [a, b, c] = expr.args;
  const bool integral = !c10::isFloatingType(expr.type);
  switch (expr.op) {
    case Op::Narrow:
      if (is_on_grid(kernel, a, static_cast<DType>(expr.payload))) return a;
      if (integral) return wrap_once(kernel, expr);
      break;
    case Op::Select:
      if (kernel.exprs[a].op == Op::Constant) return kernel.exprs[a].payload != 0 ? b : c;
      if (b == c) return b;
      break;
    case Op::Mul:
      if (is_constant(kernel, a, 1)) return b;
      [[fallthrough]];
    case Op::Div:
      if (is_constant(kernel, b, 1)) return a;
      break;
    case Op::Neg:
      if (kernel.exprs[a].op == Op::Neg) return kernel.exprs[a].args[0];
      if (is_constant(kernel, a, 1)) return kernel.constant(-1, expr.type);
      break;
    case Op::Fma:
      if (is_constant(kernel, b, -1)) return kernel.add({Op::Sub, expr.type, {c, a, -1}});
      if (integral || is_constant(kernel, b, 1)) {
        return kernel.add({Op::Add, expr.type, {c, kernel.add({Op::Mul, expr.type, {a, b, -1}}), -1}});
      }
      break;
    case Op::Floor:
    case Op::Ceil:
    case Op::Trunc:
    case Op::Rint:
      if (integral) return a;
      break;
    default:
      break;
  }
  return std::nullopt;
}

}  // namespace braid::te
