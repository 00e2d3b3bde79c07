#include "lowering/tensorexpr/specialize.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>

#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/term.h"

namespace braid::te {
namespace {

using Bounds = std::optional<Interval>;

/// The widest run of whole numbers that the dtype holds without a gap.
Interval held_exactly_by(DType dtype) {
  const auto around_zero = [](int digits) { return Interval{-std::exp2(digits), std::exp2(digits)}; };
  if (dtype == DType::Bool) return {0, 1};
  if (dtype == DType::Byte) return {0, UINT8_MAX};
  if (dtype == DType::BFloat16) return around_zero(std::numeric_limits<c10::BFloat16>::digits);
  if (dtype == DType::Half) return around_zero(std::numeric_limits<c10::Half>::digits);
  if (dtype == DType::Float) return around_zero(std::numeric_limits<float>::digits);
  if (dtype == DType::Double) return around_zero(std::numeric_limits<double>::digits);
  const Interval both_ends = around_zero(static_cast<int>(CHAR_BIT * c10::elementSize(dtype)) - 1);
  return {both_ends.lowest, both_ends.highest - 1};
}

Bounds anything_of(DType dtype) { return c10::isFloatingType(dtype) ? Bounds() : held_exactly_by(dtype); }

Bounds kept_if_held(const Bounds& bounds, DType dtype) {
  const bool is_held =
      bounds && bounds->lies_in(held_exactly_by(dtype)) && bounds->lies_in(held_exactly_by(c10::kDouble));
  return is_held ? bounds : anything_of(dtype);
}

/// Takes a function that is monotonic in each operand, for any one value of the other.
template <class Function>
Interval over_corners(const Interval& a, const Interval& b, const Function& function) {
  const auto [lowest, highest] = std::minmax({function(a.lowest, b.lowest), function(a.lowest, b.highest),
                                              function(a.highest, b.lowest), function(a.highest, b.highest)});
  return {lowest, highest};
}

Bounds bounds_of_bitwise(Op op, const Interval& a, const Interval& b) {
  constexpr Interval kSmall{0, INT32_MAX};
  if (!a.lies_in(kSmall) || !b.lies_in(kSmall)) {
    const Interval& mask = a.lies_in(kSmall) ? a : b;
    return op == Op::And && mask.lies_in(kSmall) ? Bounds({0, mask.highest}) : std::nullopt;
  }
  const auto x = static_cast<uint32_t>(a.highest), y = static_cast<uint32_t>(b.highest);
  if (a.is_one_value() && b.is_one_value()) {
    const double value = op == Op::And ? x & y : (op == Op::Or ? x | y : x ^ y);
    return Interval{value, value};
  }
  return Interval{0, op == Op::And ? std::min(a.highest, b.highest) : std::bit_ceil((x | y) + 1) - 1};
}

Bounds bounds_of_binary(Op op, const Interval& a, const Interval& b) {
  const auto truth = [](bool always, bool never) { return Interval{always ? 1.0 : 0.0, never ? 0.0 : 1.0}; };
  const bool are_apart = a.highest < b.lowest || b.highest < a.lowest;
  const bool are_equal = a.is_one_value() && b.is_one_value() && !are_apart;
  switch (op) {
    case Op::Add:
      return over_corners(a, b, std::plus());
    case Op::Sub:
      return over_corners(a, b, std::minus());
    case Op::Mul:
      return over_corners(a, b, std::multiplies());
    case Op::Min:
      return over_corners(a, b, [](double x, double y) { return std::min(x, y); });
    case Op::Max:
      return over_corners(a, b, [](double x, double y) { return std::max(x, y); });
    case Op::ShiftLeft:
      return over_corners(a, b, [](double x, double y) { return x * std::exp2(y); });
    case Op::ShiftRight:
      return over_corners(a, b, [](double x, double y) { return std::floor(x / std::exp2(y)); });
    case Op::And:
    case Op::Or:
    case Op::Xor:
      return bounds_of_bitwise(op, a, b);
    case Op::Eq:
      return truth(are_equal, are_apart);
    case Op::Ne:
      return truth(are_apart, are_equal);
    case Op::Lt:
      return truth(a.highest < b.lowest, b.highest <= a.lowest);
    case Op::Le:
      return truth(a.highest <= b.lowest, b.highest < a.lowest);
    default:
      return std::nullopt;
  }
}

Bounds bounds_of_index(const Kernel& kernel, const Access& access) {
  if (!access.offset.is_constant()) return std::nullopt;
  Interval bounds{static_cast<double>(access.offset.hint()), static_cast<double>(access.offset.hint())};
  for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
    if (!access.moves_along(axis)) continue;
    if (!kernel.axes[axis].size.is_constant() || !access.strides[axis].is_constant()) return std::nullopt;
    const int64_t reach = access.strides[axis].hint() * (kernel.axes[axis].size.hint() - 1);
    (reach < 0 ? bounds.lowest : bounds.highest) += static_cast<double>(reach);
  }
  return bounds;
}

/// Before the result is wrapped or rounded to its type.
Bounds bounds_of(const Kernel& kernel, const Expr& expr, const std::vector<Bounds>& known) {
  const auto operand = [&](size_t k) { return expr.args[k] >= 0 ? known[expr.args[k]] : std::nullopt; };
  const Bounds a = operand(0), b = operand(1), c = operand(2);
  switch (expr.op) {
    case Op::Constant: {
      const double value = expr.constant_value();
      return value == std::trunc(value) ? Bounds({value, value}) : std::nullopt;
    }
    case Op::Index:
      return bounds_of_index(kernel, kernel.accesses[expr.payload]);
    case Op::Load:
    case Op::Gather:
      return anything_of(kernel.accesses[expr.payload].dtype);
    case Op::Cast:
      return a;
    case Op::Narrow:
      return kept_if_held(a, static_cast<DType>(expr.payload));
    case Op::Neg:
      return a ? Bounds({-a->highest, -a->lowest}) : std::nullopt;
    case Op::Select:
      return b && c ? Bounds({std::min(b->lowest, c->lowest), std::max(b->highest, c->highest)}) : std::nullopt;
    case Op::Bound:
      return Interval{std::min(std::max(a.value().lowest, b.value().lowest), 0.0),
                      std::max(std::min(a.value().highest, c.value().highest - 1), 0.0)};
    default:
      return a && b ? bounds_of_binary(expr.op, *a, *b) : std::nullopt;
  }
}

void extend_ranges(const Kernel& kernel, std::vector<Bounds>& known) {
  while (known.size() < kernel.exprs.size()) {
    const Expr& expr = kernel.exprs[known.size()];
    known.push_back(kept_if_held(bounds_of(kernel, expr, known), expr.type));
  }
}

class Specializer {
 public:
  Specializer(const Kernel& kernel, c10::ArrayRef<std::optional<int64_t>> scalars)
      : result_(with_same_axes(kernel)), scalars_(scalars) {
    Import{.replace = [&](const Expr& expr) { return std::optional(add(expr)); }}.stores(result_, kernel);
  }

  Kernel take() const {
    Kernel needed = with_same_axes(result_);
    Import{}.stores(needed, result_);
    return needed;
  }

 private:
  Bounds range(int id) {
    extend_ranges(result_, ranges_);
    return ranges_[id];
  }
  bool lies_in(int id, const Interval& interval) {
    const Bounds bounds = range(id);
    return bounds && bounds->lies_in(interval);
  }
  bool fits_an_int(int id) { return lies_in(id, held_exactly_by(DType::Int)); }
  int as(DType type, int id) { return add({Op::Cast, type, {id, -1, -1}}); }

  int add(const Expr& given) {
    const int id = result_.add(given);
    const Expr expr = result_.exprs[id];
    const Bounds bounds = range(id);
    if (bounds && bounds->is_one_value() && !c10::isFloatingType(expr.type))
      return result_.integer(static_cast<int64_t>(bounds->lowest), expr.type);
    if (const std::optional<int> simpler = simplified(expr)) return *simpler;
    return in_ints(id).value_or(id);
  }

  std::optional<int> simplified(const Expr& expr) {
    const auto [a, b, c] = expr.args;
    switch (expr.op) {
      case Op::Scalar: {
        const std::optional<int64_t> bits = scalars_[expr.payload];
        return bits ? std::optional(result_.add({Op::Constant, expr.type, {-1, -1, -1}, *bits})) : std::nullopt;
      }
      case Op::Narrow:
        return lies_in(a, held_exactly_by(static_cast<DType>(expr.payload))) ? std::optional(a) : std::nullopt;
      case Op::Bound:
        return lies_in(a, {range(b).value().highest, range(c).value().lowest - 1}) ? std::optional(a) : std::nullopt;
      case Op::Cast: {
        const Expr inner = result_.exprs[a];
        const bool is_widened = inner.op == Op::Cast && inner.type == DType::Long;
        const bool was_an_int = is_widened && result_.exprs[inner.args[0]].type == DType::Int;
        return was_an_int ? std::optional(as(expr.type, inner.args[0])) : std::nullopt;
      }
      case Op::Div:
      case Op::Fmod:
        return by_shift_or_mask(expr);
      case Op::Select:
        return selecting_operands(a, result_.exprs[b], result_.exprs[c]);
      default:
        return std::nullopt;
    }
  }

  std::optional<int> by_shift_or_mask(const Expr& division) {
    const Expr divisor = result_.exprs[division.args[1]];
    if (c10::isFloatingType(division.type) || divisor.op != Op::Constant || divisor.payload <= 0 ||
        !std::has_single_bit(static_cast<uint64_t>(divisor.payload)) || range(division.args[0]).value().lowest < 0)
      return std::nullopt;
    const bool is_quotient = division.op == Op::Div;
    const int64_t number = is_quotient ? std::countr_zero(static_cast<uint64_t>(divisor.payload)) : divisor.payload - 1;
    return add({is_quotient ? Op::ShiftRight : Op::And,
                division.type,
                {division.args[0], result_.integer(number, division.type), -1}});
  }

  /// A choice between two uses of one op is that op of the chosen operands, which are mostly the same.
  std::optional<int> selecting_operands(int condition, Expr first, Expr second) {
    const auto has_type_of_first = [&](size_t k) {
      return result_.exprs[first.args[k]].type == result_.exprs[second.args[k]].type;
    };
    if (first.op != second.op || first.payload != second.payload || first.operands().empty() ||
        first.op == Op::Select || !has_type_of_first(0))
      return std::nullopt;
    for (size_t k = 0; k < first.operands().size(); ++k)
      first.args[k] = add({Op::Select, result_.exprs[first.args[k]].type, {condition, first.args[k], second.args[k]}});
    return add(first);
  }

  /// An op on Longs that all fit in Ints, as an op on those.
  std::optional<int> in_ints(int id) {
    Expr expr = result_.exprs[id];
    const auto is_long = [&](int operand) { return result_.exprs[operand].type == DType::Long; };
    const auto is_too_wide = [&](int operand) { return is_long(operand) && !fits_an_int(operand); };
    if (expr.op == Op::Cast || std::ranges::none_of(expr.operands(), is_long) ||
        std::ranges::any_of(expr.operands(), is_too_wide) || is_too_wide(id))
      return std::nullopt;
    for (size_t k = 0; k < expr.operands().size(); ++k)
      expr.args[k] = is_long(expr.args[k]) ? as(DType::Int, expr.args[k]) : expr.args[k];
    if (expr.op == Op::ShiftLeft || expr.op == Op::ShiftRight) {
      const int longest = result_.integer(CHAR_BIT * sizeof(int32_t) - 1, DType::Int);
      expr.args[1] = add({Op::Min, DType::Int, {expr.args[1], longest, -1}});
    }
    if (expr.type != DType::Long || expr.op == Op::Gather) return add(expr);
    expr.type = DType::Int;
    return as(DType::Long, add(expr));
  }

  Kernel result_;
  c10::ArrayRef<std::optional<int64_t>> scalars_;
  /// Of the first expressions of the result.
  std::vector<Bounds> ranges_;
};

}  // namespace

std::vector<Bounds> whole_ranges(const Kernel& kernel) {
  std::vector<Bounds> ranges;
  extend_ranges(kernel, ranges);
  return ranges;
}

Kernel specialize(const Kernel& kernel, c10::ArrayRef<std::optional<int64_t>> scalars) {
  return Specializer(kernel, scalars).take();
}

}  // namespace braid::te
