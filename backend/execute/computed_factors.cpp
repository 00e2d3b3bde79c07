#include "backend/execute/computed_factors.h"

#include "backend/execute/typed_call.h"
#include "lowering/passes/passes.h"

namespace braid {
namespace {

/// All but its formula.
std::optional<ComputedFactor> large_temporary_factor(const Step& step, const Procedure& procedure,
                                                     const CostModel& costs) {
  const std::optional<calls::Product> product = described_as<calls::Product>(step);
  if (!product || product->left.dim() < 2 || product->right.dim() < 2 || !product->is_plain_sum ||
      product->adds_to_result() || product->result.empty())
    return std::nullopt;
  const auto is_temporary = [&](const View& view) {
    return !procedure.buffers[view.buffer].is_input && !procedure.buffers[view.buffer].is_live;
  };
  const bool is_right = product->columns().hint() >= product->rows().hint() || !is_temporary(product->left);
  View view = is_right ? product->right : product->left;
  // A linear layer expands its weight to a batch where its input is not contiguous.
  if (product->is_batched()) {
    if (!view.sizes[0].is(1) && !view.strides[0].is(0)) return std::nullopt;
    view.sizes.erase(view.sizes.begin());
    view.strides.erase(view.strides.begin());
  }
  const std::vector<Operand>& operands = std::get<CallStep>(step).operands;
  const auto is_it = [&](const Operand& operand) { return operand.view.buffer == view.buffer; };
  if (!is_temporary(view) || std::ranges::count_if(operands, is_it) != 1 ||
      view.sizes[0].hint() * view.sizes[1].hint() < costs.prologues.fewest_elements)
    return std::nullopt;
  ComputedFactor factor{.is_right = is_right,
                        .operand = static_cast<size_t>(std::ranges::find_if(operands, is_it) - operands.begin()),
                        .lines = view,
                        .has_a_line_for_each_term = is_right != view.strides[0].is(1),
                        .rows = is_right ? product->rows() : product->columns()};
  if (view.strides[0].is(1)) {
    std::ranges::reverse(factor.lines.sizes);
    std::ranges::reverse(factor.lines.strides);
  }
  return factor.lines.strides[1].is(1) ? std::optional(std::move(factor)) : std::nullopt;
}

bool reads_older_integers(const Step& step, const Procedure& procedure) {
  const auto* kernel = std::get_if<te::Kernel>(&step);
  return kernel != nullptr && std::ranges::any_of(kernel->accesses, [&](const te::Access& access) {
           return access.buffer >= 0 && procedure.buffers[access.buffer].is_input &&
                  te::compute_type(access.dtype) == te::DType::Int;
         });
}

}  // namespace

std::map<size_t, ComputedFactor> find_computed_factors(Procedure& procedure, const CostModel& costs) {
  // Most products are of activations, and this spares the search for their formulas.
  const bool may_have_packed_weights =
      std::ranges::any_of(procedure.steps, [&](const Step& step) { return reads_older_integers(step, procedure); });
  const auto has_few_rows = [&](const ComputedFactor& factor) {
    return factor.rows.hint() <= costs.prologues.few_rows;
  };
  const auto candidate_at = [&](const Step& step) {
    std::optional<ComputedFactor> factor = large_temporary_factor(step, procedure, costs);
    return factor && (may_have_packed_weights || has_few_rows(*factor)) ? std::move(factor) : std::nullopt;
  };
  std::map<size_t, ComputedFactor> found;
  if (std::ranges::none_of(procedure.steps, [&](const Step& step) { return candidate_at(step).has_value(); }))
    return found;
  rename_overwrites(procedure, costs);
  const BufferUsers users(procedure);
  const auto is_product = [&](size_t step) { return described_as<calls::Product>(procedure.steps[step]).has_value(); };
  for (size_t index = 0; index < procedure.steps.size(); ++index) {
    std::optional<ComputedFactor> factor = candidate_at(procedure.steps[index]);
    if (!factor) continue;
    const std::vector<size_t>& readers = users.readers[factor->lines.buffer];
    if (readers.size() > costs.prologues.most_products || !std::ranges::all_of(readers, is_product)) continue;
    std::optional<te::Kernel> formula = formula_of(factor->lines, index, procedure, users, costs);
    if (!formula) continue;
    const FormulaSources sources(*formula, procedure, costs);
    factor->formula = std::move(*formula);
    factor->is_packed = sources.are_packed;
    if (sources.are_packed || (sources.are_weights && has_few_rows(*factor))) found.emplace(index, std::move(*factor));
  }
  return found;
}

}  // namespace braid
