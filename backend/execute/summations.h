#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "lowering/routine.h"

/// The routines with which the parts of a call add up: see Summation.
namespace braid {

/// A routine that is just a function.
class FunctionRoutine final : public Routine {
 public:
  using Axes = std::function<std::vector<CallAxis>(const CallStep&)>;

  FunctionRoutine(std::string name, std::function<void(Frame&)> run, Axes axes = {}, const char* obstacle = nullptr)
      : name_(std::move(name)), run_(std::move(run)), axes_(std::move(axes)), obstacle_(obstacle) {}

  std::string name() const override { return name_; }
  void run(Frame& frame) const override { run_(frame); }
  const char* capture_obstacle() const override { return obstacle_; }
  std::vector<CallAxis> axes(const CallStep& call) const override {
    return axes_ ? axes_(call) : std::vector<CallAxis>();
  }

 private:
  std::string name_;
  std::function<void(Frame&)> run_;
  Axes axes_;
  const char* obstacle_;
};

/// One total, in the precision that eager sums the call's dtype in.
Summation plain_summation(const CallStep& call, bool has_start, std::shared_ptr<const Routine> add);

/// The tensor that a Summation::close routine writes.
at::Tensor destination_of(const Frame& frame);

/// Makes a CallAxis from the views that are cut, each with its dimension. The call's other views get kUncut.
CallAxis axis_through(const CallStep& call, c10::ArrayRef<std::pair<const View*, int64_t>> cuts);

}  // namespace braid
