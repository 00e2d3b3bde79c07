#include "lowering/tensorexpr/ir.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <ostream>

namespace braid::te {
namespace {

/// Bounds the search for the period of interleaved accesses. Records seldom have more fields.
constexpr int64_t kLongestTurnTried = 16;

Expr constant_expr(double value, DType type) {
  if (type == DType::Float) value = static_cast<float>(value);
  if (type == DType::Bool) value = value != 0 ? 1 : 0;
  const int64_t payload = c10::isFloatingType(type) ? std::bit_cast<int64_t>(value) : static_cast<int64_t>(value);
  return {Op::Constant, type, {-1, -1, -1}, payload};
}

}  // namespace

DType compute_type(DType dtype) {
  switch (dtype) {
    case DType::Half:
    case DType::BFloat16:
      return DType::Float;
    case DType::Byte:
    case DType::Char:
    case DType::Short:
      return DType::Int;
    default:
      return dtype;
  }
}

bool is_supported(DType dtype) {
  const DType type = compute_type(dtype);
  return type == DType::Bool || type == DType::Int || type == DType::Long || type == DType::Float ||
         type == DType::Double;
}

const OpTraits& traits(Op op) {
#define BRAID_DESCRIBE(name, spelling, arity, cost) OpTraits{#name, #spelling, arity, cost},
  static constexpr std::array kTraits{BRAID_FOR_EACH_OP(BRAID_DESCRIBE)};
#undef BRAID_DESCRIBE
  return kTraits[static_cast<size_t>(op)];
}

double Expr::constant_value() const {
  return c10::isFloatingType(type) ? std::bit_cast<double>(payload) : static_cast<double>(payload);
}

int64_t ScalarSource::entry_from(c10::IntArrayRef scalars) const {
  const int64_t bits = scalars[index];
  if (form == Form::AsGiven) return bits;
  const double number = form == Form::ReciprocalOfLong ? static_cast<double>(bits) : std::bit_cast<double>(bits);
  return std::bit_cast<int64_t>(1 / number);
}

bool Access::has_no_adjacent_elements() const {
  return std::ranges::none_of(strides, [](const Sym& stride) { return stride.is(1); }) &&
         !std::ranges::all_of(strides, [](const Sym& stride) { return stride.is(0); });
}

bool same(const Access& a, const Access& b) {
  // Hints first, so that accesses which differ leave no guards behind.
  const auto equal_hints = [](const Sym& x, const Sym& y) { return x.hint() == y.hint(); };
  const auto guarded = [](const Sym& x, const Sym& y) { return x.is(0) == y.is(0) && same(x, y); };
  return a.buffer == b.buffer && a.dtype == b.dtype && a.gather_step.identical(b.gather_step) &&
         a.gather_reach.identical(b.gather_reach) && equal_hints(a.offset, b.offset) &&
         std::equal(a.strides.begin(), a.strides.end(), b.strides.begin(), equal_hints) && same(a.offset, b.offset) &&
         std::equal(a.strides.begin(), a.strides.end(), b.strides.begin(), guarded);
}

bool take_turns(const Access& a, const Access& b) {
  int64_t period = 0;
  for (const Access* access : {&a, &b}) {
    for (const Sym& stride : access->strides) period = std::gcd(period, stride.hint());
  }
  const Sym distance = a.offset - b.offset;
  if (a.dtype != b.dtype || a.is_gathered() || b.is_gathered() || period == 0 || distance.hint() % period == 0)
    return false;
  // The smallest factor of the strides that keeps the two apart is the likeliest to hold for other sizes.
  for (int64_t factor = 2; factor < std::min(period, kLongestTurnTried); ++factor) {
    if (period % factor == 0 && distance.hint() % factor != 0) period = factor;
  }
  const auto keeps_its_turn = [&](const Sym& stride) { return divides(period, stride); };
  return same(distance, distance.hint()) && std::ranges::all_of(a.strides, keeps_its_turn) &&
         std::ranges::all_of(b.strides, keeps_its_turn);
}

int Kernel::add(const Expr& expr) {
  if (const std::optional<int> simpler = simplify(*this, expr)) return *simpler;
  const int newest_operand = *std::max_element(expr.args.begin(), expr.args.end());
  auto found = std::find(exprs.begin() + (newest_operand + 1), exprs.end(), expr);
  if (found == exprs.end()) found = exprs.insert(found, expr);
  return static_cast<int>(found - exprs.begin());
}

int Kernel::add_access(const Access& access) {
  auto found = std::find_if(accesses.begin(), accesses.end(), [&](const Access& known) { return same(known, access); });
  if (found == accesses.end()) found = accesses.insert(found, access);
  return static_cast<int>(found - accesses.begin());
}

int Kernel::add_size(Sym size) {
  if (size.is_constant()) return integer(size.hint(), DType::Long);
  auto found = std::find_if(sizes.begin(), sizes.end(), [&](const Sym& known) { return known.identical(size); });
  if (found == sizes.end()) found = sizes.insert(found, size);
  return add({Op::Size, DType::Long, {-1, -1, -1}, found - sizes.begin()});
}

int Kernel::constant(double value, DType type) { return add(constant_expr(value, type)); }

int Kernel::integer(int64_t value, DType type) { return add({Op::Constant, type, {-1, -1, -1}, value}); }

bool Kernel::reduces() const {
  return std::any_of(axes.begin(), axes.end(), [](const Axis& axis) { return axis.reduced; });
}

bool Kernel::scans() const { return std::ranges::any_of(exprs, is_scan, &Expr::op); }

std::optional<int> Kernel::band_axis() const {
  const auto band = std::ranges::find(axes, true, &Axis::is_band);
  return band != axes.end() ? std::optional(static_cast<int>(band - axes.begin())) : std::nullopt;
}

bool Kernel::sums_band(const Store& store) const {
  const std::optional<int> band = band_axis();
  return band && !accesses[store.access].moves_along(*band);
}

bool Kernel::may_split(size_t axis) const {
  const auto keeps_order = [](const Expr& expr) { return is_scan(expr.op) || expr.folds(Folding::InOrder); };
  return !axes[axis].reduced || std::ranges::none_of(exprs, keeps_order);
}

bool Kernel::is_loaded(int access) const {
  return std::any_of(exprs.begin(), exprs.end(),
                     [&](const Expr& e) { return e.reads_memory() && e.payload == access; });
}

bool Kernel::is_stored(int access) const {
  return std::any_of(stores.begin(), stores.end(), [&](const Store& store) { return store.access == access; });
}

bool Kernel::moves_along_reduced(const Access& access) const {
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis].reduced && access.moves_along(axis)) return true;
  }
  return false;
}

Sym Kernel::count(bool reduced) const {
  Sym result = 1;
  for (const Axis& axis : axes) {
    if (axis.reduced == reduced) result = result * axis.size;
  }
  return result;
}

int64_t Kernel::footprint(const Access& access) const {
  if (access.buffer < 0) return 0;
  auto bytes = static_cast<int64_t>(c10::elementSize(access.dtype));
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (access.moves_along(axis) || access.is_gathered()) bytes *= axes[axis].size.hint();
  }
  return bytes;
}

std::vector<bool> Kernel::reachable(c10::ArrayRef<int> roots) const {
  std::vector<bool> marked(exprs.size());
  for (const int root : roots) marked[root] = true;
  for (size_t id = exprs.size(); id-- > 0;) {
    if (!marked[id]) continue;
    for (const int operand : exprs[id].operands()) marked[operand] = true;
  }
  return marked;
}

Op combiner_of(Op reduction) {
  switch (reduction) {
    case Op::ReduceSum:
      return Op::Add;
    case Op::ReduceProd:
      return Op::Mul;
    case Op::ReduceMin:
      return Op::Min;
    default:
      return Op::Max;
  }
}

Expr identity_of(const Expr& reduction) {
  const DType type = reduction.type;
  if (reduction.op == Op::ReduceSum) return constant_expr(0, type);
  if (reduction.op == Op::ReduceProd) return constant_expr(1, type);
  const bool lowest = reduction.op != Op::ReduceMin;
  if (c10::isFloatingType(type))
    return constant_expr((lowest ? -1 : 1) * std::numeric_limits<double>::infinity(), type);
  const int64_t highest = type == DType::Long ? INT64_MAX : INT32_MAX;
  return {Op::Constant, type, {-1, -1, -1}, lowest ? -highest - 1 : highest};
}

std::ostream& operator<<(std::ostream& out, const Kernel& kernel) {
  const auto show = [&](int64_t index) {
    const Access& access = kernel.accesses[index];
    return c10::str('b', access.buffer, ':', access.dtype, '[', access.offset, " + ", c10::Join(", ", access.strides),
                    ']');
  };
  out << "kernel";
  for (const Axis& axis : kernel.axes)
    out << (axis.reduced ? " reduce " : axis.is_band ? " band " : " for ") << axis.size;
  out << '\n';
  for (size_t id = 0; id < kernel.exprs.size(); ++id) {
    const Expr& expr = kernel.exprs[id];
    out << "  v" << id << ": " << expr.type << " = " << traits(expr.op).name;
    for (const int operand : expr.operands()) out << " v" << operand;
    if (expr.op == Op::Constant) out << ' ' << expr.constant_value();
    if (expr.op == Op::Scalar) {
      const auto source = std::bit_cast<ScalarSource>(expr.payload);
      out << (source.form == ScalarSource::Form::AsGiven ? " " : " 1/") << source.index;
    }
    if (expr.op == Op::Size) out << ' ' << kernel.sizes[expr.payload];
    if (expr.names_a_dtype()) out << ' ' << static_cast<DType>(expr.payload);
    if (expr.has_access()) out << ' ' << show(expr.payload);
    out << '\n';
  }
  for (const Store& store : kernel.stores) out << "  " << show(store.access) << " = v" << store.value << '\n';
  return out;
}

}  // namespace braid::te
