#include "backend/execute/typed_call.h"

namespace braid {

std::shared_ptr<const Routine> implement(const Implementations& implementations, const calls::NamedArguments& arguments,
                                         const std::shared_ptr<const Builtin>& builtin) {
  // Only a declared op's constants are the same in every run of a plan.
  if (builtin->op().effects.computes == Computes::Other || !builtin->op().is_declared()) return nullptr;
  std::shared_ptr<const Routine> routine;
  implementations.for_each_list([&]<class Call>(const ImplementationList<Call>& all) {
    const std::optional<Call> call = Call::of(arguments);
    if (!call) return;
    ImplementationList<Call> list = all;
    std::erase_if(list, [&](const auto& candidate) { return !candidate->accepts(*call); });
    if (!list.empty()) routine = std::make_shared<TypedCall<Call>>(std::move(list), builtin, builtin);
  });
  return routine;
}

std::shared_ptr<const Builtin> builtin_of(const Step& step) {
  const auto* call = std::get_if<CallStep>(&step);
  if (call == nullptr) return nullptr;
  if (const auto* implemented = dynamic_cast<const ImplementedCall*>(call->routine.get())) return implemented->builtin;
  auto builtin = std::dynamic_pointer_cast<const Builtin>(call->routine);
  return builtin && builtin->op().is_declared() ? builtin : nullptr;
}

std::shared_ptr<const Builtin> builtin_of(const Operation& operation) {
  auto builtin = std::dynamic_pointer_cast<const Builtin>(operation.builtin);
  return builtin && builtin->op().is_declared() && !operation.library_routine ? builtin : nullptr;
}

}  // namespace braid
