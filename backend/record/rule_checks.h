#pragma once

#include <ATen/core/stack.h>

#include "backend/trace/call_table.h"
#include "ops/signature.h"

/// Finding out whether a shape rule holds for a call. The arguments have braid tensors, whose values are never read.
namespace braid {

/// Nothing if the rule throws, in which case running the op raises eager's own error.
std::optional<Prediction> apply_rule(const Operator& op, ShapeRule rule, const torch::jit::Stack& arguments);

/// Calls with the same key share one check of their rule.
std::vector<int64_t> rule_key(const Call& call, const Signature& signature, const Prediction& predicted);

RuleCheck check_rule(const Operator& op, const Prediction& predicted, c10::ArrayRef<c10::IValue> results);

/// Whether a valid program could give the call the values that stand-in tensors hold: ones, or zeros for indices. The
/// functions below assume so.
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
