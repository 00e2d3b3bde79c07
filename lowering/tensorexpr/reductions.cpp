#include <c10/core/WrapDimMinimal.h>

#include <algorithm>

#include "lowering/tensorexpr/operators.h"

namespace braid::te {
namespace {

/// The shape of a reduction of argument 0, read from the schema's `dim` and `keepdim`.
class Reduction {
 public:
  explicit Reduction(OpBuilder& op) : op_(op) {
    const View& self = op.view(0);
    op.set_domain(self.sizes);
    const std::optional<int> dim = op.operation().schema->argumentIndexWithName("dim");
    if (dim && op.has(*dim) && self.dim() > 0) {
      const c10::IValue& value = op.constant(*dim);
      for (const int64_t d : value.isInt() ? std::vector{value.toInt()} : value.toIntVector()) {
        axes.push_back(c10::maybe_wrap_dim(d, self.dim()));
      }
    }
    if (axes.empty()) axes = op.all_axes();
  }

  /// The operand as eager converts it: to the result's dtype, summed in that dtype's compute type.
  Term operand(size_t result = 0) const {
    const DType dtype = op_.operation().results[op_.wants(result) ? result : 1].dtype;
    return cast(op_.input(0, dtype), dtype);
  }
  Term count(Term like) const { return op_.size(op_.count(axes), like.type()); }
  Term fold(Op reduction, Term x) const {
    if (x.type() != DType::Bool) return op_.reduce(reduction, x, axes);
    const bool any = reduction == Op::ReduceSum || reduction == Op::ReduceMax;
    return ne(op_.reduce(any ? Op::ReduceMax : Op::ReduceMin, widen(x, DType::Int), axes), 0);
  }
  bool output(Term value, size_t result = 0) const {
    const bool keeps_dims = op_.operation().results[result].dim() == op_.view(0).dim();
    op_.output(result, value, keeps_dims ? op_.all_axes() : op_.axes_except(axes));
    return true;
  }

  AxisList axes;

 private:
  OpBuilder& op_;
};

template <Op kReduction>
bool fold(OpBuilder& op) {
  const Reduction r(op);
  return r.output(r.fold(kReduction, r.operand()));
}

template <Op kReduction>
bool fold_truth(OpBuilder& op) {
  const Reduction r(op);
  return r.output(r.fold(kReduction, op.input(0, DType::Bool)));
}

/// The index is that of the first extreme, or of the first NaN.
template <Op kReduction>
bool extreme_with_index(OpBuilder& op) {
  const Reduction r(op);
  const Term x = op.load(op.view(0));
  const Term extreme = r.fold(kReduction, x);
  const DType counter = at_most(op.count(r.axes), INT32_MAX) ? DType::Int : DType::Long;
  const Term candidate =
      select(eq(x, extreme) | ne(x, x), op.index(r.axes, counter), op.size(op.count(r.axes), counter));
  const size_t index_result = op.operation().results.size() - 1;
  if (index_result > 0) r.output(extreme);
  return r.output(r.fold(Op::ReduceMin, candidate), index_result);
}

/// A product with one row or column is a sum over a matrix that is read once. The CPU's BLAS is slow at those.
template <size_t kFirstMatrix>
bool matrix_vector_product(OpBuilder& op) {
  const View& left = op.view(kFirstMatrix);
  const View& right = op.view(kFirstMatrix + 1);
  if (op.on_cuda() || op.result_dtype() != DType::Float || !(left.sizes[0].is(1) || right.sizes[1].is(1))) return false;
  if (kFirstMatrix > 0 && op.is_number(0)) return false;
  op.set_domain({left.sizes[1], left.sizes[0], right.sizes[1]});
  Term sum = op.reduce(Op::ReduceSum, op.load(left, {1, 0}) * op.load(right, {0, 2}), {0});
  if (kFirstMatrix > 0) {
    const Term beta = op.input(3, DType::Float);
    sum = sum * op.input(4, DType::Float) + select(eq(beta, 0), 0, op.input(0, DType::Float) * beta);
  }
  op.output(0, sum);
  return true;
}

bool logsumexp(OpBuilder& op) {
  if (compute_type(op.result_dtype()) != op.result_dtype()) return false;
  const Reduction r(op);
  const Term x = r.operand();
  const Term largest = r.fold(Op::ReduceMax, x);
  const Term shift = select(eq(abs(largest), std::numeric_limits<double>::infinity()), 0, largest);
  return r.output(log(r.fold(Op::ReduceSum, exp(x - shift))) + shift);
}

bool mean(OpBuilder& op) {
  const Reduction r(op);
  const Term x = r.operand();
  const Term sum = r.fold(Op::ReduceSum, x);
  return r.output(op.on_cuda() ? sum * (1 / r.count(x)) : sum / r.count(x));
}

template <bool kTakeRoot, bool kWithMean>
bool variance(OpBuilder& op) {
  const Reduction r(op);
  const auto [average, squares] = moments(op, op.view(0), r.operand(), r.axes);
  const Term correction = op.has(2) ? op.input(2, squares.type()) : squares.constant(1);
  const Term value = squares / max(r.count(squares) - correction, 0);
  if (kWithMean) r.output(average, 1);
  return r.output(kTakeRoot ? sqrt(value) : value);
}

bool vector_norm(OpBuilder& op) {
  const auto* known = std::get_if<c10::IValue>(&op.operation().arguments[1]);
  if (known == nullptr) return false;
  const double order = known->toScalar().toDouble();
  const Reduction r(op);
  const Term x = r.operand();
  if (order == 1 || op.count(r.axes).is(1)) return order != 0 && r.output(r.fold(Op::ReduceSum, abs(x)));
  if (order == 2) return r.output(sqrt(r.fold(Op::ReduceSum, x * x)));
  return order == std::numeric_limits<double>::infinity() && r.output(r.fold(Op::ReduceMax, abs(x)));
}

}  // namespace

std::pair<Term, Term> moments(OpBuilder& op, const View& source, Term x, const AxisList& axes) {
  // Short rows are swept twice while they are in cache. Anything else is read once: sums in double of the distance
  // from the first element lose nothing that a float could hold.
  constexpr int64_t kCachedRow = 1 << 14;
  const bool in_rows = std::ranges::any_of(axes, [&](int64_t d) { return source.strides[d].is(1); });
  if (x.type() == DType::Double || (in_rows && op.count(axes).hint() <= kCachedRow)) {
    const Term average = op.reduce(Op::ReduceSum, x, axes) / op.size(op.count(axes), x.type());
    return {average, op.reduce(Op::ReduceSum, (x - average) * (x - average), axes)};
  }
  const Term origin = widen(op.first(x, axes), DType::Double);
  const Term distance = widen(x, DType::Double) - origin;
  const Term sum = op.reduce(Op::ReduceSum, distance, axes);
  const Term squares = op.reduce(Op::ReduceSum, distance * distance, axes);
  const Term shift = sum / op.size(op.count(axes), DType::Double);
  return {widen(origin + shift, x.type()), widen(max(squares - sum * shift, 0), x.type())};
}

void add_reduction_operators(OperatorTable& table) {
  table.insert({
      {"sum.dim_IntList", fold<Op::ReduceSum>},
      {"prod", fold<Op::ReduceProd>},
      {"prod.dim_int", fold<Op::ReduceProd>},
      {"max", fold<Op::ReduceMax>},
      {"amax", fold<Op::ReduceMax>},
      {"min", fold<Op::ReduceMin>},
      {"amin", fold<Op::ReduceMin>},
      {"max.dim", extreme_with_index<Op::ReduceMax>},
      {"argmax", extreme_with_index<Op::ReduceMax>},
      {"min.dim", extreme_with_index<Op::ReduceMin>},
      {"argmin", extreme_with_index<Op::ReduceMin>},
      {"mm", matrix_vector_product<0>},
      {"addmm", matrix_vector_product<1>},
      {"any", fold_truth<Op::ReduceMax>},
      {"any.dim", fold_truth<Op::ReduceMax>},
      {"all", fold_truth<Op::ReduceMin>},
      {"all.dim", fold_truth<Op::ReduceMin>},
      {"mean.dim", mean},
      {"logsumexp", logsumexp},
      {"var.correction", variance<false, false>},
      {"std.correction", variance<true, false>},
      {"var_mean.correction", variance<false, true>},
      {"std_mean.correction", variance<true, true>},
      {"linalg_vector_norm", vector_norm},
  });
}

}  // namespace braid::te
