#include "backend/cpu/calls/own_call.h"

#include <ATen/record_function.h>

#include "backend/cpu/products/processor.h"
#include "lowering/stats.h"

namespace braid {

std::string name_of_own_kernels() { return c10::str("Braid's ", kernels().name, " kernels"); }

bool OwnCall::run(Frame& frame) {
  RECORD_FUNCTION(profile_name_, c10::ArrayRef<const c10::IValue>());
  const bool has_computed = compute(frame);
  stats().cpu_kernel_calls += has_computed ? 1 : 0;
  return has_computed;
}

bool are_plain(std::initializer_list<const View*> views) {
  return std::ranges::all_of(
      views, [](const View* view) { return view == nullptr || !(view->has_math_bits() || view->empty()); });
}

bool are_plain_floats(std::initializer_list<const View*> views) {
  return are_plain(views) &&
         std::ranges::all_of(views, [](const View* view) { return view == nullptr || format_of(view->dtype); });
}

PreparedArray::PreparedArray(const View* view, c10::IntArrayRef values) : view_(view) {
  if (view == nullptr) return;
  array_.start.format = format_of(view->dtype).value();
  for (const Sym& size : view->sizes) array_.sizes.push_back(size.in(values));
  for (const Sym& stride : view->strides) array_.strides.push_back(stride.in(values));
}

const Array& PreparedArray::in(const Frame& frame) {
  if (view_ != nullptr) array_.start.data = static_cast<char*>(frame.address(*view_));
  return array_;
}

PreparedArray& PreparedArray::broadcast_to(c10::IntArrayRef sizes) {
  for (int64_t d = 0; d < array_.dim(); ++d) array_.strides[d] *= array_.sizes[d] == 1 ? 0 : 1;
  array_.strides.insert(array_.strides.begin(), sizes.size() - array_.strides.size(), 0);
  array_.sizes.assign(sizes.begin(), sizes.end());
  return *this;
}

}  // namespace braid
