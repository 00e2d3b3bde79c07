#include "backend/execute/product_axes.h"

#include "backend/execute/frame.h"
#include "backend/execute/summations.h"

namespace braid {
namespace {

void add_product(Frame& frame) {
  frame.leave_to_aten();
  const at::Tensor total = frame.operand(0);
  const at::Tensor left = frame.operand(1).to(total.scalar_type()), right = frame.operand(2).to(total.scalar_type());
  if (total.dim() == 3) {
    total.baddbmm_(left, right);
  } else {
    total.addmm_(left, right);
  }
}

}  // namespace

std::vector<CallAxis> axes_of_product(const CallStep& call, bool is_plain_sum) {
  const int64_t rank = call.operands.back().view.dim();
  const bool has_bias = call.operands.size() == 3;
  std::vector<CallAxis> axes;
  const auto add_axis = [&](int64_t of_left, int64_t of_right, int64_t of_result) {
    CallAxis& axis = axes.emplace_back(CallAxis{{of_left, of_right}, {of_result}});
    if (!has_bias) return;
    const View& bias = call.operands[0].view;
    const int64_t of_bias = of_result - (rank - bias.dim());
    axis.operand_dims.insert(axis.operand_dims.begin(), of_bias < 0 || bias.sizes[of_bias].is(1) ? kUncut : of_bias);
  };
  if (rank == 3) add_axis(0, 0, 0);
  add_axis(rank - 2, kUncut, rank - 2);
  add_axis(kUncut, rank - 1, rank - 1);
  if (!is_plain_sum) return axes;
  add_axis(rank - 1, rank - 2, kUncut);
  if (call.operands[0].is_written) return axes;  // it is adding to a total already
  const auto own_axes = [](const CallStep& adding) { return axes_of_product(adding, /*is_plain_sum=*/true); };
  axes.back().summation =
      plain_summation(call, has_bias, std::make_shared<FunctionRoutine>(call.routine->name(), add_product, own_axes));
  return axes;
}

}  // namespace braid
