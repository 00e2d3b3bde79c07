// The reference codegen: it evaluates the IR one element at a time and compiles nothing.

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <c10/util/Load.h>

#include <bit>
#include <cmath>

#include "lowering/codegen/codegen.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

using te::DType;
using te::Op;

/// A Float or Double is held in `real`, anything else in `whole`.
struct Number {
  double real = 0;
  int64_t whole = 0;
};

template <class Visit>
auto with_memory_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::Bool:
      return visit(bool());
    case DType::Byte:
      return visit(uint8_t());
    case DType::Char:
      return visit(int8_t());
    case DType::Short:
      return visit(int16_t());
    case DType::Int:
      return visit(int32_t());
    case DType::Long:
      return visit(int64_t());
    case DType::Half:
      return visit(c10::Half());
    case DType::BFloat16:
      return visit(c10::BFloat16());
    case DType::Float:
      return visit(float());
    default:
      return visit(double());
  }
}

template <class T>
Number number(T value) {
  if constexpr (std::is_integral_v<T>) return {0, static_cast<int64_t>(value)};
  return {static_cast<double>(value), 0};
}

template <class T>
T value_as(Number x, DType type) {
  return c10::isFloatingType(type) ? static_cast<T>(x.real) : static_cast<T>(x.whole);
}

template <class T>
T apply_floating(Op op, T a, T b, T c) {
  switch (op) {
    case Op::Add:
    case Op::ReduceSum:
      return a + b;
    case Op::Sub:
      return a - b;
    case Op::Mul:
    case Op::ReduceProd:
      return a * b;
    case Op::Div:
      return a / b;
    case Op::Fma:
      return std::fma(a, b, c);
    case Op::Neg:
      return -a;
    case Op::Min:
    case Op::ReduceMin:
      return std::isnan(a) || a <= b ? a : b;
    case Op::Max:
    case Op::ReduceMax:
      return std::isnan(a) || a >= b ? a : b;
    case Op::CopySign:
      return std::copysign(a, b);
    case Op::Fmod:
      return std::fmod(a, b);
    case Op::Pow:
      return std::pow(a, b);
    case Op::Atan2:
      return std::atan2(a, b);
#define BRAID_FROM_CMATH(name, function) \
  case Op::name:                         \
    return std::function(a);
      // clang-format off
    BRAID_FROM_CMATH(Abs, abs) BRAID_FROM_CMATH(Floor, floor) BRAID_FROM_CMATH(Ceil, ceil) BRAID_FROM_CMATH(Trunc, trunc)
    BRAID_FROM_CMATH(Rint, rint) BRAID_FROM_CMATH(Sqrt, sqrt) BRAID_FROM_CMATH(Exp, exp) BRAID_FROM_CMATH(Exp2, exp2)
    BRAID_FROM_CMATH(Expm1, expm1) BRAID_FROM_CMATH(Log, log) BRAID_FROM_CMATH(Log2, log2) BRAID_FROM_CMATH(Log10, log10)
    BRAID_FROM_CMATH(Log1p, log1p) BRAID_FROM_CMATH(Sin, sin) BRAID_FROM_CMATH(Cos, cos) BRAID_FROM_CMATH(Tan, tan)
    BRAID_FROM_CMATH(Asin, asin) BRAID_FROM_CMATH(Acos, acos) BRAID_FROM_CMATH(Atan, atan) BRAID_FROM_CMATH(Sinh, sinh)
    BRAID_FROM_CMATH(Cosh, cosh) BRAID_FROM_CMATH(Tanh, tanh) BRAID_FROM_CMATH(Erf, erf) BRAID_FROM_CMATH(Erfc, erfc)
      // clang-format on
#undef BRAID_FROM_CMATH
                                      default : TORCH_INTERNAL_ASSERT(false, te::traits(op).name, " of floats");
  }
}

int64_t apply_integer(Op op, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (op) {
    case Op::Add:
    case Op::ReduceSum:
      return static_cast<int64_t>(x + y);
    case Op::Sub:
      return static_cast<int64_t>(x - y);
    case Op::Mul:
    case Op::ReduceProd:
      return static_cast<int64_t>(x * y);
    case Op::Div:
      return b == -1 ? static_cast<int64_t>(-x) : a / b;
    case Op::Fmod:
      return b == -1 ? 0 : a % b;
    case Op::Neg:
      return static_cast<int64_t>(-x);
    case Op::Abs:
      return static_cast<int64_t>(a < 0 ? -x : x);
    case Op::Min:
    case Op::ReduceMin:
      return std::min(a, b);
    case Op::Max:
    case Op::ReduceMax:
      return std::max(a, b);
    case Op::And:
      return a & b;
    case Op::Or:
      return a | b;
    case Op::Xor:
      return a ^ b;
    case Op::ShiftLeft:
      return static_cast<int64_t>(x << y);
    case Op::ShiftRight:
      return a >> b;
    case Op::Not:
      return ~a;
    default:
      TORCH_INTERNAL_ASSERT(false, te::traits(op).name, " of integers");
  }
}

template <class T>
bool compare(Op op, T a, T b) {
  if (op == Op::Eq) return a == b;
  if (op == Op::Ne) return a != b;
  if (op == Op::Lt) return a < b;
  return a <= b;
}

Number apply(Op op, DType type, Number a, Number b, Number c = {}) {
  if (type == DType::Double) return number(apply_floating(op, a.real, b.real, c.real));
  if (type == DType::Float) {
    return number(
        apply_floating(op, static_cast<float>(a.real), static_cast<float>(b.real), static_cast<float>(c.real)));
  }
  const int64_t result = apply_integer(op, a.whole, b.whole);
  if (type == DType::Bool) return number(result & 1);
  if (type == DType::Int) return number(int64_t{static_cast<int32_t>(result)});
  return number(result);
}

Number convert(Number x, DType from, DType to) {
  return with_memory_type(to, [&]<class T>(T) { return number(value_as<T>(x, from)); });
}

/// The dtype that a value of this type has in memory of that dtype.
DType moved_as(DType dtype, DType type) {
  if (type == te::compute_type(dtype)) return dtype;
  return dtype == DType::Float ? DType::Int : DType::Short;
}

Number bits_in_memory(Number x, DType dtype) {
  const auto value = static_cast<float>(x.real);
  if (dtype == DType::Float) return number(std::bit_cast<int32_t>(value));
  return number(dtype == DType::Half ? c10::Half(value).x : c10::BFloat16(value).x);
}

float float_with_bits(int64_t bits, DType dtype) {
  const auto byte = static_cast<uint8_t>(bits);
  const auto word = static_cast<uint16_t>(bits);
  if (dtype == DType::Float8_e4m3fn) return std::bit_cast<c10::Float8_e4m3fn>(byte);
  if (dtype == DType::Float8_e5m2) return std::bit_cast<c10::Float8_e5m2>(byte);
  if (dtype == DType::Half) return std::bit_cast<c10::Half>(word);
  if (dtype == DType::BFloat16) return std::bit_cast<c10::BFloat16>(word);
  return std::bit_cast<float>(static_cast<uint32_t>(bits));
}

/// What rounding takes from `a + b`, or 0 if that is not finite.
double lost_in_sum(double a, double b) {
  const double sum = a + b;
  if (!std::isfinite(sum)) return 0;
  return std::abs(a) >= std::abs(b) ? a - sum + b : b - sum + a;
}

class Evaluation {
 public:
  Evaluation(const te::Kernel& kernel, const Launch& launch)
      : kernel_(kernel), launch_(launch), passes_(kernel), index_(kernel.axes.size()), values_(kernel.exprs.size()) {
    const auto* pointer = launch.pointers.begin();
    for (const te::Access& access : kernel.accesses) pointers_.push_back(access.buffer < 0 ? nullptr : *pointer++);
  }

  void run() {
    for_each_point(false, [&] {
      for (int sweep = 0; sweep < passes_.count; ++sweep) run_sweep(sweep);
      evaluate(passes_.count, false);
      store(false);
    });
  }

 private:
  template <class Body>
  void for_each_point(bool reduced, const Body& body) {
    const auto advance = [&] {
      for (size_t axis = index_.size(); axis-- > 0;) {
        if (kernel_.axes[axis].reduced != reduced) continue;
        if (++index_[axis] < kernel_.axes[axis].size.in(launch_.values)) return true;
        index_[axis] = 0;
      }
      return false;
    };
    for (bool more = true; more; more = advance()) body();
  }

  void run_sweep(int sweep) {
    const std::vector<int> reductions = passes_.reductions(kernel_, sweep);
    const auto accumulator_type = [&](int id) {
      return kernel_.exprs[id].type == DType::Float ? DType::Double : kernel_.exprs[id].type;
    };
    for (const int id : reductions) values_[id] = value_of(te::identity_of(kernel_.exprs[id]));
    std::vector<double> lost(values_.size());
    totals_.assign(values_.size(), std::nullopt);
    for_each_point(true, [&] {
      evaluate(sweep, true);
      for (const int id : reductions) {
        const Number term = values_[kernel_.exprs[id].args[0]];
        if (kernel_.exprs[id].op == Op::ReduceSum) lost[id] += lost_in_sum(values_[id].real, term.real);
        values_[id] = apply(kernel_.exprs[id].op, accumulator_type(id), values_[id], term);
      }
      if (sweep == passes_.count - 1) store(true);
    });
    for (const int id : reductions) {
      if (lost[id] != 0) values_[id].real += lost[id];
      values_[id] = convert(values_[id], accumulator_type(id), kernel_.exprs[id].type);
    }
  }

  void evaluate(int sweeps_done, bool inside_sweep) {
    for (size_t id = 0; id < values_.size(); ++id) {
      const bool known = passes_.ready[id] <= sweeps_done && (inside_sweep || !passes_.varies[id]);
      const te::Expr& expr = kernel_.exprs[id];
      if (known && !te::is_reduction(expr.op))
        values_[id] = te::is_scan(expr.op) ? advance_scan(expr, totals_[id]) : value_of(expr);
    }
  }

  /// `total` has nothing at the start of a line.
  Number advance_scan(const te::Expr& scan, std::optional<Number>& total) const {
    const Number x = values_[scan.args[0]];
    const DType type = scan.folds(te::Folding::Wide) ? DType::Double : scan.type;
    switch (scan.op) {
      case Op::ScanPrevious:
        return std::exchange(total, x).value_or(Number());
      case Op::ScanSum:
        total = apply(Op::Add, type, total.value_or(Number()), x);
        break;
      case Op::ScanProd:
        total = apply(Op::Mul, type, total.value_or(Number{1, 1}), x);
        break;
      case Op::ScanLinear:
        total = apply(Op::Add, type, apply(Op::Mul, type, total.value_or(Number()), x), values_[scan.args[1]]);
        break;
      default:
        // Between equals, and between NaNs, these give their first operand.
        total = apply(scan.op == Op::ScanMin ? Op::Min : Op::Max, type, x, total.value_or(x));
    }
    return convert(*total, type, scan.type);
  }

  int64_t element_of(int64_t access) const {
    int64_t element = 0;
    for (size_t axis = 0; axis < index_.size(); ++axis) {
      element += index_[axis] * kernel_.accesses[access].strides[axis].in(launch_.values);
    }
    return element;
  }

  Number value_of(const te::Expr& expr) const {
    const auto from_bits = [&](int64_t bits) { return Number{std::bit_cast<double>(bits), bits}; };
    const auto operand = [&](size_t i) { return expr.args[i] < 0 ? Number() : values_[expr.args[i]]; };
    const DType operand_type = expr.args[0] < 0 ? expr.type : kernel_.exprs[expr.args[0]].type;
    switch (expr.op) {
      case Op::Constant:
        return from_bits(expr.payload);
      case Op::Scalar:
        return from_bits(launch_.scalars[expr.payload]);
      case Op::Size:
        return number(kernel_.sizes[expr.payload].in(launch_.values));
      case Op::Index:
        return number(kernel_.accesses[expr.payload].offset.in(launch_.values) + element_of(expr.payload));
      case Op::Load:
      case Op::Gather:
        return with_memory_type(moved_as(kernel_.accesses[expr.payload].dtype, expr.type), [&]<class T>(T) {
          const int64_t element = element_of(expr.payload) + operand(0).whole;
          return number(c10::load(static_cast<const T*>(pointers_[expr.payload]) + element));
        });
      case Op::Bound:
        if (operand(0).whole < operand(1).whole || operand(0).whole >= operand(2).whole) return {};
        return operand(0);
      case Op::Cast:
        return convert(operand(0), operand_type, expr.type);
      case Op::Narrow:
        return convert(operand(0), operand_type, static_cast<DType>(expr.payload));
      case Op::Bits:
        return bits_in_memory(operand(0), static_cast<DType>(expr.payload));
      case Op::FromBits:
        return number(float_with_bits(operand(0).whole, static_cast<DType>(expr.payload)));
      case Op::Select:
        return operand(operand(0).whole != 0 ? 1 : 2);
      default:
        break;
    }
    if (!te::is_comparison(expr.op)) return apply(expr.op, expr.type, operand(0), operand(1), operand(2));
    return number(c10::isFloatingType(operand_type) ? compare(expr.op, operand(0).real, operand(1).real)
                                                    : compare(expr.op, operand(0).whole, operand(1).whole));
  }

  void store(bool inside_sweep) {
    for (const te::Store& store : kernel_.stores) {
      const te::Access& access = kernel_.accesses[store.access];
      if (kernel_.moves_along_reduced(access) != inside_sweep) continue;
      const DType dtype = moved_as(access.dtype, kernel_.exprs[store.value].type);
      with_memory_type(dtype, [&]<class T>(T) {
        static_cast<T*>(pointers_[store.access])[element_of(store.access)] = value_as<T>(values_[store.value], dtype);
      });
    }
  }

  const te::Kernel& kernel_;
  const Launch& launch_;
  te::Passes passes_;
  std::vector<int64_t> index_;
  std::vector<Number> values_;
  /// By scan.
  std::vector<std::optional<Number>> totals_;
  std::vector<void*> pointers_;
};

class InterpretedKernel final : public Executable {
 public:
  explicit InterpretedKernel(te::Kernel kernel) : kernel_(std::move(kernel)) {}
  void run(const Launch& launch) const override { Evaluation(kernel_, launch).run(); }
  std::string source() const override { return c10::str(kernel_); }

 private:
  te::Kernel kernel_;
};

class Interpreter final : public Codegen {
 public:
  te::Kernel prepare(te::Kernel kernel) override {
    return te::move_as_bits(te::expand_intrinsics(kernel, {Op::Sigmoid, Op::Rsqrt}),
                            {c10::kHalf, c10::kBFloat16, c10::kFloat});
  }
  std::unique_ptr<Executable> generate(const te::Kernel& kernel) override {
    if (dumping(DumpTopic::Kernel)) dump("interp", c10::str(kernel));
    return std::make_unique<InterpretedKernel>(kernel);
  }
};

const bool interp_is_registered =
    register_codegen("interp", TargetKind::Cpu, [] { return std::make_unique<Interpreter>(); });

}  // namespace
}  // namespace braid
