#include "lowering/codegen/builtin_codegen.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <bit>

#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

using te::DType;
using te::Op;

/// The values of a piece this large stay in cache, and repay the calls that make them.
constexpr int64_t kPointsOfAPiece = 1 << 17;

/// A box in the loop nest.
struct Piece {
  c10::DimVector starts, sizes;
};

/// ATen computes the last few elements of these with other code than the rest. In double, both round to one float.
at::Tensor in_double(at::Tensor (*function)(const at::Tensor&), const at::Tensor& x) {
  return function(x.to(c10::kDouble)).to(x.scalar_type());
}

at::Tensor apply(Op op, const at::Tensor& a, const at::Tensor& b, const at::Tensor& c) {
  const auto wide = [](const at::Tensor& x) { return x.to(c10::kDouble); };
  switch (op) {
    case Op::Select:
      return at::where(a, b, c);
    case Op::Div:
      return a.is_floating_point() ? a / b : at::div(a, b, "trunc");
    case Op::Fma:
      return at::addcmul(wide(c), wide(a), wide(b)).to(a.scalar_type());
    case Op::Pow:
      return at::pow(wide(a), wide(b)).to(a.scalar_type());
    case Op::Atan2:
      return at::atan2(wide(a), wide(b)).to(a.scalar_type());
    case Op::Exp2:
      return in_double(at::exp2, a);
    case Op::Sinh:
      return in_double(at::sinh, a);
    case Op::Cosh:
      return in_double(at::cosh, a);
#define BRAID_UNARY(name, function) \
  case Op::name:                    \
    return at::function(a);
#define BRAID_BINARY(name, function) \
  case Op::name:                     \
    return at::function(a, b);
      // clang-format off
    BRAID_BINARY(Add, add) BRAID_BINARY(Sub, sub) BRAID_BINARY(Mul, mul) BRAID_BINARY(Min, minimum)
    BRAID_BINARY(Max, maximum) BRAID_BINARY(CopySign, copysign) BRAID_BINARY(Fmod, fmod) BRAID_BINARY(Eq, eq)
    BRAID_BINARY(Ne, ne) BRAID_BINARY(Lt, lt) BRAID_BINARY(Le, le) BRAID_BINARY(And, bitwise_and)
    BRAID_BINARY(Or, bitwise_or) BRAID_BINARY(Xor, bitwise_xor) BRAID_UNARY(Not, bitwise_not) BRAID_UNARY(Neg, neg)
    BRAID_UNARY(Abs, abs) BRAID_UNARY(Floor, floor) BRAID_UNARY(Ceil, ceil) BRAID_UNARY(Trunc, trunc)
    BRAID_UNARY(Rint, round) BRAID_UNARY(Sqrt, sqrt) BRAID_UNARY(Exp, exp) BRAID_UNARY(Expm1, expm1)
    BRAID_UNARY(Log, log) BRAID_UNARY(Log2, log2) BRAID_UNARY(Log10, log10) BRAID_UNARY(Log1p, log1p)
    BRAID_UNARY(Sin, sin) BRAID_UNARY(Cos, cos) BRAID_UNARY(Tan, tan) BRAID_UNARY(Asin, asin) BRAID_UNARY(Acos, acos)
    BRAID_UNARY(Atan, atan) BRAID_UNARY(Tanh, tanh) BRAID_UNARY(Erf, erf) BRAID_UNARY(Erfc, erfc)
#undef BRAID_BINARY
#undef BRAID_UNARY
    default:
      TORCH_INTERNAL_ASSERT(false, "no builtin for ", te::traits(op).name);
      // clang-format on
  }
}

/// Every value is a tensor with a dimension for each axis, of size 1 where it does not change.
class PiecewiseRun {
 public:
  PiecewiseRun(const te::Kernel& kernel, const Launch& launch) : kernel_(kernel), launch_(launch), passes_(kernel) {
    const auto* pointer = launch.pointers.begin();
    for (const te::Access& access : kernel.accesses) pointers_.push_back(access.buffer < 0 ? nullptr : *pointer++);
    for (int64_t axis = 0; axis < std::ssize(kernel.axes); ++axis) {
      if (kernel.axes[axis].reduced) reduced_.push_back(axis);
    }
  }

  void run() {
    Piece whole{c10::DimVector(kernel_.axes.size()), {}};
    for (const te::Axis& axis : kernel_.axes) whole.sizes.push_back(axis.size.in(launch_.values));
    for_each_piece(whole, /*reduced=*/false, [&](const Piece& rows) {
      totals_.assign(kernel_.exprs.size(), {});
      for (int sweep = 0; sweep < passes_.count; ++sweep)
        for_each_piece(rows, /*reduced=*/true, [&](const Piece& piece) { run_sweep(sweep, piece); });
      store(rows, evaluate(rows, te::stored_values(kernel_, /*inside_sweep=*/false)), /*inside_sweep=*/false);
    });
  }

 private:
  /// Halves the axes of one kind, from the outermost, until a piece is small enough.
  void for_each_piece(const Piece& piece, bool reduced, c10::function_ref<void(const Piece&)> visit) const {
    size_t axis = 0;
    while (axis < piece.sizes.size() && (kernel_.axes[axis].reduced != reduced || piece.sizes[axis] == 1)) ++axis;
    if (axis == piece.sizes.size() || c10::multiply_integers(piece.sizes) <= kPointsOfAPiece) return visit(piece);
    Piece first = piece, second = piece;
    first.sizes[axis] /= 2;
    second.starts[axis] += first.sizes[axis];
    second.sizes[axis] -= first.sizes[axis];
    for_each_piece(first, reduced, visit);
    for_each_piece(second, reduced, visit);
  }

  void run_sweep(int sweep, const Piece& piece) {
    const std::vector<at::Tensor> values = evaluate(piece, passes_.roots(kernel_, sweep));
    for (const int id : passes_.reductions(kernel_, sweep)) {
      const te::Expr& reduction = kernel_.exprs[id];
      const at::Tensor part = fold(reduction, values[reduction.args[0]].expand(piece.sizes));
      totals_[id] = totals_[id].defined() ? apply(te::combiner_of(reduction.op), totals_[id], part, {}) : part;
    }
    if (sweep == passes_.count - 1) store(piece, values, /*inside_sweep=*/true);
  }

  /// Sums of floats are doubles from one piece to the next.
  at::Tensor fold(const te::Expr& reduction, at::Tensor terms) const {
    if (reduction.op == Op::ReduceMax) return terms.amax(reduced_, /*keepdim=*/true);
    if (reduction.op == Op::ReduceMin) return terms.amin(reduced_, /*keepdim=*/true);
    if (reduction.op == Op::ReduceSum)
      return terms.sum(reduced_, /*keepdim=*/true).to(terms.is_floating_point() ? c10::kDouble : c10::kLong);
    for (const int64_t axis : reduced_) terms = terms.prod(axis, /*keepdim=*/true);
    return terms;
  }

  std::vector<at::Tensor> evaluate(const Piece& piece, const std::vector<int>& roots) const {
    std::vector<bool> is_needed(kernel_.exprs.size());
    for (const int root : roots) is_needed[root] = true;
    for (size_t id = is_needed.size(); id-- > 0;) {
      if (!is_needed[id] || te::is_reduction(kernel_.exprs[id].op)) continue;
      for (const int operand : kernel_.exprs[id].operands()) is_needed[operand] = true;
    }
    std::vector<at::Tensor> values(kernel_.exprs.size());
    for (size_t id = 0; id < values.size(); ++id) {
      const te::Expr& expr = kernel_.exprs[id];
      if (is_needed[id])
        values[id] = (te::is_reduction(expr.op) ? totals_[id] : value_of(expr, piece, values)).to(expr.type);
    }
    return values;
  }

  at::Tensor value_of(const te::Expr& expr, const Piece& piece, const std::vector<at::Tensor>& values) const {
    const auto operand = [&](size_t k) { return expr.args[k] < 0 ? at::Tensor() : values[expr.args[k]]; };
    const auto dtype = static_cast<DType>(expr.payload);
    switch (expr.op) {
      case Op::Constant:
        return number(expr.payload, expr.type);
      case Op::Scalar:
        return number(launch_.scalars[expr.payload], expr.type);
      case Op::Size:
        return number(kernel_.sizes[expr.payload].in(launch_.values), expr.type);
      case Op::Index:
        return places(expr.payload, piece) + kernel_.accesses[expr.payload].offset.in(launch_.values);
      case Op::Load:
      case Op::Gather:
        return load(expr, piece, operand(0));
      case Op::Bound:
        return operand(0).masked_fill(operand(0).lt(operand(1)) | operand(0).ge(operand(2)), 0);
      case Op::Cast:
        return operand(0);
      case Op::Narrow:
        return operand(0).to(dtype);
      case Op::Bits:
        return operand(0).to(dtype).view(c10::kShort);
      default:
        return apply(expr.op, operand(0), operand(1), operand(2));
    }
  }

  at::Tensor number(int64_t bits, DType type) const {
    const c10::DimVector ones(kernel_.axes.size(), 1);
    return c10::isFloatingType(type) ? at::full(ones, std::bit_cast<double>(bits), c10::kDouble)
                                     : at::full(ones, bits, c10::kLong);
  }

  /// How far each point's element is from the access's first.
  at::Tensor places(int64_t access, const Piece& piece) const {
    at::Tensor sum = number(0, c10::kLong);
    for (size_t axis = 0; axis < piece.sizes.size(); ++axis) {
      const int64_t stride = kernel_.accesses[access].strides[axis].in(launch_.values), start = piece.starts[axis];
      c10::DimVector shape(piece.sizes.size(), 1);
      shape[axis] = piece.sizes[axis];
      if (stride != 0) sum = sum + at::arange(start, start + piece.sizes[axis], c10::kLong).view(shape) * stride;
    }
    return sum;
  }

  /// Floats of two bytes that travel in an Int are their bits.
  at::Tensor memory_at(int64_t access, DType type, int64_t first, c10::IntArrayRef sizes,
                       c10::IntArrayRef strides) const {
    const DType dtype = kernel_.accesses[access].dtype;
    return at::from_blob(static_cast<char*>(pointers_[access]) + first * static_cast<int64_t>(c10::elementSize(dtype)),
                         sizes, strides, type == te::compute_type(dtype) ? dtype : c10::kShort);
  }

  /// Assumes: no stride is negative.
  at::Tensor elements(int64_t access, DType type, Piece piece) const {
    int64_t first = 0;
    c10::DimVector strides;
    for (size_t axis = 0; axis < piece.sizes.size(); ++axis) {
      strides.push_back(kernel_.accesses[access].strides[axis].in(launch_.values));
      first += piece.starts[axis] * strides.back();
      if (strides.back() == 0) piece.sizes[axis] = 1;
    }
    return memory_at(access, type, first, piece.sizes, strides);
  }

  at::Tensor load(const te::Expr& expr, const Piece& piece, const at::Tensor& shift) const {
    const auto is_negative = [&](const Sym& stride) { return stride.in(launch_.values) < 0; };
    if (!shift.defined() && std::ranges::none_of(kernel_.accesses[expr.payload].strides, is_negative)) {
      const at::Tensor loaded = elements(expr.payload, expr.type, piece);
      return kernel_.is_stored(static_cast<int>(expr.payload)) ? loaded.clone() : loaded;
    }
    const at::Tensor wanted = shift.defined() ? places(expr.payload, piece) + shift : places(expr.payload, piece);
    const auto first = wanted.min().item<int64_t>(), last = wanted.max().item<int64_t>();
    return memory_at(expr.payload, expr.type, first, last - first + 1, 1).take(wanted - first);
  }

  void store(const Piece& piece, const std::vector<at::Tensor>& values, bool inside_sweep) const {
    for (const te::Store& store : kernel_.stores) {
      if (kernel_.moves_along_reduced(kernel_.accesses[store.access]) == inside_sweep)
        elements(store.access, kernel_.exprs[store.value].type, piece).copy_(values[store.value]);
    }
  }

  const te::Kernel& kernel_;
  const Launch& launch_;
  te::Passes passes_;
  std::vector<void*> pointers_;
  c10::DimVector reduced_;
  /// Of the reductions, for the rows at hand.
  std::vector<at::Tensor> totals_;
};

class BuiltinKernel final : public Executable {
 public:
  explicit BuiltinKernel(te::Kernel kernel) : kernel_(std::move(kernel)) {}
  void run(const Launch& launch) const override { PiecewiseRun(kernel_, launch).run(); }
  std::string source() const override { return c10::str(kernel_); }

 private:
  te::Kernel kernel_;
};

class BuiltinCodegen final : public Codegen {
 public:
  te::Kernel prepare(te::Kernel kernel) override {
    return te::move_as_bits(te::expand_intrinsics(kernel, {Op::Sigmoid, Op::Rsqrt}), {c10::kHalf, c10::kBFloat16});
  }
  std::unique_ptr<Executable> generate(const te::Kernel& kernel) override {
    return std::make_unique<BuiltinKernel>(kernel);
  }
};

}  // namespace

Codegen& builtin_codegen() {
  static auto& instance = *new BuiltinCodegen;  // leaked: the planner's thread may use it during exit
  return instance;
}

}  // namespace braid
