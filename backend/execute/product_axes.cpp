#include "backend/execute/product_axes.h"

#include "backend/calls/product.h"
#include "backend/execute/frame.h"
#include "backend/execute/summations.h"

namespace braid {
namespace {

std::shared_ptr<const Routine> adding_routine(const std::shared_ptr<const Builtin>& adding) {
  const auto run = [adding](Frame& frame) {
    frame.leave_to_aten();
    const calls::Product part = calls::Product::of(adding->named(frame.call())).value();
    const at::Tensor total = frame.tensor(part.result);
    const at::Tensor left = frame.tensor(part.left).to(total.scalar_type());
    const at::Tensor right = frame.tensor(part.right).to(total.scalar_type());
    part.is_batched() ? total.baddbmm_(left, right) : total.addmm_(left, right);
  };
  return std::make_shared<FunctionRoutine>(adding->name(), run,
                                           [adding](const CallStep& call) { return axes_of_product(*adding, call); });
}

}  // namespace

std::vector<CallAxis> axes_of_product(const Builtin& builtin, const CallStep& call) {
  const std::optional<calls::Product> described = calls::Product::of(builtin.named(call));
  if (!described) return {};
  const calls::Product& product = *described;
  const int64_t rank = product.result.dim();
  std::vector<CallAxis> axes;
  const auto add_axis = [&](int64_t of_left, int64_t of_right, int64_t of_result) {
    int64_t of_bias = product.bias != nullptr ? of_result - (rank - product.bias->dim()) : kUncut;
    if (of_bias < 0 || product.bias->sizes[of_bias].is(1)) of_bias = kUncut;
    axes.push_back(axis_through(
        call,
        {{&product.left, of_left}, {&product.right, of_right}, {product.bias, of_bias}, {&product.result, of_result}}));
  };
  if (product.is_batched()) add_axis(0, 0, 0);
  add_axis(rank - 2, kUncut, rank - 2);
  add_axis(kUncut, rank - 1, rank - 1);
  if (!product.is_plain_sum) return axes;
  add_axis(rank - 1, rank - 2, kUncut);
  const bool has_start = product.bias != nullptr;
  if (!product.adds_to_result())
    axes.back().summation = plain_summation(call, has_start, adding_routine(builtin.adding_to_total(has_start)));
  return axes;
}

}  // namespace braid
