#pragma once

#include <ATen/core/ivalue.h>

/// The tensors in boxed values. These go by a list's elements and never by its type, which depends on who made the
/// list: IValue::isOptionalTensorList is false for TorchScript's.
namespace braid {

/// Visits each defined tensor, in lists of any depth too.
template <class Visit>
void for_each_tensor(c10::ArrayRef<c10::IValue> values, const Visit& visit) {
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
    if (value.isList()) for_each_tensor(value.toListRef(), visit);
  }
}

/// Converts each defined tensor. Lists are copied, at any depth.
template <class Convert>
c10::IValue map_tensors(const c10::IValue& value, const Convert& convert) {
  if (value.isTensor() && value.toTensor().defined()) return convert(value.toTensor());
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& element : value.toListRef()) list.push_back(map_tensors(element, convert));
  return list;
}

}  // namespace braid
