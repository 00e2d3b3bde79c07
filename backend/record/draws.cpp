#include "backend/record/draws.h"

#include "backend/explain/explain.h"
#include "backend/record/generator.h"
#include "backend/record/immediate.h"
#include "backend/record/loan.h"
#include "backend/storage/recorder_lock.h"
#include "backend/target/backing.h"
#include "lowering/stats.h"
#include "ops/tensor_lists.h"

namespace braid {
namespace {

bool has_pending_work(const at::Tensor& tensor) {
  const RecorderLock lock;
  return !buffer_of(*tensor.unsafeGetTensorImpl()).claims.empty();
}

/// The order of the draws follows the strides.
at::Tensor new_with_strides_of(const at::Tensor& tensor, c10::ScalarType dtype) {
  const Layout layout{dtype, c10::DimVector(tensor.sizes()), c10::DimVector(tensor.strides())};
  return tensor_on(new_lazy_storage(layout.storage_bytes()), layout, 0);
}

/// Dropout's noise is drawn as a byte for each element. The conversion is recorded, and fuses with what follows.
void draw_mask(const Operator& op, const at::Tensor& noise, c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kNoise, kProbability, kGenerator };
  const at::Tensor mask = new_with_strides_of(noise, c10::kBool);
  Loan loan(Loan::Borrower::Aten, kDrawsAtTheCall, [] { return "draws a mask"; });
  const at::Tensor backing = loan.lend(mask, Intent::Replace);
  const at::Generator generator = backing_generator_in(arguments[kGenerator]);
  const ExplainedImmediateOp explained(op, kDrawsAtTheCall);
  target().flip_coins(backing, arguments[kProbability].toDouble(), generator);
  ++stats().ops_immediate;
  explained.finish();
  noise.copy_(mask);
  keep_behind(noise, mask.storage());
}

bool flips_coins_into(const Operator& op, const at::Tensor& noise) {
  const c10::ScalarType dtype = noise.scalar_type();
  const bool is_plain_float =
      dtype == c10::kFloat || dtype == c10::kDouble || dtype == c10::kHalf || dtype == c10::kBFloat16;
  return op.name() == "bernoulli_.float" && is_plain_float && noise.is_non_overlapping_and_dense();
}

}  // namespace

bool draw_beside_the_trace(const Operator& op, torch::jit::Stack& stack) {
  const size_t count = op.schema().arguments().size();
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(stack, count);
  size_t tensors = 0;
  for_each_tensor(arguments, [&](const at::Tensor& /*tensor*/) { ++tensors; });
  if (tensors != 1 || !arguments[0].isTensor() || !arguments[0].toTensor().is_privateuseone()) return false;
  const at::Tensor self = arguments[0].toTensor();

  if (!op.schema().is_mutable()) {
    // Such an op fills a new tensor like its argument.
    for (const c10::DispatchKey key :
         {c10::DispatchKey::CompositeExplicitAutograd, c10::DispatchKey::CompositeExplicitAutogradNonFunctional}) {
      if (!op.is_declared() || !op.handle.hasKernelForDispatchKey(key)) continue;
      op.handle.callBoxedForDispatchKey(key, stack);
      return true;
    }
    return false;
  }

  const BackingScope scope;  // the copies are no ops of the user's
  if (flips_coins_into(op, self)) {
    draw_mask(op, self, arguments);
  } else if (has_pending_work(self) && self.is_non_overlapping_and_dense()) {
    torch::jit::Stack apart = arguments.vec();
    apart[0] = new_with_strides_of(self, self.scalar_type());
    run_at_once(op, apart, kDrawsAtTheCall);
    self.copy_(apart[0].toTensor());
  } else {
    return false;
  }
  torch::jit::drop(stack, count - 1);
  return true;
}

}  // namespace braid
