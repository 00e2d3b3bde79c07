#include "backend/calls/named_arguments.h"

#include <algorithm>

namespace braid::calls {

const Input* NamedArguments::input(std::string_view role) const {
  const std::optional<int> number = op_.argument_for(role);
  return number ? &arguments_[*number] : nullptr;
}

const c10::IValue* NamedArguments::constant(std::string_view role) const {
  return std::get_if<c10::IValue>(input(role));
}

const View* NamedArguments::view(std::string_view role) const {
  const auto* tensor = std::get_if<TensorRef>(input(role));
  return tensor != nullptr ? &operands_[tensor->operand].view : nullptr;
}

c10::SmallVector<const View*, 2> NamedArguments::views(std::string_view role) const {
  c10::SmallVector<const View*, 2> elements;
  for (const int operand : std::get<TensorListRef>(*input(role)).operands)
    elements.push_back(operand >= 0 ? &operands_[operand].view : nullptr);
  return elements;
}

/// Only the default is pinned: see Role::Alpha.
bool NamedArguments::is_one(std::string_view role) const {
  const c10::IValue* value = constant(role);
  return input(role) == nullptr || (value != nullptr && value->isInt() && value->toInt() == 1);
}

const View* NamedArguments::result(size_t index) const {
  return index < results_.size() && results_[index].buffer >= 0 ? &results_[index] : nullptr;
}

const View* NamedArguments::updated() const {
  const Operand* written = std::ranges::find_if(operands_, &Operand::is_written);
  return written != operands_.end() ? &written->view : nullptr;
}

double elements_in(const View& view, SizeOf size_of) {
  double elements = 1;
  for (const Sym& size : view.sizes) elements *= static_cast<double>(size_of(size));
  return elements;
}

}  // namespace braid::calls
