#include "backend/record/complex_numbers.h"

#include <ATen/ops/complex.h>
#include <ATen/ops/result_type.h>

#include "backend/target/backing.h"

namespace braid {

bool move_complex_number_to_device(const Operator& op, torch::jit::Stack& stack) {
  const size_t count = op.schema().arguments().size();
  // A GPU's kernels take the number as an argument, and round it in their own way.
  if (!target().device().is_cpu() || !op.declared.is_fusible || count < 2 ||
      op.schema().arguments()[1].name() != "other")
    return false;
  const c10::IValue& self = torch::jit::peek(stack, 0, count);
  c10::IValue& other = torch::jit::peek(stack, 1, count);
  if (!self.isTensor() || !self.toTensor().is_privateuseone() || !other.isTensor()) return false;
  const at::Tensor &tensor = self.toTensor(), number = other.toTensor();
  if (!number.defined() || !number.unsafeGetTensorImpl()->is_wrapped_number() || !number.is_complex() ||
      tensor._is_zerotensor())
    return false;

  const BackingScope scope;  // the fills are no ops of the user's
  const c10::ScalarType dtype = at::result_type(tensor, number);
  if (dtype == c10::kComplexHalf) return false;
  const c10::complex<double> value = number.to(dtype).item().toComplexDouble();
  const auto part = [&](double of_value) {
    return tensor.new_empty({}, tensor.options().dtype(c10::toRealValueType(dtype))).fill_(of_value);
  };
  other = at::complex(part(value.real()), part(value.imag()));
  return true;
}

}  // namespace braid
