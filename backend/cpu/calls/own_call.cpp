#include "backend/cpu/calls/own_call.h"

#include <ATen/record_function.h>
#include <c10/core/WrapDimMinimal.h>

#include "backend/cpu/products/processor.h"
#include "backend/execute/summations.h"
#include "backend/storage/lazy_buffer.h"
#include "lowering/stats.h"

namespace braid {

bool are_plain_floats(const std::vector<Operand>& operands, const std::vector<View>& results) {
  const auto is_plain = [](const View& view) {
    return (view.dtype == c10::kFloat || view.dtype == c10::kBFloat16) && !view.has_math_bits() && !view.empty();
  };
  return std::ranges::all_of(operands, [&](const Operand& read) { return is_plain(read.view) && !read.is_written; }) &&
         std::ranges::all_of(results, [&](const View& result) { return result.buffer < 0 || is_plain(result); });
}

std::string OwnCall::name() const { return c10::str("Braid's ", kernels().name, " kernels"); }

bool OwnCall::attempt(Frame& frame) const {
  if (!op_.suits(frame.call().operands, [&](Sym size) { return size.in(frame.execution().values()); })) return false;
  RECORD_FUNCTION(op_.profile_name, c10::ArrayRef<const c10::IValue>());
  torch::jit::Stack arguments;
  const auto operand_at = [&](size_t k) {
    const std::vector<Operand>& operands = frame.call().operands;
    const c10::Storage& storage = frame.execution().storage(operands[k].view.buffer);
    const bool is_weight = op_.weight && std::cmp_equal(k, c10::maybe_wrap_dim(*op_.weight, std::ssize(operands)));
    return is_weight && storage ? tensor_on(storage, frame.layout_of(operands[k].view), 0)
                                : frame.operand_at_any_strides(k);
  };
  builtin_->bind_arguments(frame.trace(), operand_at, arguments);
  return op_.run(arguments, frame);
}

void OwnCall::run(Frame& frame) const {
  if (!attempt(frame)) return builtin_->run(frame);
  ++stats().cpu_kernel_calls;
}

std::vector<CallAxis> OwnCall::axes(const CallStep& call) const {
  std::vector<CallAxis> axes = builtin_->axes(call);
  if (op_.add_part == nullptr) return axes;
  try_first_to_add(axes, name(), [&op = op_, builtin = builtin_](Frame& frame) {
    RECORD_FUNCTION(op.profile_name, c10::ArrayRef<const c10::IValue>());
    torch::jit::Stack arguments;
    builtin->bind_arguments(
        frame.trace(), [&](size_t k) { return frame.operand(k); }, arguments);
    const bool has_added = op.add_part(arguments, frame);
    stats().cpu_kernel_calls += has_added ? 1 : 0;
    return has_added;
  });
  return axes;
}

std::optional<int64_t> OwnCall::column_dim(const CallStep& call) const {
  if (!op_.column_dim || call.results[0].buffer < 0 || !op_.suits(call.operands, std::mem_fn(&Sym::hint)))
    return std::nullopt;
  return c10::maybe_wrap_dim(*op_.column_dim, call.results[0].dim());
}

}  // namespace braid
