#include "backend/cuda/products/packed_weights.h"

#include "backend/execute/computed_factors.h"
#include "backend/execute/typed_call.h"
#include "lowering/passes/substitute.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/term.h"

namespace braid {
namespace {

/// With more rows, it is faster to store the dequantized weight and multiply on tensor cores.
constexpr int64_t kMostSummedRows = 4;

te::Term loaded(te::Kernel& kernel, const te::Access& access) { return {&kernel, add_load(kernel, access)}; }

/// Over the result's rows and columns. A bias may lack dimensions.
te::Access across_result(const View& view) {
  te::Access access{view.buffer, view.dtype, view.offset, Syms(2)};
  for (int64_t d = 0; d < view.dim(); ++d)
    access.strides[2 - view.dim() + d] = view.sizes[d].is(1) ? 0 : view.strides[d];
  return access;
}

/// The few rows are a constant under a guard, so that a codegen can unroll them.
std::vector<te::Axis> axes_of_result(const ComputedFactor& factor) {
  const Sym rows = same(factor.rows, factor.rows.hint()) ? factor.rows.hint() : factor.rows;
  return {{factor.is_right ? rows : factor.columns()}, {factor.is_right ? factor.columns() : rows}};
}

/// Its axes are the result's rows and columns, and then the terms.
std::optional<te::Kernel> summing_stage(const calls::Product& product, const ComputedFactor& factor, te::Access sums,
                                        const CostModel& costs) {
  te::Kernel stage;
  stage.axes = axes_of_result(factor);
  stage.axes.push_back({product.depth(), /*reduced=*/true});
  te::Access left = across_result(product.left), right = across_result(product.right);
  left.strides = {left.strides[0], 0, left.strides[1]};
  right.strides = {0, right.strides[1], right.strides[0]};
  // The formula stores the factor densely, in a buffer that does not exist.
  te::Access& computed = factor.is_right ? right : left;
  computed.buffer = factor.formula.accesses[factor.formula.stores[0].access].buffer;
  computed.offset = 0;
  for (Sym& stride : computed.strides) stride = stride.is(0) || stride.is(1) ? stride : factor.lines.sizes[1];
  const te::Term term = loaded(stage, left) * loaded(stage, right);
  sums.strides.push_back(0);
  stage.stores.push_back({stage.add_access(sums), te::apply(te::Op::ReduceSum, term).id});
  return substitute(factor.formula, stage, stage.add_access(computed), costs);
}

te::Kernel rounding_stage(const calls::Product& product, const ComputedFactor& factor, const te::Access& sums) {
  te::Kernel stage;
  stage.axes = axes_of_result(factor);
  te::Term value = loaded(stage, sums);
  if (product.bias != nullptr) value = value + loaded(stage, across_result(*product.bias));
  stage.stores.push_back({stage.add_access(across_result(product.result)), te::cast(value, product.result.dtype).id});
  return te::normalize(stage);
}

/// A call that a Pattern has made may do more than the GEMM, such as a ReLU.
bool is_only_a_product(const CallStep& call, const calls::Product& product) {
  const auto has_math_bits = [](const Operand& operand) { return operand.view.has_math_bits(); };
  return call.is_one_op && !product.is_batched() && te::compute_type(product.result.dtype) == te::DType::Float &&
         std::ranges::none_of(call.operands, has_math_bits);
}

}  // namespace

void sum_over_packed_weights(Procedure& procedure, const CostModel& costs) {
  std::map<size_t, ComputedFactor> factors = find_computed_factors(procedure, /*few_rows=*/0, costs);
  // From the last, so that the steps of the others stay where they are.
  for (auto found = factors.rbegin(); found != factors.rend(); ++found) {
    const auto& [index, factor] = *found;
    if (factor.is_batched()) continue;
    const calls::Product product = described_as<calls::Product>(procedure.steps[index]).value();
    const auto& call = std::get<CallStep>(procedure.steps[index]);
    if (!is_only_a_product(call, product) || !decide_at_most(factor.rows, kMostSummedRows)) continue;
    const Syms sizes{product.rows(), product.columns()};
    const int buffer = procedure.add_buffer(braid::product(sizes) * static_cast<int64_t>(sizeof(float)));
    const te::Access sums = across_result(View::dense(buffer, te::DType::Float, sizes));
    std::optional<te::Kernel> summing = summing_stage(product, factor, sums, costs);
    if (!summing) continue;
    te::Kernel rounding = rounding_stage(product, factor, sums);
    rounding.positions = {call.position};
    merge_positions(*summing, rounding);
    procedure.steps[index] = std::move(*summing);
    procedure.steps.emplace(procedure.steps.begin() + static_cast<std::ptrdiff_t>(index) + 1, std::move(rounding));
  }
}

}  // namespace braid
