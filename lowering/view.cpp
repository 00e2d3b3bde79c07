#include "lowering/view.h"

#include <algorithm>
#include <numeric>

namespace braid {

AxisOrder stride_order(c10::ArrayRef<Sym> strides) {
  AxisOrder order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t axis) { return strides[axis].hint(); });
  return order;
}

bool View::empty() const {
  return std::any_of(sizes.begin(), sizes.end(), [](const Sym& size) { return size.hint() == 0; });
}

bool View::is_injective() const {
  Sym reach = 1;
  for (const size_t d : stride_order(strides)) {
    if (sizes[d].is(1)) continue;
    if (!at_most(reach, strides[d])) return false;
    reach = reach + (sizes[d] - 1) * strides[d];
  }
  return true;
}

bool View::covers(Sym bytes) const {
  return same(product(sizes) * static_cast<int64_t>(c10::elementSize(dtype)), bytes) && is_injective();
}

}  // namespace braid
