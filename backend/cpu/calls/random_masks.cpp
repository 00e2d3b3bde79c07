#include "backend/cpu/calls/random_masks.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/record_function.h>

#include <cmath>

#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/products/processor.h"
#include "backend/cpu/whole_ops/twister.h"
#include "backend/execute/typed_call.h"
#include "lowering/stats.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/term.h"

namespace braid {
namespace {

/// Gives what ATen's loop over single draws gives, in the order of the mask's memory.
void flip_coins(const at::Tensor& mask, double probability, const at::Generator& generator) {
  const auto limit = static_cast<uint64_t>(std::ceil(std::ldexp(probability, kCoinBits)));
  draw_words(generator, mask.numel(), /*words_of_an_item=*/2, [&](const uint32_t* words, int64_t first, int64_t count) {
    kernels().flip_coins(words, limit, mask.data_ptr<bool>() + first, count);
  });
}

/// Some builds of PyTorch draw their masks with MKL instead.
bool aten_draws_the_same() {
  constexpr int64_t kCoins = 4096;
  constexpr double kProbability = 0.5;
  const at::Generator own = at::detail::createCPUGenerator(), atens = own.clone();
  const at::Tensor mask = at::empty({kCoins}, c10::kBool);
  flip_coins(mask, kProbability, own);
  return mask.equal(at::empty({kCoins}, c10::kBool).bernoulli_(kProbability, atens)) &&
         own.get_state().equal(atens.get_state());
}

/// `bernoulli_` with a number, into a mask of bytes.
class Coins final : public Routine {
 public:
  explicit Coins(std::shared_ptr<const Builtin> builtin) : builtin_(std::move(builtin)) {}

  std::string name() const override { return name_of_own_kernels(); }
  bool draws_random_numbers() const override { return true; }

  void run(Frame& frame) const override {
    RECORD_FUNCTION("braid::bernoulli", c10::ArrayRef<const c10::IValue>());
    const calls::NamedArguments arguments = builtin_->named(frame.call());
    const c10::IValue probability = value_in(frame.trace(), *arguments.input("p"));
    const at::Generator generator = value_in(frame.trace(), *arguments.input("generator")).toGenerator();
    if (!probability.isDouble() || !flip_coins_with_vectors(frame.operand(0), probability.toDouble(), generator))
      return builtin_->run(frame);
    ++stats().cpu_kernel_calls;
  }

 private:
  std::shared_ptr<const Builtin> builtin_;
};

/// Null unless the step is such a draw, into a whole buffer.
std::shared_ptr<const Builtin> builtin_of_draw(const Step& step, const Procedure& procedure) {
  const auto* call = std::get_if<CallStep>(&step);
  std::shared_ptr<const Builtin> builtin = builtin_of(step);
  if (!builtin || builtin->name() != "aten::bernoulli_" || call->operands.size() != 1) return nullptr;
  const View& noise = call->operands[0].view;
  const bool suits = !std::holds_alternative<ScalarRef>(builtin->arguments()[1]) && te::is_supported(noise.dtype) &&
                     !noise.has_math_bits() && !noise.empty() && noise.covers(procedure.buffers[noise.buffer].bytes);
  return suits ? builtin : nullptr;
}

te::Kernel converting_stage(const View& mask, const View& noise, int position) {
  te::Kernel stage;
  stage.positions = {position};
  for (const Sym& size : noise.sizes) stage.axes.push_back({size});
  const int bytes = stage.add_access({mask.buffer, mask.dtype, 0, mask.strides});
  const te::Term heads{&stage, stage.add({te::Op::Load, c10::kBool, {-1, -1, -1}, bytes})};
  const int value = te::widen(heads, noise.dtype).id;
  stage.stores.push_back({stage.add_access({noise.buffer, noise.dtype, 0, noise.strides}), value});
  return te::normalize(stage);
}

}  // namespace

bool flip_coins_with_vectors(const at::Tensor& mask, double probability, const at::Generator& generator) {
  static const bool is_atens_way = processor().kernels != nullptr && aten_draws_the_same();
  if (!is_atens_way || !(probability >= 0 && probability <= 1)) return false;
  flip_coins(mask, probability, generator);
  return true;
}

void draw_masks_as_bytes(Procedure& procedure, const CostModel& /*costs*/) {
  for (Step& step : std::exchange(procedure.steps, {})) {
    std::shared_ptr<const Builtin> builtin = builtin_of_draw(step, procedure);
    procedure.steps.push_back(std::move(step));
    if (!builtin) continue;
    auto& call = std::get<CallStep>(procedure.steps.back());
    View& mask = call.operands[0].view;
    const View noise = mask;
    mask = {procedure.add_buffer(product(noise.sizes)), c10::kBool, noise.sizes, noise.strides, 0};
    call.routine = std::make_shared<Coins>(std::move(builtin));
    call.refusal = "it draws random numbers";
    procedure.steps.emplace_back(converting_stage(mask, noise, call.position));
  }
}

}  // namespace braid
