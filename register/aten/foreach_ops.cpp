#include <ATen/ScalarOps.h>

#include "backend/record/first_call.h"
#include "register/aten/tracers.h"
#include "register/registrations.h"

namespace braid {
namespace {

/// Records a _foreach_ op as one op for each tensor, so that all of an optimizer's passes over a parameter fuse.
class ForeachKernel final : public c10::OperatorKernel {
 public:
  /// Arguments pair up by name, or else by place.
  ForeachKernel(const c10::FunctionSchema& foreach, const Operator& each) : each_(each) {
    for (size_t i = 0; i < each.schema().arguments().size(); ++i) {
      std::optional<int> source = foreach.argumentIndexWithName(each.schema().arguments()[i].name());
      if (!source && i < foreach.arguments().size() &&
          !each.schema().argumentIndexWithName(foreach.arguments()[i].name())) {
        source = static_cast<int>(i);
      }
      sources_.push_back(source);
    }
  }

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) {
    if (decomposes_for_tracer(handle)) return call_composite(handle, *stack);
    const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, handle.schema().arguments().size());
    const size_t count = arguments[0].toListRef().size();
    TORCH_CHECK(count > 0, "Tensor list must have at least one tensor.");
    for (const c10::IValue& argument : arguments) {
      TORCH_CHECK(!argument.isList() || argument.toListRef().size() == count,
                  "Tensor lists must have the same number of tensors, got ", count, " and ",
                  argument.toListRef().size());
      TORCH_CHECK(!argument.isTensor() || argument.toTensor().dim() == 0,
                  "scalar tensor expected to be 0 dim but it has ", argument.toTensor().dim(), " dimensions");
    }
    wrap_numbers(*stack, arguments.size());
    c10::List<at::Tensor> results;
    for (size_t k = 0; k < count; ++k) call_one(arguments, k, results);
    torch::jit::drop(*stack, arguments.size());
    if (!each_.declared.is_in_place) stack->emplace_back(std::move(results));
  }

 private:
  /// Where the op takes a tensor for a number, it gets the number as Python would pass it.
  void wrap_numbers(torch::jit::Stack& stack, size_t count) const {
    const auto wrapped = [](const c10::IValue& number) { return at::native::wrapped_scalar_tensor(number.toScalar()); };
    for (size_t i = 0; i < sources_.size(); ++i) {
      if (!sources_[i] || each_.schema().arguments()[i].type()->kind() != c10::TypeKind::TensorType) continue;
      c10::IValue& given = torch::jit::peek(stack, *sources_[i], count);
      if (given.isScalar()) given = wrapped(given);
      if (given.isList() && given.toListRef()[0].isScalar()) given = c10::fmap(given.toListRef(), wrapped);
    }
  }

  void call_one(c10::ArrayRef<c10::IValue> arguments, size_t k, c10::List<at::Tensor>& outputs) const {
    c10::SmallVector<const c10::IValue*, 6> values;
    for (size_t i = 0; i < sources_.size(); ++i) {
      const c10::IValue& given =
          sources_[i] ? arguments[*sources_[i]] : each_.schema().arguments()[i].default_value().value();
      values.push_back(sources_[i] && given.isList() ? &given.toListRef()[k] : &given);
    }
    const at::Tensor& self = values[0]->toTensor();
    Signature signature(each_);
    signature.is_of_list = true;
    for (const c10::IValue* value : values) signature.add(*value);
    Results results;
    const Recorded outcome = self.is_privateuseone() ? try_record(signature, results) : Recorded();
    if (outcome != Recorded::Yes) {
      torch::jit::Stack single;
      for (const c10::IValue* value : values) single.push_back(*value);
      // The lists may mix devices.
      if (self.is_privateuseone()) {
        call_slowly(signature, outcome, single);
      } else {
        each_.handle.callBoxed(single);
      }
      results.assign(1, single[0]);
    }
    if (!each_.declared.is_in_place) {
      outputs.push_back(std::move(results[0]).toTensor());
    } else if (self.is_privateuseone()) {
      self.unsafeGetTensorImpl()->bump_version();  // for _foreach_ ops, that falls to the kernel
    }
  }

  const Operator& each_;
  std::vector<std::optional<int>> sources_;
};

}  // namespace

void register_foreach(torch::Library& aten, const char* name, const Operator& each) {
  const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchema(torch::jit::parseName(c10::str("aten::", name))).value();
  aten.impl(name, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<ForeachKernel>(op.schema(), each)));
}

}  // namespace braid
