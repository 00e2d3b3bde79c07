#include "backend/cuda/rewrites/wide_dropout.h"

#include "backend/execute/frame.h"
#include "backend/execute/typed_call.h"
#include "lowering/passes/view_stage.h"

namespace braid {
namespace {

enum DropoutArgument : uint8_t { kInput, kProbability, kIsTraining };

/// One plan serves every probability, so each run writes the factor for the elements that are kept. As in CUDA's
/// kernel, that is the reciprocal of a share that has been rounded to the type of the arithmetic. It is 0 if none is
/// kept.
class DropoutScale final : public Routine {
 public:
  std::string name() const override { return "the scale of a dropout"; }

  void run(Frame& frame) const override {
    const Call& dropout = *frame.trace().entries[frame.call().position].call;
    const at::Tensor scale = frame.result(0);
    const double share = 1 - dropout.arguments[kProbability].constant.toDouble();
    const double rounded = scale.scalar_type() == c10::kDouble ? share : static_cast<float>(share);
    scale.fill_(share == 0 ? 0 : 1 / rounded);
  }
};

/// Between two wide temporaries.
bool is_wide_dropout(const Step& step, const Procedure& procedure, const CostModel& costs) {
  const std::shared_ptr<const Builtin> builtin = builtin_of(step);
  if (!builtin || builtin->name() != "aten::native_dropout") return false;
  const auto& call = std::get<CallStep>(step);
  const auto is_wide = [&](const View& view) {
    if (view.buffer < 0 || view.has_math_bits() || !c10::isFloatingType(view.dtype)) return false;
    const Buffer& buffer = procedure.buffers[view.buffer];
    return !buffer.is_input && !buffer.is_live && buffer.bytes.hint() >= costs.streaming.wide_bytes &&
           te::is_supported(view.dtype) && view.covers(buffer.bytes);
  };
  const bool draws = builtin->constant(kIsTraining).toOptional<bool>().value_or(true);
  return draws && call.results[1].buffer >= 0 && is_wide(call.operands[0].view) && is_wide(call.results[0]);
}

te::Kernel masking_stage(const CallStep& dropout, View scale) {
  const View& input = dropout.operands[0].view;
  ViewStage stage(dropout.results[0], dropout.position);
  scale.strides.assign(input.dim(), 0);
  const te::Term factor = stage.load(scale);
  const te::Term product = stage.load(input) * te::widen(stage.load(dropout.results[1]), input.dtype) * factor;
  return stage.storing(te::cast(select(eq(factor, 0), 0, product), input.dtype));
}

}  // namespace

void draw_wide_masks_apart(Procedure& procedure, const CostModel& costs) {
  for (Step& step : std::exchange(procedure.steps, {})) {
    const bool is_wide = is_wide_dropout(step, procedure, costs);
    procedure.steps.push_back(std::move(step));
    if (!is_wide) continue;
    auto& call = std::get<CallStep>(procedure.steps.back());
    const te::DType type = te::compute_type(call.results[0].dtype);
    const View scale{procedure.add_buffer(static_cast<int64_t>(c10::elementSize(type))), type, {}, {}, 0};
    CallStep scaling{std::make_shared<DropoutScale>(), {}, {scale}, call.position};
    te::Kernel stage = masking_stage(call, scale);
    int& input = call.operands[0].view.buffer;
    input = procedure.add_buffer(procedure.buffers[input].bytes);
    call.results[0] = View();
    procedure.steps.emplace_back(std::move(scaling));
    procedure.steps.emplace_back(std::move(stage));
  }
}

}  // namespace braid
