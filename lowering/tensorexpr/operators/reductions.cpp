#include <algorithm>

#include "lowering/tensorexpr/operators/moments.h"
#include "lowering/tensorexpr/operators/operators.h"
#include "lowering/tensorexpr/operators/reduced_axes.h"

namespace braid::te {
namespace {

/// The shape of a reduction of argument 0, read from the schema's `dim` and `keepdim`.
class Reduction {
 public:
  explicit Reduction(OpBuilder& op) : op_(op) {
    op.set_domain(op.view(0).sizes);
    axes = reduced_axes(op);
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

/// The index is that of the first extreme, or of the first NaN. Other elements offer the last index, so that the result
/// is in range whatever the comparison finds.
template <Op kReduction>
bool extreme_with_index(OpBuilder& op) {
  const Reduction r(op);
  const Term x = op.load(op.view(0));
  const Term extreme = r.fold(kReduction, x);
  const DType counter = at_most(op.count(r.axes), INT32_MAX) ? DType::Int : DType::Long;
  const Term candidate =
      select(eq(x, extreme) | ne(x, x), op.index(r.axes, counter), op.size(op.count(r.axes) - 1, counter));
  const size_t index_result = op.operation().results.size() - 1;
  if (index_result > 0) r.output(extreme);
  return r.output(r.fold(Op::ReduceMin, candidate), index_result);
}

/// With more candidates eager may sort them, which is faster, and treats repeats in its own way under `assume_unique`.
constexpr int64_t kMostCandidatesCompared = 9;

bool is_in(OpBuilder& op) {
  const View& elements = op.view(0);
  const View& candidates = op.view(1);
  if (elements.dtype != candidates.dtype || candidates.dim() > 1 || candidates.empty()) return false;
  const Sym count = candidates.dim() == 0 ? Sym(1) : candidates.sizes[0];
  if (!at_most(count, kMostCandidatesCompared)) return false;
  Syms domain = elements.sizes;
  domain.insert(domain.begin(), count);
  op.set_domain(domain);
  const Term is_equal = eq(op.load(elements), op.load(candidates, {0}));
  const Term is_found = ne(op.reduce(Op::ReduceMax, widen(is_equal, DType::Int), {0}), 0);
  op.output(0, op.constant(3).toBool() ? eq(is_found, 0) : is_found);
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
  return r.output(op.numerics().divides_through_reciprocal ? sum * (1 / r.count(x)) : sum / r.count(x));
}

template <bool kTakeRoot, bool kWithMean>
bool variance(OpBuilder& op) {
  const Reduction r(op);
  const Moments found = moments(op, op.view(0), r.operand(), r.axes, Spread::Any);
  const Term correction = op.has(2) ? op.input(2, found.mean.type()) : found.mean.constant(1);
  const Term degrees = max(r.count(found.mean) - correction, 0);
  if (kWithMean) r.output(found.mean, 1);
  return r.output(kTakeRoot ? found.deviation(degrees) : found.variance(degrees));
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
      {"any", fold_truth<Op::ReduceMax>},
      {"any.dim", fold_truth<Op::ReduceMax>},
      {"all", fold_truth<Op::ReduceMin>},
      {"all.dim", fold_truth<Op::ReduceMin>},
      {"isin.Tensor_Tensor", is_in},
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
