#include "register/aten/out_forms.h"

#include <ATen/MemoryOverlap.h>

#include <algorithm>

#include "ops/to_copy.h"
#include "register/aten/record_call.h"

namespace braid {
namespace {

/// Eager refuses most overlaps, and only a pointwise op may write over its own input.
bool is_safe_beside(const at::Tensor& out, const c10::IValue& argument, bool is_pointwise) {
  if (argument.isList()) {
    return std::ranges::all_of(argument.toListRef(),
                               [&](const c10::IValue& element) { return is_safe_beside(out, element, false); });
  }
  if (!argument.isTensor() || !argument.toTensor().defined() || !argument.toTensor().is_alias_of(out)) return true;
  const at::Tensor& input = argument.toTensor();
  return is_pointwise && input.storage_offset() == out.storage_offset() && Layout::of(input) == Layout::of(out);
}

}  // namespace

const Operator* functional_twin(const c10::FunctionSchema& schema) {
  for (const FusibleOp& candidate : fusible_ops()) {
    if (schema.name() == candidate.name && is_out_form_of(schema, candidate.get().schema())) return &candidate.get();
  }
  return nullptr;
}

bool record_out_form(const Operator& twin, torch::jit::Stack& stack) {
  const size_t count = twin.schema().arguments().size();
  const at::Tensor out = stack.back().toTensor();
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(stack, count + 1).slice(0, count);
  const bool is_pointwise = twin.handle.hasTag(at::Tag::pointwise);
  if (!out.is_privateuseone() || out.numel() == 0 || at::has_internal_overlap(out) == at::MemOverlap::Yes ||
      !std::ranges::all_of(arguments, [&](const c10::IValue& x) { return is_safe_beside(out, x, is_pointwise); })) {
    return false;
  }
  Signature signature(twin);
  for (const c10::IValue& argument : arguments) signature.add(argument);
  if (signature.tensors.empty()) return false;
  Results results;
  const Recorded outcome = try_record(signature, results);
  if (outcome == Recorded::No) return false;
  if (outcome == Recorded::Unknown) {
    torch::jit::Stack functional = arguments.vec();
    try {
      call_slowly(signature, outcome, functional);
    } catch (const c10::Error&) {
      return false;  // the out= form has errors of its own, and may have none for these dtypes
    }
    results.assign(1, functional[0]);
  }
  const at::Tensor& result = results[0].toTensor();
  if (result.sizes() != out.sizes() || result.scalar_type() != out.scalar_type()) return false;
  record_call<const at::Tensor&>(CopyInto::op(), out, result, false);
  torch::jit::drop(stack, count + 1);
  stack.emplace_back(out);
  return true;
}

}  // namespace braid
