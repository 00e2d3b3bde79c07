#include "lowering/codegen/printer.h"

#include <algorithm>
#include <bit>

namespace braid {
namespace {

using te::DType;
using te::Op;

const char* memory_type(DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return "bool8";
    case DType::Byte:
      return "unsigned char";
    case DType::Char:
      return "signed char";
    case DType::Short:
      return "short";
    case DType::Int:
      return "int";
    case DType::Long:
      return "i64";
    case DType::Half:
      return "half16";
    case DType::BFloat16:
      return "bfloat16";
    case DType::Float:
      return "float";
    default:
      return "double";
  }
}

/// Floats go by their bits, which is exact and spells NaN and infinity too.
std::string literal(const te::Expr& constant) {
  const char* type = c10::toString(constant.type);
  if (constant.type == DType::Float) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(constant.constant_value()));
    return c10::str("splat<Float>(bit_cast<float>(", bits, "u)) /* ", constant.constant_value(), " */");
  }
  return c10::str("splat<", type, ">(bit_cast<", constant.type == DType::Double ? "double" : "i64", ">(",
                  static_cast<uint64_t>(constant.payload), "ull))");
}

}  // namespace

Printer::Printer(const te::Kernel& kernel, int lane_axis, int lane_step)
    : kernel_(kernel),
      lane_axis_(lane_axis),
      lane_step_(lane_step),
      differs_by_lane_(te::changes_along(kernel, lane_axis)) {
  scopes_.push_back({std::vector<bool>(kernel.exprs.size()), std::vector<bool>(kernel.axes.size())});
}

void Printer::close() {
  scopes_.pop_back();
  line("}");
}

std::string Printer::size(Sym value) { return value.is_constant() ? std::to_string(value.hint()) : parameter(value); }

std::string Printer::parameter(Sym value) {
  auto found =
      std::ranges::find_if(sizes_, [&](const Sym& known) { return !value.is_constant() && known.identical(value); });
  if (found == sizes_.end()) found = sizes_.insert(found, value);
  return c10::str('n', found - sizes_.begin());
}

void Printer::bind_axis(int axis, const std::string& value) {
  line("const Index i", axis, " = ", value, ";");
  scopes_.back().bound[axis] = true;
}

void Printer::bind_axes(const std::vector<int>& axes, const std::string& flat) {
  std::string rest = flat;
  for (size_t k = axes.size(); k-- > 1;) {
    const std::string extent = size(kernel_.axes[axes[k]].size);
    bind_axis(axes[k], c10::str(rest, " % ", extent));
    rest = c10::str(rest, " / ", extent);
  }
  if (!axes.empty()) bind_axis(axes[0], rest);
}

std::string Printer::position(const te::Access& access) {
  std::string sum = "0";
  for (size_t axis = 0; axis < kernel_.axes.size(); ++axis) {
    if (access.moves_along(axis)) sum += c10::str(" + i", axis, " * ", size(access.strides[axis]));
  }
  return sum;
}

std::string Printer::address(int64_t access) {
  return c10::str('p', access, " + (", position(kernel_.accesses[access]), ')');
}

std::string Printer::as_type(int64_t access, DType type, const std::string& address) const {
  const bool as_bits = type != te::compute_type(kernel_.accesses[access].dtype);
  return c10::str('<', type, ">(", as_bits ? "(unsigned short*)" : "", address);
}

std::string Printer::transfer(const char* verb, int64_t access_index, DType type, const std::string& value,
                              const std::string& shift) {
  if (redirected_.contains(access_index))
    return c10::str(verb, "_adjacent", as_type(access_index, type, redirected_[access_index]), value, ", lanes)");
  const te::Access& access = kernel_.accesses[access_index];
  const std::string start = c10::str(as_type(access_index, type, address(access_index)), shift, value);
  if (lane_axis_ < 0 || !access.moves_along(lane_axis_)) return c10::str(verb, "_one", start, ')');
  const Sym stride = access.strides[lane_axis_] * lane_step_;
  if (stride.is(1) && !unaligned_.contains(access_index))
    return c10::str(verb, streamed_.contains(access_index) ? "_streamed" : "_adjacent", start, ", lanes)");
  return c10::str(verb, "_strided", start, ", lanes, ", size(stride), ')');
}

std::string Printer::spell_gather(const te::Expr& gather) {
  const int shift = gather.args[0];
  if (!differs_by_lane_[shift])
    return transfer("load", gather.payload, gather.type, "", c10::str(" + first_lane(v", shift, ')'));
  const te::Access& access = kernel_.accesses[gather.payload];
  const std::string start = as_type(gather.payload, gather.type, address(gather.payload));
  return c10::str("load_gathered", start, ", lanes, ", size(access.strides[lane_axis_] * lane_step_), ", v", shift,
                  ')');
}

std::string Printer::spell(const te::Expr& expr) {
  switch (expr.op) {
    case Op::Constant:
      return literal(expr);
    case Op::Scalar:
      return c10::str("splat<", expr.type, ">(bit_cast<", memory_type(expr.type), ">(scalars[", expr.payload, "]))");
    case Op::Size:
      return c10::str("splat<Long>((i64)", size(kernel_.sizes[expr.payload]), ')');
    case Op::Load:
      return transfer("load", expr.payload, expr.type, "");
    case Op::Gather:
      return spell_gather(expr);
    case Op::Bound:
      return c10::str("bound(v", c10::Join(", v", expr.operands()), ", active * ",
                      differs_by_lane_[expr.args[0]] ? "lanes" : "1", ')');
    case Op::Index: {
      const te::Access& access = kernel_.accesses[expr.payload];
      const Sym step = lane_axis_ < 0 ? 0 : access.strides[lane_axis_] * lane_step_;
      const std::string start = parameter(access.offset);
      return c10::str("ramp<", expr.type, ">(", start, " + ", position(access), ", ", size(step), ')');
    }
    case Op::Cast:
      return c10::str("convert<", expr.type, ">(v", expr.args[0], ')');
    case Op::Narrow:
    case Op::Bits:
      return c10::str(te::traits(expr.op).spelling, '<', memory_type(static_cast<DType>(expr.payload)), ">(v",
                      expr.args[0], ')');
    default:
      break;
  }
  const std::string call = c10::str("op_", te::traits(expr.op).spelling, "(v", c10::Join(", v", expr.operands()), ')');
  // On the CPU, a vector of 64-bit values may have fewer lanes than a Bool.
  const bool compares_wide =
      te::is_comparison(expr.op) && c10::elementSize(kernel_.exprs[expr.args[0]].type) == sizeof(double);
  return compares_wide ? c10::str("convert<Bool>(", call, ')') : call;
}

void Printer::compute(const std::vector<int>& roots) {
  Scope& scope = scopes_.back();
  std::vector<bool> needed(kernel_.exprs.size());
  for (const int root : roots) needed[root] = true;
  for (size_t id = needed.size(); id-- > 0;) {
    if (!needed[id] || scope.defined[id]) continue;
    for (const int operand : kernel_.exprs[id].operands()) needed[operand] = true;
  }
  for (size_t id = 0; id < needed.size(); ++id) {
    const te::Expr& expr = kernel_.exprs[id];
    bool ready = needed[id] && !scope.defined[id] && !te::is_reduction(expr.op);
    for (const int operand : expr.operands()) ready = ready && scope.defined[operand];
    for (size_t axis = 0; ready && expr.has_access() && axis < kernel_.axes.size(); ++axis) {
      ready = scope.bound[axis] || !kernel_.accesses[expr.payload].moves_along(axis);
    }
    if (!ready) continue;
    line("const ", expr.type, " v", id, " = ", spell(expr), ";");
    scope.defined[id] = true;
  }
}

void Printer::store(bool inside_sweep) {
  for (const te::Store& store : kernel_.stores) {
    const te::Access& access = kernel_.accesses[store.access];
    if (kernel_.moves_along_reduced(access) != inside_sweep) continue;
    TORCH_INTERNAL_ASSERT(scopes_.back().defined[store.value], "a store comes before its value in ", kernel_);
    // Storing rounds anyway.
    const te::Expr& value = kernel_.exprs[store.value];
    const bool rounds_twice = value.op == Op::Narrow && static_cast<DType>(value.payload) == access.dtype &&
                              scopes_.back().defined[value.args[0]];
    line(transfer("store", store.access, value.type, c10::str(", v", rounds_twice ? value.args[0] : store.value)), ";");
  }
}

std::vector<std::string> Printer::pointer_types() const {
  std::vector<std::string> types;
  for (int index = 0; index < std::ssize(kernel_.accesses); ++index) {
    const te::Access& access = kernel_.accesses[index];
    if (access.buffer >= 0)
      types.push_back(c10::str(kernel_.is_stored(index) ? "" : "const ", memory_type(access.dtype), '*'));
  }
  return types;
}

std::vector<std::string> Printer::pointer_names() const {
  std::vector<std::string> names;
  for (size_t index = 0; index < kernel_.accesses.size(); ++index) {
    if (kernel_.accesses[index].buffer >= 0) names.push_back(c10::str('p', index));
  }
  return names;
}

std::string Printer::accumulator_type(int id, bool in_double) const {
  const te::Expr& reduction = kernel_.exprs[id];
  return c10::str("Accumulator<", reduction.type, ", fold_", te::traits(reduction.op).spelling,
                  in_double ? ", true>" : ">");
}

std::string Printer::identity(int id) const { return literal(te::identity_of(kernel_.exprs[id])); }

}  // namespace braid
