#include "backend/cuda/native/dropout.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/native_dropout.h>

#include "backend/cuda/dropout/mask_draw.h"
#include "backend/cuda/native/mask_kernel.h"
#include "backend/execute/frame.h"
#include "backend/execute/typed_call.h"
#include "backend/target/backing.h"
#include "lowering/passes/view_stage.h"
#include "lowering/stats.h"

namespace braid {
namespace {

enum DropoutArgument : uint8_t { kInput, kProbability, kIsTraining };
/// The call that draws the mask returns the scale where native_dropout returns its output.
enum DropoutResult : uint8_t { kOutput, kScale = kOutput, kMask };

class DropoutMask final : public Routine {
 public:
  /// `input_alignment` is as for `mask_group_width`.
  explicit DropoutMask(int64_t input_alignment) : kernel_(MaskKernel::instance()), input_alignment_(input_alignment) {}

  std::string name() const override { return "Braid's kernel for dropout's mask"; }
  bool draws_random_numbers() const override { return true; }

  void run(Frame& frame) const override {
    const Call& dropout = frame.recorded();
    const Layout& input = dropout.operands[0];
    const double probability = dropout.arguments[kProbability].constant.toDouble();
    const int64_t width = mask_group_width(input, input_alignment_);
    // ATen draws nothing if p is 1. With a width of 1 it goes by logical index, which may not be the order in memory.
    const at::Tensor mask = frame.result(kMask);
    const bool follows_memory = width > 1 || mask.is_contiguous();
    if (probability < 1 && follows_memory && kernel_.matches_aten(input.dtype, width)) {
      kernel_.draw({probability, input.dtype, width}, default_backing_generator(), mask, frame.result(kScale));
      ++stats().dropout_masks_drawn;
    } else {
      draw_in_aten(frame, input, probability);
    }
  }

 private:
  /// Runs ATen's dropout on uninitialized memory with the input's strides and alignment, and keeps only the mask.
  void draw_in_aten(Frame& frame, const Layout& input, double probability) const {
    frame.leave_to_aten();
    const int64_t extent = input.storage_bytes() / static_cast<int64_t>(c10::elementSize(input.dtype));
    const at::Tensor scratch = at::empty({input_alignment_ + extent}, at::device(target().device()).dtype(input.dtype))
                                   .as_strided(input.sizes, input.strides, input_alignment_);
    target().with_generator(default_backing_generator(), [&] {
      frame.keep_result(kMask, std::get<kMask>(at::native_dropout(scratch, probability, /*train=*/true)));
    });
    frame.result(kScale).fill_(dropout_scale(probability, input.dtype));
  }

  MaskKernel& kernel_;
  int64_t input_alignment_;
};

bool is_dropout_that_draws(const Step& step) {
  const std::shared_ptr<const Builtin> builtin = builtin_of(step);
  if (!builtin || builtin->name() != "aten::native_dropout") return false;
  const View& input = std::get<CallStep>(step).operands[0].view;
  return builtin->constant(kIsTraining).toOptional<bool>().value_or(true) && !input.empty() && !input.has_math_bits() &&
         c10::isFloatingType(input.dtype) && te::is_supported(input.dtype);
}

/// The offset's alignment in elements. It adds a guard on that, since the mask depends on it.
int64_t alignment_of(const View& view) {
  int64_t alignment = kWidestMaskGroup;
  while (!decide_at_most(view.offset % alignment, 0)) alignment /= 2;
  return alignment;
}

te::Kernel masking_stage(const CallStep& dropout, View scale) {
  const View& input = dropout.operands[0].view;
  ViewStage stage(dropout.results[kOutput], dropout.position);
  scale.strides.assign(input.dim(), 0);
  const te::Term factor = te::widen(stage.load(scale), input.dtype);
  const te::Term product = stage.load(input) * te::widen(stage.load(dropout.results[kMask]), input.dtype) * factor;
  return stage.storing(te::cast(select(eq(factor, 0), 0, product), input.dtype));
}

}  // namespace

void draw_masks_apart(Procedure& procedure, const CostModel& /*costs*/) {
  for (Step& step : std::exchange(procedure.steps, {})) {
    if (!is_dropout_that_draws(step)) {
      procedure.steps.push_back(std::move(step));
      continue;
    }
    auto& dropout = std::get<CallStep>(step);
    View &output = dropout.results[kOutput], &mask = dropout.results[kMask];
    if (mask.buffer < 0 && output.buffer >= 0)
      mask = {procedure.add_buffer(product(output.sizes)), c10::kBool, output.sizes, output.strides, 0};
    if (mask.buffer < 0) {  // it only moves the generator on
      procedure.steps.push_back(std::move(step));
      continue;
    }
    const View scale{procedure.add_buffer(static_cast<int64_t>(sizeof(double))), c10::kDouble, {}, {}, 0};
    const auto routine = std::make_shared<DropoutMask>(alignment_of(dropout.operands[0].view));
    procedure.steps.emplace_back(CallStep{routine, {}, {scale, mask}, dropout.position, "it draws a mask"});
    if (output.buffer >= 0) procedure.steps.emplace_back(masking_stage(dropout, scale));
  }
}

}  // namespace braid
