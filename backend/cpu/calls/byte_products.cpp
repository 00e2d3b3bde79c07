#include "backend/cpu/calls/byte_products.h"

#include <ATen/Context.h>
#include <ATen/cpu/Utils.h>
#include <ATen/ops/_int_mm.h>
#include <ATen/ops/full.h>

#include "backend/execute/builtin.h"
#include "backend/execute/frame.h"
#include "lowering/passes/substitute.h"

namespace braid {
namespace {

/// ATen's product of bytes is a plain loop without VNNI and oneDNN. And where oneDNN is held to older instructions, it
/// saturates the sum of each pair of products.
bool has_fast_exact_product() {
  if (!at::cpu::is_avx512_vnni_supported() || !at::globalContext().userEnabledMkldnn()) return false;
  static const bool is_exact = [] {
    constexpr int64_t kSide = 64;
    const at::Tensor largest = at::full({kSide, kSide}, INT8_MAX, c10::kChar);
    return at::_int_mm(largest, largest).eq(kSide * INT8_MAX * INT8_MAX).all().item<bool>();
  }();
  return is_exact;
}

/// oneDNN takes the stride of a dimension of size 1 for the distance between rows too.
at::Tensor with_dense_rows(const at::Tensor& matrix) {
  return matrix.contiguous().as_strided(matrix.sizes(), {matrix.size(1), 1});
}

class ByteProduct final : public Routine {
 public:
  std::string name() const override { return "a product of int8 matrices"; }

  void run(Frame& frame) const override {
    frame.leave_to_aten();
    const at::Tensor left = frame.operand(0), right = frame.operand(1);
    const int64_t depth = left.size(1);
    if (has_fast_exact_product()) {
      const bool is_transposed = !right.is_contiguous() && right.t().is_contiguous();
      return frame.keep_result(0, at::_int_mm(with_dense_rows(left), is_transposed ? right : with_dense_rows(right)));
    }
    // So many products of 128 by 128 add up to the last whole number before floats have gaps.
    constexpr int64_t kDeepestExactSum = 1024;
    const at::Tensor total = frame.result(0).zero_();
    for (int64_t start = 0; start < depth; start += kDeepestExactSum) {
      const auto part = [&](const at::Tensor& factor, int64_t dim) {
        return factor.slice(dim, start, start + kDeepestExactSum).to(c10::kFloat);
      };
      total.add_(part(left, 1).mm(part(right, 0)).to(c10::kInt));
    }
  }
};

/// What a stage copies into the matrix, if that still holds the same at the step `reader`.
std::optional<View> copied_from(const View& matrix, size_t reader, const Procedure& procedure, const BufferUsers& users,
                                const CostModel& costs) {
  const std::vector<size_t>& writers = users.writers[matrix.buffer];
  if (writers.size() != 1 || writers[0] >= reader || procedure.buffers[matrix.buffer].is_input) return std::nullopt;
  const auto* stage = std::get_if<te::Kernel>(&procedure.steps[writers[0]]);
  if (stage == nullptr || stage->exprs.size() != 1 || stage->exprs[0].op != te::Op::Load) return std::nullopt;
  if (users.sources_change(*stage, writers[0], reader)) return std::nullopt;

  // The stage is inlined into a reader of the matrix. That stores with gaps, which keeps its two axes apart.
  te::Kernel probe;
  probe.axes = {{matrix.sizes[0]}, {matrix.sizes[1]}};
  const int load = probe.add_access({matrix.buffer, matrix.dtype, matrix.offset, matrix.strides});
  const int value = probe.add({te::Op::Load, te::DType::Int, {-1, -1, -1}, load});
  probe.stores.push_back({probe.add_access({-1, c10::kInt, 0, {matrix.sizes[1] + 1, 1}}), value});
  const std::optional<te::Kernel> inlined = substitute(*stage, probe, load, costs);
  if (!inlined) return std::nullopt;
  const te::Access& source = inlined->accesses[inlined->exprs[0].payload];
  View view{source.buffer, source.dtype, matrix.sizes, {1, 1}, source.offset};
  size_t axis = 0;
  for (size_t d = 0; d < view.sizes.size(); ++d) {
    if (view.sizes[d].is(1)) continue;
    const bool is_kept = axis < inlined->axes.size() && same(inlined->axes[axis].size, view.sizes[d]);
    if (!is_kept || !at_most(1, source.strides[axis])) return std::nullopt;
    view.strides[d] = source.strides[axis++];
  }
  return axis == inlined->axes.size() ? std::optional(view) : std::nullopt;
}

}  // namespace

void multiply_bytes_directly(Procedure& procedure, const CostModel& costs) {
  std::optional<BufferUsers> users;
  for (size_t index = 0; index < procedure.steps.size(); ++index) {
    const std::shared_ptr<const Builtin> builtin = builtin_of(procedure.steps[index]);
    if (!builtin || builtin->name() != "aten::mm") continue;
    auto& call = std::get<CallStep>(procedure.steps[index]);
    if (call.results[0].buffer < 0 || call.results[0].dtype != c10::kInt) continue;
    if (!users) users.emplace(procedure);
    std::vector<Operand> factors = call.operands;
    const auto follows_to_bytes = [&](Operand& factor) {
      if (factor.view.empty() || factor.view.has_math_bits()) return false;
      while (const std::optional<View> source = copied_from(factor.view, index, procedure, *users, costs)) {
        if (source->dtype != c10::kChar && source->dtype != c10::kInt) break;
        factor.view = *source;
      }
      return factor.view.dtype == c10::kChar;
    };
    if (!follows_to_bytes(factors[0]) || !follows_to_bytes(factors[1])) continue;
    call.operands = std::move(factors);
    call.routine = std::make_shared<ByteProduct>();
    call.refusal = c10::str("it is ", call.routine->name());
  }
}

}  // namespace braid
