#include "backend/cpu/calls/prologues.h"

#include "backend/cpu/calls/attention_calls.h"
#include "backend/cpu/calls/library_choice.h"
#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/calls/product_calls.h"
#include "backend/execute/computed_factors.h"
#include "backend/execute/typed_call.h"
#include "lowering/tensorexpr/rewrite.h"

namespace braid {
namespace {

/// A line is computed in whole steps of its outermost axis. With longer steps than this, most of the work for a part of
/// a line would be wasted.
constexpr int64_t kLongestUnit = 1 << 14;

/// Only Braid's own kernels can run it, so no run is left to ATen.
class CallWithPrologue final : public ImplementedCall {
 public:
  explicit CallWithPrologue(const std::shared_ptr<const Builtin>& op) : ImplementedCall(op, op) {}

  std::string name() const override { return name_; }
  void run(Frame& frame) const override {
    const bool has_run = prepare(frame.call(), frame.execution().values())->run(frame);
    TORCH_INTERNAL_ASSERT(has_run, "ATen's attention for the CPU refuses dropout, and so no trace has it");
  }
  std::optional<int64_t> work_to_repeat(const CallStep& /*call*/) const override { return std::nullopt; }
  std::optional<int64_t> column_dim(const CallStep& call) const override {
    return calls::Product::of(builtin->named(call)) ? std::optional(call.results[0].dim() - 1) : std::nullopt;
  }

  std::unique_ptr<PreparedCall> prepare(const CallStep& call, c10::IntArrayRef values) const override {
    const calls::NamedArguments arguments = builtin->named(call);
    const std::optional<calls::Product> product = calls::Product::of(arguments);
    std::unique_ptr<PreparedCall> prepared =
        product ? prepare_own_product(*product, values, {call, values})
                : prepare_own_attention(calls::Attention::of(arguments).value(), values, {call, values});
    prepared->computed_by = name_;
    return prepared;
  }

 private:
  const std::string name_ = name_of_own_kernels();
};

/// Makes the formula's sources operands of the call, so that later passes see them as they do any others. They keep the
/// axes of the batch, and the formula that is returned is that of one matrix.
MatrixFormula hand_sources_to(CallStep& call, BatchFormula formula, const std::vector<size_t>& computed_operands) {
  te::Kernel& kernel = formula.kernel;
  for (int index = 0; index < std::ssize(kernel.accesses); ++index) {
    if (kernel.accesses[index].buffer < 0 || kernel.is_stored(index)) continue;
    te::Access& access = kernel.accesses[index];
    View source{access.buffer, access.dtype, {}, access.strides, std::exchange(access.offset, 0)};
    for (const te::Axis& axis : kernel.axes) source.sizes.push_back(axis.size);
    access.buffer = static_cast<int>(call.operands.size());
    call.operands.push_back({std::move(source)});
  }
  for (size_t k = 0; k < computed_operands.size(); ++k)
    kernel.accesses[kernel.stores[k].access].buffer = static_cast<int>(computed_operands[k]);
  for (size_t k = 0; k < formula.batch_axes; ++k) te::erase_axis(kernel, 0);
  return {std::move(kernel), formula.line_axes - formula.batch_axes};
}

template <class Call>
std::optional<Call> implemented_call(const Step& step) {
  const bool is_implemented = dynamic_cast<const TypedCall<Call>*>(std::get<CallStep>(step).routine.get()) != nullptr;
  return is_implemented ? described_as<Call>(step) : std::nullopt;
}

/// Without a prologue it would run on the same kernels, and so with the same bits.
bool always_runs_on_own_kernels(const Step& step, const ComputedFactor& factor) {
  if (const auto attention = implemented_call<calls::Attention>(step))
    return is_own_attention(*attention) && is_attention_never_for_aten(factor.lines.dtype, queries_of(*attention));
  const std::optional<calls::Product> product = implemented_call<calls::Product>(step);
  return product && is_own_product(*product) &&
         is_product_never_for_aten(factor.lines.dtype, factor.rows, factor.depth(), factor.columns());
}

/// True if the formula reads only its codes and one more value, such as a scale. A costlier one is better written to
/// scratch memory once for all passes.
bool is_cheap_to_repeat(const te::Kernel& formula) {
  constexpr int64_t kMostLoadsAndDecodings = 2;
  const auto is_dear = [](const te::Expr& expr) { return expr.reads_memory() || expr.op == te::Op::FromBits; };
  return std::ranges::count_if(formula.exprs, is_dear) <= kMostLoadsAndDecodings;
}

/// The value for Prologue::few_rows: the rows of one pass, or 0.
int64_t rows_at_a_time(const Step& step, const ComputedFactor& factor, const te::Kernel& formula) {
  const std::optional<calls::Attention> attention = described_as<calls::Attention>(step);
  if (attention && !queries_of(*attention).is(1)) return 0;
  if (decide_at_most(factor.rows, kMostFewRows)) return same(factor.rows, factor.rows.hint()) ? factor.rows.hint() : 0;
  const bool is_in_each_pass =
      attention || (!factor.has_a_line_for_each_term && is_cheap_to_repeat(formula) &&
                    is_product_in_passes(factor.lines.dtype, factor.rows, factor.depth(), factor.columns()));
  return is_in_each_pass ? kMostFewRows : 0;
}

}  // namespace

void attach_prologues(Procedure& procedure, const CostModel& costs) {
  for (auto& [index, factor] : find_computed_factors(procedure, kMostFewRows, costs)) {
    Step& step = procedure.steps[index];
    if (!always_runs_on_own_kernels(step, factor)) continue;
    const bool has_fixed_sizes = factor.is_of_weights && !factor.is_batched();
    std::optional<BatchFormula> formula = in_lines(std::move(factor.formula), factor.lines.sizes,
                                                   has_fixed_sizes ? InnerSymbols::Guard : InnerSymbols::Decline);
    if (!formula || formula->place_value(formula->line_axes) > kLongestUnit) continue;
    const int64_t few_rows = rows_at_a_time(step, factor, formula->kernel);
    auto& call = std::get<CallStep>(step);
    call.routine = std::make_shared<CallWithPrologue>(builtin_of(step));
    c10::SmallVector<bool, 2> has_a_line_for_each_term{factor.has_a_line_for_each_term};
    // Attention's values follow its keys, and each token is one term of their sums.
    has_a_line_for_each_term.resize(factor.operands.size(), true);
    call.prologue = std::make_shared<const Prologue>(
        Prologue{hand_sources_to(call, std::move(*formula), factor.operands), has_a_line_for_each_term, few_rows});
  }
}

}  // namespace braid
