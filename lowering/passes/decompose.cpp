#include <algorithm>

#include "lowering/options.h"
#include "lowering/passes/passes.h"
#include "lowering/tensorexpr/operators/operators.h"

namespace braid {
namespace {

const char* why_not(const View& view, bool may_be_empty) {
  if (view.buffer < 0) return nullptr;
  if (!te::is_supported(view.dtype)) return "its dtype is not one that fuses";
  if (view.has_math_bits()) return "an operand is a conjugate or negative view";
  return view.empty() && !may_be_empty ? "an operand is empty" : nullptr;
}

/// Why no row of the operator table could take the operation's tensors, or null.
const char* why_not(const Operation& operation) {
  std::vector<bool> is_in_list(operation.operands.size(), true);
  for (const Input& input : operation.arguments) {
    if (const auto* tensor = std::get_if<TensorRef>(&input)) is_in_list[tensor->operand] = false;
  }
  const bool is_copy = operation.name == "_to_copy" || operation.name == "copy";
  for (size_t k = 0; k < operation.operands.size(); ++k) {
    View view = operation.operands[k].view;
    if (is_copy && te::is_readable_float8(view.dtype)) view.dtype = c10::kChar;
    if (const char* reason = why_not(view, /*may_be_empty=*/is_in_list[k])) return reason;
  }
  for (const View& result : operation.results) {
    if (const char* reason = why_not(result, /*may_be_empty=*/&result != operation.results.data())) return reason;
    if (result.buffer >= 0 && !result.empty() && !result.is_injective()) return "it writes overlapping elements";
  }
  return nullptr;
}

bool has_complex_tensors(const Operation& operation) {
  const auto is_complex = [](const View& view) { return view.buffer >= 0 && c10::isComplexType(view.dtype); };
  return std::ranges::any_of(operation.operands, is_complex, &Operand::view) ||
         std::ranges::any_of(operation.results, is_complex);
}

/// The same as `why_not`, for the table of complex ops.
const char* why_not_as_complex(const Operation& operation, const TargetModel& target) {
  if (!target.numerics.rounds_complex_products_apart) return "its dtype is not one that fuses";
  // Eager computes in the wider of the two precisions.
  if (operation.is_in_place && operation.promoted != operation.results[0].dtype)
    return "it updates a complex tensor in place from one of another dtype";
  for (const Input& input : operation.arguments) {
    const auto* constant = std::get_if<c10::IValue>(&input);
    if (constant != nullptr && constant->isComplexDouble()) return "it takes a complex number";
  }
  const auto as_real = [](View view) {
    if (view.dtype != c10::kComplexHalf) view.dtype = c10::toRealValueType(view.dtype);
    return view;
  };
  Operation real = operation;
  for (Operand& operand : real.operands) {
    operand.view = as_real(operand.view);
    operand.view.is_conj = operand.view.is_neg = false;
  }
  std::ranges::transform(real.results, real.results.begin(), as_real);
  return why_not(real);
}

/// Returns why it appended none, or null.
const char* append_stages(const Operation& operation, Procedure& procedure, const TargetModel& target) {
  const bool is_complex = has_complex_tensors(operation);
  const te::OperatorTable& table = is_complex ? te::complex_operator_table() : te::operator_table();
  const auto row = table.find(operation.name);
  if (row == table.end()) return is_complex ? "it has no fused form for complex numbers" : "it has no fused form";
  if (operation.refusal != nullptr) return operation.refusal;
  if (const char* reason = is_complex ? why_not_as_complex(operation, target) : why_not(operation)) return reason;
  if (operation.results[0].buffer < 0 && operation.results.size() == 1) return "its result is undefined";
  te::OpBuilder builder(operation, procedure.buffers, target);
  if (!row->second(builder)) return "it has no fused form for these arguments";
  for (te::Kernel& stage : builder.take_stages()) procedure.steps.emplace_back(std::move(stage));
  return nullptr;
}

void append_call(const Operation& operation, std::shared_ptr<const Routine> routine, std::string refusal,
                 Procedure& procedure) {
  if (dumping(DumpTopic::Fallback)) dump("builtin", c10::str(operation.recorded_name, ", since ", refusal));
  CallStep call{std::move(routine), operation.operands, operation.results, operation.position, std::move(refusal)};
  call.is_one_op = !operation.library_routine;
  if (operation.is_in_place) call.results = {View()};
  procedure.steps.emplace_back(std::move(call));
}

}  // namespace

Procedure decompose(const Graph& graph, const TargetModel& target) {
  Procedure procedure = Procedure::on_storages(graph.buffers);
  for (const Operation& operation : graph.operations) {
    const char* refusal = operation.library_routine ? "" : append_stages(operation, procedure, target);
    if (refusal == nullptr) continue;
    if (const auto& routine = operation.library_routine ? operation.library_routine : operation.implemented) {
      append_call(operation, routine, c10::str("it is a call of ", routine->name()), procedure);
    } else {
      append_call(operation, operation.builtin, refusal, procedure);
    }
  }
  return procedure;
}

}  // namespace braid
