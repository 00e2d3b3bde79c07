#include <algorithm>

#include "lowering/tensorexpr/operators/operators.h"

namespace braid::te {
namespace {

constexpr int64_t kLossNone = 0;
constexpr int64_t kLossMean = 1;

bool mse_loss(OpBuilder& op) {
  const DType dtype = op.result_dtype();
  const auto equal = [](const Sym& a, const Sym& b) { return same(a, b); };
  if (op.is_number(0) || op.is_number(1) || compute_type(dtype) != dtype ||
      !std::ranges::equal(op.view(0).sizes, op.view(1).sizes, equal)) {
    return false;
  }
  op.set_domain(op.view(0).sizes);
  const Term error = op.input(0, dtype) - op.input(1, dtype);
  const int64_t reduction = op.constant(2).toInt();
  Term loss = error * error;
  if (reduction != kLossNone) loss = op.reduce(Op::ReduceSum, loss, op.all_axes());
  op.output(0, reduction == kLossMean ? loss / op.size(op.count(op.all_axes()), dtype) : loss);
  return true;
}

bool mse_loss_backward(OpBuilder& op) {
  const DType dtype = op.result_dtype();
  if (compute_type(dtype) != dtype || op.is_number(1)) return false;
  op.set_domain(op.operation().results[0].sizes);
  const Sym divisor = op.constant(3).toInt() == kLossMean ? product(op.view(1).sizes) : 1;
  const Term scale = widen(2 / op.size(divisor, DType::Double), dtype);
  op.output(0, scale * (op.input(1, dtype) - op.input(2, dtype)) * op.input(0, dtype));
  return true;
}

/// The class of each row of a domain of rows and classes.
struct RowClass {
  RowClass(OpBuilder& op, size_t argument, size_t ignore_index_argument) {
    const Sym classes = op.count({1});
    const Term target = widen(op.load(op.view(argument), {0}), DType::Long);
    const int64_t ignored = op.constant(ignore_index_argument).toInt();
    counts = ne(target, Term{target.kernel, target.kernel->integer(ignored, DType::Long)});
    place = op.checked(select(counts, target, 0), classes);
    const DType counter = at_most(classes, INT32_MAX) ? DType::Int : DType::Long;
    is_here = eq(op.index({1}, counter), widen(place, counter));
  }

  Term counts, place, is_here;
};

/// Each row's value is selected by a reduction over the classes, so that the log-softmax before it need not be stored.
/// `look_up_one_hots` later turns that into a gather.
bool nll_loss_forward(OpBuilder& op) {
  const View& self = op.view(0);
  if (self.dim() != 2) return false;
  const DType dtype = self.dtype;
  op.set_domain(self.sizes);
  const RowClass row(op, 1, 4);
  const Term lowest = op.number(-std::numeric_limits<double>::infinity(), dtype);
  const Term picked = op.reduce(Op::ReduceMax, select(row.is_here, op.input(0, dtype), lowest), {1});
  const Term weight = op.has(2) ? op.gather(op.view(2), {-1}, {{0, row.place}}) : op.number(1, dtype);
  const Term loss = select(row.counts, -picked * weight, 0);
  const int64_t reduction = op.constant(3).toInt();
  if (reduction == kLossNone) {
    op.output(0, loss, {0});
    op.output(1, op.number(0, dtype));
    return true;
  }
  // A float stops counting at 2^24.
  const Term counted = select(row.counts, op.has(2) ? weight : op.number(1, DType::Long), 0);
  const Term total_weight = widen(op.reduce(Op::ReduceSum, counted, {0}), dtype);
  const Term total = op.reduce(Op::ReduceSum, loss, {0});
  op.output(0, reduction == kLossMean ? total / total_weight : total);
  op.output(1, total_weight);
  return true;
}

bool nll_loss_backward(OpBuilder& op) {
  const View& self = op.view(1);
  if (self.dim() != 2) return false;
  const DType dtype = self.dtype;
  op.set_domain(self.sizes);
  const RowClass row(op, 2, 5);
  Term gradient = widen(op.load(op.view(0), {0}), dtype);
  if (op.constant(4).toInt() == kLossMean) gradient = cast(gradient / op.input(6, dtype), dtype);
  if (op.has(3)) gradient = gradient * op.input(3, dtype);
  op.output(0, select(row.is_here & row.counts, -gradient, 0));
  return true;
}

}  // namespace

void add_loss_operators(OperatorTable& table) {
  table.insert({{"mse_loss", mse_loss},
                {"mse_loss_backward", mse_loss_backward},
                {"nll_loss_forward", nll_loss_forward},
                {"nll_loss_backward", nll_loss_backward}});
}

}  // namespace braid::te
