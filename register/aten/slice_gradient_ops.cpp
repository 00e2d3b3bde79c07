// The ops through which backward pads the gradients of slices and adds them up: see backend/record/slice_gradients.h.

#include <ATen/ops/select_backward_compositeexplicitautogradnonfunctional_dispatch.h>
#include <ATen/ops/slice_backward_compositeexplicitautograd_dispatch.h>
#include <torch/csrc/autograd/graph_task.h>

#include "backend/record/slice_gradients.h"
#include "ops/generated_nodes.h"
#include "register/aten/record_call.h"
#include "register/registrations.h"

namespace braid {
namespace {

/// Outside backward they may have any arguments, whose errors are ATen's to raise.
bool is_called_by_backward() { return torch::autograd::get_current_graph_task_id() >= 0; }

/// Nothing unless the gradient has the sizes of that slice.
std::optional<Slice> slice_for(const at::Tensor& gradient, c10::IntArrayRef sizes, Slice slice) {
  slice.dim += slice.dim < 0 ? std::ssize(sizes) : 0;
  if (!is_called_by_backward() || slice.dim < 0 || slice.dim >= std::ssize(sizes) || slice.step <= 0)
    return std::nullopt;
  const int64_t size = sizes[slice.dim];
  for (int64_t* end : {&slice.begin, &slice.end}) *end = std::clamp<int64_t>(*end < 0 ? *end + size : *end, 0, size);
  c10::DimVector expected(sizes);
  expected[slice.dim] = slice.end > slice.begin ? (slice.end - slice.begin - 1) / slice.step + 1 : 0;
  return gradient.sizes() == c10::IntArrayRef(expected) && !gradient._is_zerotensor() ? std::optional(slice)
                                                                                      : std::nullopt;
}

at::Tensor select_gradient(const at::Tensor& gradient, c10::IntArrayRef sizes, int64_t dim, int64_t index) {
  if (gradient.dim() + 1 == std::ssize(sizes) && -std::ssize(sizes) <= dim && dim < std::ssize(sizes) &&
      index < INT64_MAX) {
    const at::Tensor of_slice = gradient.unsqueeze(dim);
    if (const auto slice = slice_for(of_slice, sizes, {dim, index, index == -1 ? INT64_MAX : index + 1, 1}))
      return pad_slice_gradient(of_slice, sizes, *slice);
  }
  return at::compositeexplicitautogradnonfunctional::select_backward(gradient, sizes, dim, index);
}

at::Tensor slice_gradient(const at::Tensor& gradient, c10::IntArrayRef sizes, int64_t dim, int64_t begin, int64_t end,
                          int64_t step) {
  if (const auto slice = slice_for(gradient, sizes, {dim, begin, end, step}))
    return pad_slice_gradient(gradient, sizes, *slice);
  return at::compositeexplicitautograd::slice_backward(gradient, sizes, dim, begin, end, step);
}

at::Tensor& add_in_place(at::Tensor& self, const at::Tensor& other, const c10::Scalar& alpha) {
  const auto add = [](at::Tensor& total, const at::Tensor& addend) {
    record_call<at::Tensor&>(nodes::AddTensor::in_place(), total, addend, c10::Scalar(1));
  };
  if (is_called_by_backward() && alpha.isIntegral(/*includeBool=*/false) && alpha.equal(1) &&
      add_slice_gradient(self, other, add))
    return self;
  return record_call<at::Tensor&>(nodes::AddTensor::in_place(), self, other, alpha);
}

}  // namespace

void register_slice_gradient_ops(torch::Library& aten) {
  aten.impl("select_backward", &select_gradient);
  aten.impl("slice_backward", &slice_gradient);
  aten.impl("add_.Tensor", &add_in_place);
}

}  // namespace braid
