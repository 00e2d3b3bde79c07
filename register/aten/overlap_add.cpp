// unfold_backward, which adds overlapping windows back into their signal, as an inverse STFT does. As a few additions
// of strided views it needs no shape rule, and fuses with what computes the windows.

#include <ATen/ceil_div.h>

#include "backend/record/first_call.h"
#include "register/aten/tracers.h"
#include "register/registrations.h"

namespace braid {
namespace {

/// Each window that covers an element costs a pass over the signal, and an op.
constexpr int64_t kMostOverlappingWindows = 16;

/// Nothing unless the windows are those that `unfold` would give, and few overlap.
std::optional<at::Tensor> add_windows(const at::Tensor& windows, c10::IntArrayRef sizes, int64_t dim, int64_t size,
                                      int64_t step) {
  dim += dim < 0 ? std::ssize(sizes) : 0;
  if (dim < 0 || dim >= std::ssize(sizes) || step <= 0 || size <= step || size > sizes[dim] ||
      at::ceil_div(size, step) > kMostOverlappingWindows || !windows.is_floating_point() || tracer_expects_parts())
    return std::nullopt;
  c10::DimVector expected(sizes);
  expected[dim] = (sizes[dim] - size) / step + 1;
  expected.push_back(size);
  if (windows.sizes() != c10::IntArrayRef(expected)) return std::nullopt;

  const at::Tensor signal = windows.new_zeros(sizes), places = signal.unfold(dim, size, step);
  // The parts of all windows at one offset do not overlap. The last offset goes first, so that each element takes its
  // windows in their order, as in eager.
  for (int64_t offset = (size - 1) / step * step; offset >= 0; offset -= step)
    places.slice(-1, offset, offset + step).add_(windows.slice(-1, offset, offset + step));
  return signal;
}

void unfold_backward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  enum Argument : uint8_t { kWindows, kSizes, kDim, kSize, kStep, kCount };
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, kCount);
  const std::optional<at::Tensor> signal =
      add_windows(arguments[kWindows].toTensor(), arguments[kSizes].toDimVector(), arguments[kDim].toInt(),
                  arguments[kSize].toInt(), arguments[kStep].toInt());
  static const Operator& whole = *new Operator(op);
  if (!signal) return record_boxed(whole, *stack);
  torch::jit::drop(*stack, kCount);
  stack->emplace_back(*signal);
}

}  // namespace

void register_overlap_add(torch::Library& aten) {
  aten.impl("unfold_backward", torch::CppFunction::makeFromBoxedFunction<&unfold_backward>());
}

}  // namespace braid
