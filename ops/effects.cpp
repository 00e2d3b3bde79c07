#include "ops/effects.h"

namespace braid {
namespace {

const char* why_at_once_by_tags(const c10::OperatorHandle& op, const OpFacts& facts) {
  if (op.schema().returns().empty() && !op.schema().is_mutable()) return "it exists to raise errors";
  if (op.hasTag(at::Tag::dynamic_output_shape) && !facts.masks_set_sizes) return "values decide the size of its result";
  return op.hasTag(at::Tag::data_dependent_output) ? "it reads values on the host" : nullptr;
}

}  // namespace

Effects effects_of(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  Effects effects{facts_of(schema.name())};
  if (schema.operator_name().getNamespace() != "aten") {
    effects.why_at_once = "it is a custom op";
    effects.takes_host_tensors = true;
    return effects;
  }
  effects.is_random = op.hasTag(at::Tag::nondeterministic_seeded) && !effects.repeats_draws;
  if (op.hasTag(at::Tag::pointwise)) {
    effects.is_capturable = effects.fills_out = true;
    if (effects.checks == nullptr) effects.checks = checks::nothing;
  }
  if (effects.why_at_once == nullptr) effects.why_at_once = why_at_once_by_tags(op, effects);
  const auto positions_of = [&](const char* first, const char* second) {
    return std::vector<size_t>{static_cast<size_t>(schema.argumentIndexWithName(first).value()),
                               static_cast<size_t>(schema.argumentIndexWithName(second).value())};
  };
  if (effects.writes_running_statistics) effects.unannounced_writes = positions_of("running_mean", "running_var");
  if (effects.reads_dropout_state_on_host) effects.dropout_state_on_host = positions_of("philox_seed", "philox_offset");
  return effects;
}

}  // namespace braid
