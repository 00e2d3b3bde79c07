#include <algorithm>

#include "lowering/options.h"
#include "lowering/passes/passes.h"
#include "lowering/tensorexpr/operators/operators.h"

namespace braid {
namespace {

const char* why_not(const View& view, bool may_be_empty) {
  if (view.buffer < 0) return nullptr;
  if (!te::is_supported(view.dtype)) return "its dtype is not one that fuses";
  if (view.has_math_bits) return "an operand is a conjugate or negative view";
  return view.empty() && !may_be_empty ? "an operand is empty" : nullptr;
}

const char* why_not(const Operation& operation) {
  for (const Input& input : operation.arguments) {
    const auto* list = std::get_if<std::vector<View>>(&input);
    const auto* single = std::get_if<View>(&input);
    for (const View& view : list != nullptr ? c10::ArrayRef(*list) : c10::ArrayRef(single, single != nullptr ? 1 : 0)) {
      if (const char* reason = why_not(view, list != nullptr)) return reason;
    }
  }
  for (const View& result : operation.results) {
    if (const char* reason = why_not(result, &result != operation.results.data())) return reason;
    if (result.buffer >= 0 && !result.empty() && !result.is_injective()) return "it writes overlapping elements";
  }
  return nullptr;
}

Builtin builtin_for(const Operation& operation, const char* refusal) {
  return {
      operation.position,    operation.operand_buffers, operation.result_buffers, operation.operand_written, refusal,
      operation.applies_relu};
}

const char* append_stages(const Operation& operation, Procedure& procedure, const TargetModel& target) {
  if (operation.applies_relu) return "it is a library's matrix product, with a ReLU as its epilogue";
  const auto row = te::operator_table().find(operation.name);
  if (row == te::operator_table().end()) return "it has no fused form";
  if (const char* reason = why_not(operation)) return reason;
  if (operation.results[0].buffer < 0 && operation.results.size() == 1) return "its result is undefined";
  te::OpBuilder builder(operation, procedure.buffers, target);
  if (!row->second(builder)) return "it has no fused form for these arguments";
  for (te::Kernel& stage : builder.take_stages()) procedure.steps.emplace_back(std::move(stage));
  return nullptr;
}

}  // namespace

Procedure decompose(const Graph& graph, const TargetModel& target) {
  Procedure procedure(graph.buffers);
  for (const Operation& operation : graph.operations) {
    const char* refusal = append_stages(operation, procedure, target);
    if (refusal == nullptr) continue;
    if (dumping(DumpTopic::Fallback)) dump("builtin", c10::str(operation.recorded_name, ", since ", refusal));
    procedure.steps.emplace_back(builtin_for(operation, refusal));
  }
  return procedure;
}

}  // namespace braid
