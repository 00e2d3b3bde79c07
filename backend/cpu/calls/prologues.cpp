#include "backend/cpu/calls/prologues.h"

#include "backend/cpu/calls/library_choice.h"
#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/calls/product_calls.h"
#include "backend/execute/typed_call.h"
#include "lowering/passes/formulas.h"
#include "lowering/passes/passes.h"

namespace braid {
namespace {

/// Only Braid's own kernels can run it, so no run is left to ATen.
class ProductWithPrologue final : public ImplementedCall {
 public:
  explicit ProductWithPrologue(const std::shared_ptr<const Builtin>& product) : ImplementedCall(product, product) {}

  std::string name() const override { return name_; }
  void run(Frame& frame) const override { prepare(frame.call(), frame.execution().values())->run(frame); }
  std::optional<int64_t> work_to_repeat(const CallStep& /*call*/) const override { return std::nullopt; }
  std::optional<int64_t> column_dim(const CallStep& /*call*/) const override { return 1; }

  std::unique_ptr<PreparedCall> prepare(const CallStep& call, c10::IntArrayRef values) const override {
    std::unique_ptr<PreparedCall> prepared = prepare_own_product(calls::Product::of(builtin->named(call)).value(),
                                                                 values, &call.operands[call.prologue->operand].view);
    prepared->computed_by = name_;
    return prepared;
  }

 private:
  const std::string name_ = name_of_own_kernels();
};

/// The larger factor of a product, with its lines along the last dimension.
struct LargerFactor {
  size_t operand;
  View lines;
  bool has_a_line_for_each_term;
  /// Of the other factor, that meet each element.
  Sym rows;
};

std::optional<LargerFactor> larger_factor(const Step& step, const Procedure& procedure, const CostModel& costs) {
  const std::optional<calls::Product> product = described_as<calls::Product>(step);
  const auto* call = std::get_if<CallStep>(&step);
  if (!product || dynamic_cast<const TypedCall<calls::Product>*>(call->routine.get()) == nullptr ||
      product->is_batched() || product->adds_to_result() || !is_own_product(*product))
    return std::nullopt;
  const bool is_right =
      product->columns().hint() >= product->rows().hint() || procedure.buffers[product->left.buffer].is_input;
  const View& view = is_right ? product->right : product->left;
  const Buffer& buffer = procedure.buffers[view.buffer];
  const auto is_it = [&](const Operand& operand) { return operand.view.buffer == view.buffer; };
  if (buffer.is_input || buffer.is_live || std::ranges::count_if(call->operands, is_it) != 1 ||
      view.sizes[0].hint() * view.sizes[1].hint() < costs.prologues.fewest_elements)
    return std::nullopt;
  LargerFactor factor{static_cast<size_t>(std::ranges::find_if(call->operands, is_it) - call->operands.begin()), view,
                      is_right, is_right ? product->rows() : product->columns()};
  if (view.strides[0].is(1)) {
    std::swap(factor.lines.sizes[0], factor.lines.sizes[1]);
    std::swap(factor.lines.strides[0], factor.lines.strides[1]);
    factor.has_a_line_for_each_term = !is_right;
  }
  return factor.lines.strides[1].is(1) ? std::optional(std::move(factor)) : std::nullopt;
}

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

std::optional<Prologue> prologue_for(const LargerFactor& factor, size_t index, const Procedure& procedure,
                                     const BufferUsers& users, const CostModel& costs) {
  const std::vector<size_t>& readers = users.readers[factor.lines.buffer];
  const auto is_product = [&](size_t step) { return described_as<calls::Product>(procedure.steps[step]).has_value(); };
  if (readers.size() > costs.prologues.most_products || !std::ranges::all_of(readers, is_product)) return std::nullopt;
  std::optional<te::Kernel> kernel = formula_of(factor.lines, index, procedure, users, costs);
  if (!kernel) return std::nullopt;
  const FormulaSources sources(*kernel, procedure, costs);
  if (!sources.are_weights || (!sources.are_packed && factor.rows.hint() > kMostFewRows)) return std::nullopt;

  const bool has_few_rows = decide_at_most(factor.rows, kMostFewRows) && same(factor.rows, factor.rows.hint());
  const Sym lines = factor.lines.sizes[0], length = factor.lines.sizes[1];
  const Sym depth = factor.has_a_line_for_each_term ? lines : length;
  const Sym columns = factor.has_a_line_for_each_term ? length : lines;
  if (!is_product_never_for_aten(factor.lines.dtype, factor.rows, depth, columns)) return std::nullopt;
  std::optional<MatrixFormula> formula = in_lines(std::move(*kernel), length);
  if (!formula) return std::nullopt;
  return Prologue{std::move(*formula), factor.operand, factor.has_a_line_for_each_term,
                  has_few_rows ? factor.rows.hint() : 0};
}

bool reads_older_integers(const Step& step, const Procedure& procedure) {
  const auto* kernel = std::get_if<te::Kernel>(&step);
  return kernel != nullptr && std::ranges::any_of(kernel->accesses, [&](const te::Access& access) {
           return access.buffer >= 0 && procedure.buffers[access.buffer].is_input &&
                  te::compute_type(access.dtype) == te::DType::Int;
         });
}

}  // namespace

void attach_prologues(Procedure& procedure, const CostModel& costs) {
  // Most products are of activations, and this spares the search for their formulas.
  const bool may_have_packed_weights =
      std::ranges::any_of(procedure.steps, [&](const Step& step) { return reads_older_integers(step, procedure); });
  const auto candidate_at = [&](const Step& step) {
    std::optional<LargerFactor> factor = larger_factor(step, procedure, costs);
    return factor && (may_have_packed_weights || factor->rows.hint() <= kMostFewRows) ? std::move(factor)
                                                                                      : std::nullopt;
  };
  if (std::ranges::none_of(procedure.steps, [&](const Step& step) { return candidate_at(step).has_value(); })) return;
  rename_overwrites(procedure, costs);
  const BufferUsers users(procedure);
  for (size_t index = 0; index < procedure.steps.size(); ++index) {
    const std::optional<LargerFactor> factor = candidate_at(procedure.steps[index]);
    std::optional<Prologue> prologue = factor ? prologue_for(*factor, index, procedure, users, costs) : std::nullopt;
    if (!prologue) continue;
    auto& call = std::get<CallStep>(procedure.steps[index]);
    call.routine = std::make_shared<ProductWithPrologue>(builtin_of(procedure.steps[index]));
    hand_sources_to(call, *prologue);
    call.prologue = std::make_shared<const Prologue>(std::move(*prologue));
  }
}

}  // namespace braid
