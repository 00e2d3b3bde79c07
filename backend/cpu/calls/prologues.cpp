#include "backend/cpu/calls/prologues.h"

#include "backend/cpu/calls/library_choice.h"
#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/calls/product_calls.h"
#include "backend/execute/computed_factors.h"
#include "backend/execute/typed_call.h"

namespace braid {
namespace {

/// A part of a line is computed in whole steps of its outermost axis. Longer ones would mostly be wasted.
constexpr int64_t kLongestUnit = 1 << 14;

/// Only Braid's own kernels can run it, so no run is left to ATen.
class ProductWithPrologue final : public ImplementedCall {
 public:
  explicit ProductWithPrologue(const std::shared_ptr<const Builtin>& product) : ImplementedCall(product, product) {}

  std::string name() const override { return name_; }
  void run(Frame& frame) const override { prepare(frame.call(), frame.execution().values())->run(frame); }
  std::optional<int64_t> work_to_repeat(const CallStep& /*call*/) const override { return std::nullopt; }
  std::optional<int64_t> column_dim(const CallStep& call) const override { return call.results[0].dim() - 1; }

  std::unique_ptr<PreparedCall> prepare(const CallStep& call, c10::IntArrayRef values) const override {
    std::unique_ptr<PreparedCall> prepared = prepare_own_product(calls::Product::of(builtin->named(call)).value(),
                                                                 values, &call.operands[call.prologue->operand].view);
    prepared->computed_by = name_;
    return prepared;
  }

 private:
  const std::string name_ = name_of_own_kernels();
};

/// Makes the formula's sources operands of the call, so that later passes see them as they do any others.
void hand_sources_to(CallStep& call, Prologue& prologue) {
  te::Kernel& kernel = prologue.formula.kernel;
  for (int index = 0; index < std::ssize(kernel.accesses); ++index) {
    te::Access& access = kernel.accesses[index];
    if (access.buffer < 0) continue;
    View source{access.buffer, access.dtype, {}, access.strides, std::exchange(access.offset, 0)};
    for (const te::Axis& axis : kernel.axes) source.sizes.push_back(axis.size);
    access.buffer = static_cast<int>(kernel.is_stored(index) ? prologue.operand : call.operands.size());
    if (kernel.is_loaded(index)) call.operands.push_back({std::move(source)});
  }
}

/// Without a prologue it would run on the same kernels, and so with the same bits.
bool always_runs_on_own_kernels(const Step& step, const ComputedFactor& factor) {
  return dynamic_cast<const TypedCall<calls::Product>*>(std::get<CallStep>(step).routine.get()) != nullptr &&
         is_own_product(described_as<calls::Product>(step).value()) &&
         is_product_never_for_aten(factor.lines.dtype, factor.rows, factor.depth(), factor.columns());
}

}  // namespace

void attach_prologues(Procedure& procedure, const CostModel& costs) {
  for (auto& [index, factor] : find_computed_factors(procedure, costs)) {
    Step& step = procedure.steps[index];
    if (!always_runs_on_own_kernels(step, factor)) continue;
    std::optional<MatrixFormula> formula = in_lines(std::move(factor.formula), factor.lines.sizes[1]);
    if (!formula || formula->place_value(formula->line_axes) > kLongestUnit) continue;
    const bool has_few_rows = decide_at_most(factor.rows, kMostFewRows) && same(factor.rows, factor.rows.hint());
    Prologue prologue{std::move(*formula), factor.operand, factor.has_a_line_for_each_term,
                      has_few_rows ? factor.rows.hint() : 0};
    auto& call = std::get<CallStep>(step);
    call.routine = std::make_shared<ProductWithPrologue>(builtin_of(step));
    hand_sources_to(call, prologue);
    call.prologue = std::make_shared<const Prologue>(std::move(prologue));
  }
}

}  // namespace braid
