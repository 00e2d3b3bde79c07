// Running totals and extremes. Each has its tensor as argument 0, and its dimension as argument 1.

#include <c10/core/WrapDimMinimal.h>

#include "lowering/tensorexpr/operators/operators.h"

namespace braid::te {
namespace {

/// Starts the formula, and returns the axis to scan. Nothing if the builtin should do it.
std::optional<int64_t> start_scan(OpBuilder& op) {
  const View& input = op.view(0);
  if (input.dim() == 0 || op.result_dtype() == DType::Bool) return std::nullopt;
  const int64_t axis = c10::maybe_wrap_dim(op.constant(1).toInt(), input.dim());
  if (input.sizes[axis].is(1)) return std::nullopt;
  op.set_domain(input.sizes);
  const CostModel::Scans& costs = op.costs().scans;
  const bool suits_library = costs.library_splits_lines &&
                             !decide_at_most(input.sizes[axis], costs.longest_short_line) &&
                             !decide_at_most(costs.enough_rows, op.count(op.axes_except({axis})));
  return suits_library ? std::nullopt : std::optional(axis);
}

template <Op kScan>
bool running_total(OpBuilder& op) {
  const std::optional<int64_t> axis = start_scan(op);
  if (!axis) return false;
  const DType dtype = op.result_dtype();
  const bool is_wide = dtype == DType::Float && op.numerics().scans_floats_in_double;
  op.output(0, op.scan(kScan, cast(op.input(0, dtype), dtype), *axis, is_wide ? Folding::Wide : Folding::InOrder));
  return true;
}

/// The position is that of the latest element which equalled the extreme so far, or was NaN.
template <Op kScan>
bool running_extreme(OpBuilder& op) {
  const std::optional<int64_t> axis = start_scan(op);
  if (!axis) return false;
  const Term x = op.load(op.view(0)), extreme = op.scan(kScan, x, *axis);
  const DType counter = at_most(op.count({*axis}), INT32_MAX) ? DType::Int : DType::Long;
  op.output(0, extreme);
  op.output(1, op.scan(Op::ScanMax, select(eq(x, extreme) | ne(x, x), op.index({*axis}, counter), 0), *axis));
  return true;
}

/// As `peak + log1p(rest)`. The peak is the largest element so far, and the rest is the sum of the others' exponentials
/// over its own. So no element waits for the exponential or the logarithm of the one before it.
bool running_log_sum(OpBuilder& op) {
  const DType dtype = op.result_dtype();
  const std::optional<int64_t> axis = compute_type(dtype) == dtype ? start_scan(op) : std::nullopt;
  if (!axis) return false;
  const Term x = op.input(0, op.numerics().scans_floats_in_double ? DType::Double : dtype);
  const Term peak = op.scan(Op::ScanMax, x, *axis);
  const Term earlier_peak = select(eq(op.index({*axis}, DType::Long), 0), -std::numeric_limits<double>::infinity(),
                                   op.scan(Op::ScanPrevious, peak, *axis));
  // Equal infinities have no difference.
  const Term share = exp(select(eq(x, earlier_peak), 0, -abs(x - earlier_peak)));
  const Term rest = op.scan(Op::ScanLinear, {select(x > earlier_peak, share, 1), share}, *axis);
  op.output(0, peak + apply(Op::Log1p, rest));
  return true;
}

}  // namespace

void add_scan_operators(OperatorTable& table) {
  table.insert({
      {"cumsum", running_total<Op::ScanSum>},
      {"cumprod", running_total<Op::ScanProd>},
      {"cummax", running_extreme<Op::ScanMax>},
      {"cummin", running_extreme<Op::ScanMin>},
      {"logcumsumexp", running_log_sum},
  });
}

}  // namespace braid::te
