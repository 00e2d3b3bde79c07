#include "backend/execute/summations.h"

#include <ATen/OpMathType.h>

#include "backend/execute/frame.h"

namespace braid {
namespace {

void open_total(Frame& frame) {
  frame.leave_to_aten();
  if (frame.call().operands.empty()) {
    frame.result(0).zero_();
  } else {
    frame.result(0).copy_(frame.operand(0));
  }
}

void close_total(Frame& frame) {
  frame.leave_to_aten();
  destination_of(frame).copy_(frame.operand(frame.call().operands.size() - 1));
}

}  // namespace

at::Tensor destination_of(const Frame& frame) { return frame.wants(0) ? frame.result(0) : frame.operand(0); }

Summation plain_summation(const CallStep& call, bool has_start, std::shared_ptr<const Routine> add) {
  const c10::ScalarType dtype = (call.results[0].buffer >= 0 ? call.results[0] : call.operands[0].view).dtype;
  return {has_start,
          {at::toOpMathType(dtype)},
          std::make_shared<FunctionRoutine>("the start of a total", open_total),
          std::move(add),
          std::make_shared<FunctionRoutine>("the end of a total", close_total)};
}

void try_first_to_add(std::vector<CallAxis>& axes, const std::string& name, const std::function<bool(Frame&)>& add) {
  for (CallAxis& axis : axes) {
    if (!axis.summation) continue;
    const std::shared_ptr<const Routine> own = axis.summation->add;
    const auto run = [add, own](Frame& frame) {
      if (!add(frame)) own->run(frame);
    };
    axis.summation->add = std::make_shared<FunctionRoutine>(
        name, run, [own](const CallStep& call) { return own->axes(call); }, own->capture_obstacle());
  }
}

}  // namespace braid
