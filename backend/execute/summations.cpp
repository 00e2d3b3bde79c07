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

CallAxis axis_through(const CallStep& call, c10::ArrayRef<std::pair<const View*, int64_t>> cuts) {
  const auto dim_of = [&](const View& view) {
    const auto* cut = std::ranges::find(cuts, &view, &std::pair<const View*, int64_t>::first);
    return cut != cuts.end() ? cut->second : kUncut;
  };
  CallAxis axis;
  for (const Operand& operand : call.operands) axis.operand_dims.push_back(dim_of(operand.view));
  for (const View& result : call.results) axis.result_dims.push_back(dim_of(result));
  return axis;
}

}  // namespace braid
