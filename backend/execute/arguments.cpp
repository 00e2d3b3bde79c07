#include "backend/execute/arguments.h"

#include <ATen/ScalarOps.h>

#include <bit>

namespace braid {
namespace {

c10::Scalar scalar_from(int64_t bits, c10::ScalarType dtype) {
  if (c10::isFloatingType(dtype)) return std::bit_cast<double>(bits);
  return dtype == c10::kBool ? c10::Scalar(bits != 0) : c10::Scalar(bits);
}

}  // namespace

void rebuild_arguments(const Trace& trace, int position, c10::function_ref<at::Tensor(size_t)> operand_at,
                       torch::jit::Stack& stack) {
  using Kind = Argument::Kind;
  const Trace::Entry& entry = trace.entries[position];
  const Call& call = *entry.call;
  size_t operand = 0;
  size_t scalar = entry.first_scalar;
  const auto next_tensor = [&] { return operand_at(operand++); };
  const auto list_of = [&](auto list, const Argument& argument) {
    for (const bool present : argument.is_present)
      list.push_back(present ? next_tensor() : typename decltype(list)::value_type());
    return list;
  };
  stack.clear();
  for (const Argument& argument : call.arguments) {
    switch (argument.kind) {
      case Kind::Constant:
        stack.push_back(argument.constant);
        break;
      case Kind::Tensor:
        stack.emplace_back(next_tensor());
        break;
      case Kind::Tensors:
        stack.emplace_back(list_of(c10::List<at::Tensor>(), argument));
        break;
      case Kind::OptionalTensors:
        stack.emplace_back(list_of(c10::List<std::optional<at::Tensor>>(), argument));
        break;
      case Kind::Number:
        stack.emplace_back(scalar_from(trace.scalars[scalar++], argument.dtype));
        break;
      case Kind::Generator:
        stack.push_back(call.is_random ? c10::IValue(trace.generators[entry.generator]) : c10::IValue());
        break;
      case Kind::HostTensor:
        stack.emplace_back(at::detail::scalar_tensor_static(scalar_from(trace.scalars[scalar++], argument.dtype),
                                                            argument.dtype, c10::kCPU));
        if (argument.is_wrapped_number) stack.back().toTensor().unsafeGetTensorImpl()->set_wrapped_number(true);
        break;
    }
  }
}

}  // namespace braid
