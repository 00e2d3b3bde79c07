#include "lowering/loops/spelling.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "lowering/tensorexpr/schedule.h"

namespace braid::loops {

using te::DType;
using te::Op;

namespace {

/// The compiler can make use of a zero, an infinity or a power of two.
bool is_arbitrary_float(const te::Expr& constant) {
  int exponent = 0;
  return constant.type == DType::Float && std::isnormal(constant.constant_value()) &&
         std::abs(std::frexp(constant.constant_value(), &exponent)) != 0.5;
}

}  // namespace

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
    case DType::Float8_e4m3fn:
      return "float8_e4m3";
    case DType::Float8_e5m2:
      return "float8_e5m2";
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

std::string computed_value(const te::Expr& expr, const std::vector<std::string>& operands) {
  if (expr.op == Op::Constant) return literal(expr);
  if (expr.op == Op::Scalar)
    return c10::str("splat<", expr.type, ">(bit_cast<", memory_type(expr.type), ">(scalars[", expr.payload, "]))");
  const std::string_view name = te::traits(expr.op).spelling;
  const std::string arguments = c10::str('(', c10::Join(", ", operands), ')');
  if (expr.op == Op::Cast) return c10::str("convert<", expr.type, '>', arguments);
  if (expr.names_a_dtype()) return c10::str(name, '<', memory_type(static_cast<DType>(expr.payload)), '>', arguments);
  return c10::str("op_", name, arguments);
}

Speller::Speller(const te::Kernel& kernel, const Nest& nest)
    : kernel_(kernel), nest_(nest), differs_by_lane_(te::changes_along(kernel, nest.lane_axis)) {}

std::string Speller::index(const Index& number) {
  using enum Index::Op;
  static const std::map<Index::Op, const char*> infixes{{Add, " + "},  {Sub, " - "},  {Mul, " * "},     {Div, " / "},
                                                        {Mod, " % "},  {Less, " < "}, {AtMost, " <= "}, {Equal, " == "},
                                                        {And, " && "}, {Or, " || "}};
  const Index::Node& node = number.node();
  if (node.op == Variable) return node.name;
  if (node.op == Size) return size(node.size);
  if (node.op == Parameter) return parameter(node.size);
  // In this order, which is that of the arguments.
  const std::string first = index(node.operands[0]), second = index(node.operands[1]);
  if (node.op == Select) return '(' + first + " ? " + second + " : " + index(node.operands[2]) + ')';
  if (node.op == Over || node.op == Least) return (node.op == Over ? "over(" : "least(") + first + ", " + second + ')';
  return '(' + first + infixes.at(node.op) + second + ')';
}

std::string Speller::size(Sym number) {
  return number.is_constant() ? std::to_string(number.hint()) : parameter(number);
}

std::string Speller::parameter(Sym number) {
  auto found =
      std::ranges::find_if(sizes_, [&](const Sym& known) { return !number.is_constant() && known.identical(number); });
  if (found == sizes_.end()) found = sizes_.insert(found, number);
  return c10::str('n', found - sizes_.begin());
}

std::string Speller::stride(Sym number) {
  if (!nest_.takes_constants || !number.is_constant() || number.hint() <= 1) return size(number);
  const auto [name, is_new] = stride_names_.try_emplace(number.hint());
  if (is_new) name->second = parameter(number);
  return name->second;
}

std::string Speller::float_argument(const te::Expr& constant) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(constant.constant_value()));
  return c10::str("splat<Float>(bit_cast<float>((unsigned)", parameter(bits), "))");
}

std::string Speller::position(const te::Access& access) {
  std::string sum = "0";
  for (size_t axis = 0; axis < kernel_.axes.size(); ++axis) {
    if (access.moves_along(axis)) sum += c10::str(" + ", name_of_axis(axis), " * ", stride(access.strides[axis]));
  }
  return sum;
}

std::string Speller::address(int64_t access) {
  return c10::str('p', access, " + (", position(kernel_.accesses[access]), ')');
}

std::string Speller::as_type(int64_t access, DType type, const std::string& address) const {
  const bool as_bits = type != te::compute_type(kernel_.accesses[access].dtype);
  return c10::str('<', type, ">(", as_bits ? "(unsigned short*)" : "", address);
}

std::string Speller::transfer(const char* verb, int64_t access_index, DType type, const std::string& value,
                              const std::string& shift) {
  const auto route = nest_.routes.find(access_index);
  const auto goes = [&](Route::Kind kind) { return route != nest_.routes.end() && route->second.kind == kind; };
  if (goes(Route::Kind::ThroughPatch)) {
    const std::string place =
        c10::str("(decltype(p", access_index, "))patch", access_index, " + ", index(route->second.place));
    return c10::str(verb, "_adjacent", as_type(access_index, type, place), value, ", lanes)");
  }
  const te::Access& access = kernel_.accesses[access_index];
  const std::string start = c10::str(as_type(access_index, type, address(access_index)), shift, value);
  if (nest_.lane_axis < 0 || !access.moves_along(nest_.lane_axis)) return c10::str(verb, "_one", start, ')');
  const Sym step = access.strides[nest_.lane_axis] * nest_.lane_step;
  if (step.is(1) && !goes(Route::Kind::LaneByLane))
    return c10::str(verb, goes(Route::Kind::PastTheCache) ? "_streamed" : "_adjacent", start, ", lanes)");
  return c10::str(verb, "_strided", start, ", lanes, ", size(step), ')');
}

std::string Speller::gather(const te::Expr& expr) {
  const int shift = expr.args[0];
  if (!differs_by_lane_[shift])
    return transfer("load", expr.payload, expr.type, "", c10::str(" + first_lane(v", shift, ')'));
  const te::Access& access = kernel_.accesses[expr.payload];
  const std::string start = as_type(expr.payload, expr.type, address(expr.payload));
  return c10::str("load_gathered", start, ", lanes, ", size(access.strides[nest_.lane_axis] * nest_.lane_step), ", v",
                  shift, ')');
}

std::string Speller::value(const te::Expr& expr) {
  switch (expr.op) {
    case Op::Constant:
      return nest_.takes_constants && is_arbitrary_float(expr) ? float_argument(expr) : literal(expr);
    case Op::Size:
      return c10::str("splat<Long>((i64)", size(kernel_.sizes[expr.payload]), ')');
    case Op::Load:
      return transfer("load", expr.payload, expr.type, "");
    case Op::Gather:
      return gather(expr);
    case Op::Bound:
      return c10::str("bound(v", c10::Join(", v", expr.operands()), ", active * ",
                      differs_by_lane_[expr.args[0]] ? "lanes" : "1", ')');
    case Op::Index: {
      const te::Access& access = kernel_.accesses[expr.payload];
      const Sym step = nest_.lane_axis < 0 ? 0 : access.strides[nest_.lane_axis] * nest_.lane_step;
      const std::string start = parameter(access.offset);
      return c10::str("ramp<", expr.type, ">(", start, " + ", position(access), ", ", size(step), ')');
    }
    default:
      break;
  }
  std::vector<std::string> operands;
  for (const int operand : expr.operands()) operands.push_back(c10::str('v', operand));
  const std::string call = computed_value(expr, operands);
  // On the CPU, a vector of 64-bit values may have fewer lanes than a Bool.
  const bool compares_wide =
      te::is_comparison(expr.op) && c10::elementSize(kernel_.exprs[expr.args[0]].type) == sizeof(double);
  return compares_wide ? c10::str("convert<Bool>(", call, ')') : call;
}

}  // namespace braid::loops
