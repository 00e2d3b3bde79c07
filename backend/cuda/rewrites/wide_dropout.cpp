#include "backend/cuda/rewrites/wide_dropout.h"

#include "backend/execute/builtin.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/term.h"

namespace braid {
namespace {

/// The share of the elements that are kept, if the step is a dropout between two wide temporaries.
std::optional<double> share_kept(const Step& step, const Procedure& procedure, const CostModel& costs) {
  enum Argument : uint8_t { kInput, kProbability, kIsTraining };
  const std::shared_ptr<const Builtin> builtin = builtin_of(step);
  if (!builtin || builtin->name() != "aten::native_dropout") return std::nullopt;
  const auto& call = std::get<CallStep>(step);
  const auto is_wide = [&](const View& view) {
    if (view.buffer < 0 || view.has_math_bits() || !c10::isFloatingType(view.dtype)) return false;
    const Buffer& buffer = procedure.buffers[view.buffer];
    return !buffer.is_input && !buffer.is_live && buffer.bytes.hint() >= costs.streaming.wide_bytes &&
           te::is_supported(view.dtype) && view.covers(buffer.bytes);
  };
  const double kept = 1 - builtin->constant(kProbability).toDouble();
  const bool draws = builtin->constant(kIsTraining).toOptional<bool>().value_or(true) && kept > 0;
  const bool suits = draws && call.results[1].buffer >= 0 && is_wide(call.operands[0].view) && is_wide(call.results[0]);
  return suits ? std::optional(kept) : std::nullopt;
}

/// As CUDA's kernel has it: the scale is the reciprocal of a share that has been rounded to the type of the arithmetic.
te::Kernel masking_stage(const CallStep& dropout, double kept) {
  const View& input = dropout.operands[0].view;
  te::Kernel stage;
  stage.positions = {dropout.position};
  for (const Sym& size : input.sizes) stage.axes.push_back({size});
  const auto access_to = [&](const View& view) {
    return stage.add_access({view.buffer, view.dtype, view.offset, view.strides});
  };
  const auto load = [&](const View& view) {
    return te::Term{&stage, stage.add({te::Op::Load, te::compute_type(view.dtype), {-1, -1, -1}, access_to(view)})};
  };
  const double scale = 1 / (input.dtype == c10::kDouble ? kept : static_cast<float>(kept));
  const te::Term value = load(input);
  const te::Term masked = te::cast(value * te::widen(load(dropout.results[1]), input.dtype) * scale, input.dtype);
  stage.stores.push_back({access_to(dropout.results[0]), masked.id});
  return te::normalize(stage);
}

}  // namespace

void draw_wide_masks_apart(Procedure& procedure, const CostModel& costs) {
  for (Step& step : std::exchange(procedure.steps, {})) {
    const std::optional<double> kept = share_kept(step, procedure, costs);
    procedure.steps.push_back(std::move(step));
    if (!kept) continue;
    auto& call = std::get<CallStep>(procedure.steps.back());
    te::Kernel stage = masking_stage(call, *kept);
    int& input = call.operands[0].view.buffer;
    input = procedure.add_buffer(procedure.buffers[input].bytes);
    call.results[0] = View();
    procedure.steps.emplace_back(std::move(stage));
  }
}

}  // namespace braid
