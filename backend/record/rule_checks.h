#pragma once

#include <ATen/core/stack.h>

#include "backend/trace/call_table.h"
#include "ops/signature.h"

/// Finding out whether a shape rule holds for a call. The arguments have braid tensors, whose values are never read.
namespace braid {

/// Nothing if the rule throws, in which case running the op raises eager's own error.
std::optional<Prediction> apply_rule(const Operator& op, ShapeRule rule, const torch::jit::Stack& arguments);

/// The calls that one check of a rule vouches for have the same key.
std::vector<int64_t> rule_key(const Call& call, const Signature& signature, const Prediction& predicted);

RuleCheck check_rule(const Operator& op, const Prediction& predicted, c10::ArrayRef<c10::IValue> results);

/// Whether the values in stand-ins are ones that a valid program could give the call. The functions below assume it.
bool accepts_stand_ins(const Call& call);

/// Runs an op that can be probed on miniature tensors, which shows its dtypes and its errors without touching pending
/// work. Nothing if it raises.
std::optional<RuleCheck> probe(const Operator& op, const torch::jit::Stack& arguments);

/// The same for any other op with a rule, on stand-ins of the real sizes or in miniature.
std::optional<RuleCheck> rehearse(const Operator& op, ShapeRule rule, const torch::jit::Stack& arguments,
                                  const Prediction& predicted, bool in_miniature);

/// The arguments with other braid tensors of the same layouts.
torch::jit::Stack stand_ins_for(const Operator& op, const torch::jit::Stack& arguments);

}  // namespace braid
