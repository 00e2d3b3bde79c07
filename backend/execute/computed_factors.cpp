#include "backend/execute/computed_factors.h"

#include "backend/calls/attention.h"
#include "backend/execute/typed_call.h"
#include "lowering/passes/passes.h"

namespace braid {
namespace {

bool is_temporary(const View& view, const Procedure& procedure) {
  return !procedure.buffers[view.buffer].is_input && !procedure.buffers[view.buffer].is_live;
}

/// Takes one of the call's own views.
size_t operand_number(const Step& step, const View& view) {
  const std::vector<Operand>& operands = std::get<CallStep>(step).operands;
  return std::ranges::find(operands, &view, [](const Operand& operand) { return &operand.view; }) - operands.begin();
}

// The next three functions fill in everything of a ComputedFactor but its formula.

ComputedFactor factor_of(const Step& step, const calls::Product& product, bool is_right) {
  View view = is_right ? product.right : product.left;
  // A linear layer expands its weight to a batch where its input is not contiguous.
  if (product.is_batched() && (view.sizes[0].is(1) || view.strides[0].is(0))) {
    view.sizes.erase(view.sizes.begin());
    view.strides.erase(view.strides.begin());
  }
  const bool is_transposed = view.strides.end()[-2].is(1);
  if (is_transposed) {
    std::swap(view.sizes.end()[-2], view.sizes.back());
    std::swap(view.strides.end()[-2], view.strides.back());
  }
  return {.is_right = is_right,
          .operands = {operand_number(step, is_right ? product.right : product.left)},
          .lines = std::move(view),
          .has_a_line_for_each_term = is_right != is_transposed,
          .rows = is_right ? product.rows() : product.columns()};
}

/// The larger factor comes first. In a batch, the smaller one is a candidate too: it may be a KV cache that many
/// queries read.
std::vector<ComputedFactor> factors_of(const Step& step, const calls::Product& product, const Procedure& procedure) {
  if (product.left.dim() < 2 || product.right.dim() < 2 || !product.is_plain_sum || product.adds_to_result() ||
      product.result.empty())
    return {};
  const bool is_right = product.columns().hint() >= product.rows().hint() || !is_temporary(product.left, procedure);
  std::vector factors{factor_of(step, product, is_right)};
  if (ComputedFactor smaller = factor_of(step, product, !is_right); smaller.is_batched())
    factors.push_back(std::move(smaller));
  return factors;
}

std::vector<ComputedFactor> factors_of(const Step& step, const calls::Attention& attention) {
  enum Dim : uint8_t { kBatch, kHeads, kPositions, kWidth, kDims };
  if (attention.query.dim() != kDims || attention.key.empty() || attention.query.empty()) return {};
  const Sym rows = attention.query.sizes[kHeads] / attention.key.sizes[kHeads] * attention.query.sizes[kPositions];
  const auto factor = [&](const View& view) {
    return ComputedFactor{true, {operand_number(step, view)}, view, &view == &attention.value, rows};
  };
  return {factor(attention.key), factor(attention.value)};
}

/// A batch whose number of lines changes may be a cache, and its plan must suit it when it has grown.
bool is_worth_computing(const ComputedFactor& factor, const CostModel& costs) {
  return (factor.is_batched() && !factor.lines.sizes.end()[-2].is_constant()) ||
         product(factor.lines.sizes).hint() >= costs.prologues.fewest_elements;
}

bool reads_lasting_integers(const Step& step, const Procedure& procedure) {
  const auto* kernel = std::get_if<te::Kernel>(&step);
  return kernel != nullptr && std::ranges::any_of(kernel->accesses, [&](const te::Access& access) {
           return access.buffer >= 0 && te::compute_type(access.dtype) == te::DType::Int &&
                  (procedure.buffers[access.buffer].is_input || procedure.buffers[access.buffer].is_live);
         });
}

class FactorFinder {
 public:
  FactorFinder(const Procedure& procedure, int64_t few_rows, const CostModel& costs)
      : procedure_(procedure),
        costs_(costs),
        few_rows_(few_rows),
        may_have_packed_factors_(std::ranges::any_of(
            procedure.steps, [&](const Step& step) { return reads_lasting_integers(step, procedure); })) {}

  std::vector<ComputedFactor> candidates_at(const Step& step) const {
    std::vector<ComputedFactor> factors;
    if (const auto product = described_as<calls::Product>(step)) factors = factors_of(step, *product, procedure_);
    if (const auto attention = described_as<calls::Attention>(step)) factors = factors_of(step, *attention);
    std::erase_if(factors, [&](const ComputedFactor& factor) {
      return !(may_have_packed_factors_ || has_few_rows(factor)) || !is_temporary(factor.lines, procedure_) ||
             !factor.lines.strides.back().is(1) || !is_worth_computing(factor, costs_) ||
             is_also_read_otherwise(step, factor);
    });
    return factors;
  }

  std::optional<ComputedFactor> factor_at(size_t index, const BufferUsers& users) const {
    std::optional<ComputedFactor> found;
    for (ComputedFactor& factor : candidates_at(procedure_.steps[index])) {
      if (!find_formula(factor, index, users)) continue;
      if (!found) {
        found = std::move(factor);
        if (!described_as<calls::Attention>(procedure_.steps[index])) break;
      } else if (std::optional<te::Kernel> both = joint_formula(*found, factor, index, users)) {
        found->formula = std::move(*both);
        found->operands.push_back(factor.operands[0]);
      }
    }
    return found;
  }

 private:
  bool has_few_rows(const ComputedFactor& factor) const {
    return !factor.is_batched() && factor.rows.hint() <= few_rows_;
  }

  /// Keys and values may be parts of one tensor.
  static bool is_also_read_otherwise(const Step& step, const ComputedFactor& factor) {
    const std::optional<calls::Attention> attention = described_as<calls::Attention>(step);
    const bool is_shared = attention && attention->key.buffer == attention->value.buffer;
    const auto is_it = [&](const Operand& operand) { return operand.view.buffer == factor.lines.buffer; };
    return std::ranges::count_if(std::get<CallStep>(step).operands, is_it) != (is_shared ? 2 : 1);
  }

  bool find_formula(ComputedFactor& factor, size_t index, const BufferUsers& users) const {
    const auto may_compute_it = [&](size_t reader) {
      const Step& step = procedure_.steps[reader];
      return described_as<calls::Product>(step) || described_as<calls::Attention>(step);
    };
    const std::vector<size_t>& readers = users.readers[factor.lines.buffer];
    if (readers.size() > costs_.prologues.most_products || !std::ranges::all_of(readers, may_compute_it)) return false;
    std::optional<te::Kernel> formula = formula_of(factor.lines, index, procedure_, users, costs_);
    if (!formula) return false;
    const FormulaSources sources(*formula, procedure_, costs_);
    factor.formula = std::move(*formula);
    factor.is_packed = sources.are_packed;
    factor.is_of_weights = sources.are_weights;
    return sources.are_packed || (sources.are_weights && has_few_rows(factor));
  }

  std::optional<te::Kernel> joint_formula(const ComputedFactor& keys, const ComputedFactor& values, size_t index,
                                          const BufferUsers& users) const {
    if (!std::ranges::equal(keys.lines.sizes, values.lines.sizes, [](Sym a, Sym b) { return same(a, b); }))
      return std::nullopt;
    return formula_of({keys.lines, values.lines}, index, procedure_, users, costs_);
  }

  const Procedure& procedure_;
  const CostModel& costs_;
  const int64_t few_rows_;
  /// Most products are of activations, and this spares the search for their formulas.
  const bool may_have_packed_factors_;
};

}  // namespace

std::map<size_t, ComputedFactor> find_computed_factors(Procedure& procedure, int64_t few_rows, const CostModel& costs) {
  const FactorFinder finder(procedure, few_rows, costs);
  std::map<size_t, ComputedFactor> found;
  if (std::ranges::all_of(procedure.steps, [&](const Step& step) { return finder.candidates_at(step).empty(); }))
    return found;
  rename_overwrites(procedure, costs);
  const BufferUsers users(procedure);
  for (size_t index = 0; index < procedure.steps.size(); ++index) {
    if (std::optional<ComputedFactor> factor = finder.factor_at(index, users)) found.emplace(index, std::move(*factor));
  }
  return found;
}

}  // namespace braid
