#pragma once

#include <tuple>

#include "backend/record/first_call.h"
#include "register/aten/tracers.h"

namespace braid {
namespace detail {

template <class Result>
Result unbox_results(c10::IValue* values) {
  if constexpr (std::is_same_v<Result, at::Tensor>) {
    return std::move(*values).toTensor();
  } else {
    Result results;
    std::apply([&]<class... Types>(Types&... each) { ((each = std::move(*values++).to<Types>()), ...); }, results);
    return results;
  }
}

}  // namespace detail

/// The body of an unboxed kernel. Arguments are boxed only if the call cannot be recorded straight away.
template <class Result, class First, class... Rest>
C10_NOINLINE Result record_call(const Operator& op, First& first, const Rest&... rest) {
  Signature signature(op);
  signature.add(first);
  (signature.add(rest), ...);
  Results results;
  torch::jit::Stack stack;
  // torch.jit.trace records every fusible op whole, so most calls can skip this check.
  const bool decomposes = !op.declared.is_fusible && decomposes_for_tracer(op.handle);
  const Recorded outcome = decomposes ? Recorded() : try_record(signature, results);
  if (outcome != Recorded::Yes) {
    torch::jit::push(stack, first, rest...);
    if (decomposes) {
      call_composite(op.handle, stack);
    } else {
      call_slowly(signature, outcome, stack);
    }
  }
  if constexpr (std::is_reference_v<Result>) {
    return first;
  } else {
    return detail::unbox_results<Result>(outcome == Recorded::Yes ? results.data() : stack.data());
  }
}

}  // namespace braid
