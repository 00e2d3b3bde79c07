#pragma once

#include "backend/execute/builtin.h"
#include "backend/execute/implementation.h"
#include "lowering/passes/procedure.h"

namespace braid {

/// A heavy call that some of a target's implementations accept. It falls back to ATen's routine for whatever they do
/// not handle.
class ImplementedCall : public Routine {
 public:
  void run(Frame& frame) const override { atens_->run(frame); }
  const char* capture_obstacle() const final { return atens_->capture_obstacle(); }
  std::optional<int64_t> work_to_repeat(const CallStep& call) const override { return atens_->work_to_repeat(call); }

  /// It has the arguments by which the call is described.
  const std::shared_ptr<const Builtin> builtin;

 protected:
  ImplementedCall(std::shared_ptr<const Builtin> described_by, std::shared_ptr<const Routine> atens)
      : builtin(std::move(described_by)), atens_(std::move(atens)) {}

  const std::shared_ptr<const Routine> atens_;
};

template <class Call>
class TypedCall final : public ImplementedCall {
 public:
  /// Assumes: the list is not empty.
  TypedCall(ImplementationList<Call> list, std::shared_ptr<const Builtin> described_by,
            std::shared_ptr<const Routine> atens)
      : ImplementedCall(std::move(described_by), std::move(atens)), list_(std::move(list)) {}

  const Implementation<Call>& preferred() const { return *list_.front(); }
  std::string name() const override { return preferred().name; }

  std::unique_ptr<PreparedCall> prepare(const CallStep& step, c10::IntArrayRef values) const override {
    const std::optional<Call> call = Call::of(builtin->named(step));
    for (const std::shared_ptr<const Implementation<Call>>& candidate : list_) {
      // Passes may have changed its views since the list was made.
      std::unique_ptr<PreparedCall> prepared =
          call && candidate->accepts(*call) ? candidate->prepare(*call, values) : nullptr;
      if (!prepared) continue;
      prepared->computed_by = candidate->name;
      return prepared;
    }
    return nullptr;
  }

  std::optional<int64_t> column_dim(const CallStep& step) const override {
    const std::optional<Call> call = Call::of(builtin->named(step));
    return call && step.results[0].buffer >= 0 ? preferred().column_dim(*call) : std::nullopt;
  }

  bool may_go_line_by_line(const CallStep& step) const override {
    const std::optional<Call> call = Call::of(builtin->named(step));
    return call && preferred().may_go_line_by_line(*call);
  }

  /// A part that is added to a total is a call of the same kind.
  std::vector<CallAxis> axes(const CallStep& step) const override {
    std::vector<CallAxis> axes = atens_->axes(step);
    for (CallAxis& axis : axes) {
      if (!axis.summation) continue;
      Summation& sum = *axis.summation;
      sum.add = std::make_shared<TypedCall>(list_, builtin->adding_to_total(sum.has_start), sum.add);
    }
    return axes;
  }

 private:
  ImplementationList<Call> list_;
};

/// Null unless one of the implementations accepts the builtin with these arguments.
std::shared_ptr<const Routine> implement(const Implementations& implementations, const calls::NamedArguments& arguments,
                                         const std::shared_ptr<const Builtin>& builtin);

/// Nothing unless the operation is of this kind, and an implementation accepts it.
template <class Call>
std::optional<Call> implemented_as(const Operation& operation) {
  const auto* typed = dynamic_cast<const TypedCall<Call>*>(operation.implemented.get());
  return typed != nullptr ? Call::of(typed->builtin->named(operation)) : std::nullopt;
}

/// Null unless the step is a call of a declared op, whose shape rule has accepted its arguments.
std::shared_ptr<const Builtin> builtin_of(const Step& step);

/// The same for an operation that no pattern has taken.
std::shared_ptr<const Builtin> builtin_of(const Operation& operation);

/// Nothing unless the operation is such a call, of this kind.
template <class Call>
std::optional<Call> described_as(const Operation& operation) {
  const std::shared_ptr<const Builtin> builtin = builtin_of(operation);
  return builtin ? Call::of(builtin->named(operation)) : std::nullopt;
}

/// Nothing unless the step is such a call, of this kind.
template <class Call>
std::optional<Call> described_as(const Step& step) {
  const std::shared_ptr<const Builtin> builtin = builtin_of(step);
  return builtin ? Call::of(builtin->named(std::get<CallStep>(step))) : std::nullopt;
}

}  // namespace braid
