#include "lowering/view.h"

#include <algorithm>

namespace braid {

bool View::empty() const {
  return std::any_of(sizes.begin(), sizes.end(), [](const Sym& size) { return size.hint() == 0; });
}

bool View::is_injective() const {
  c10::SmallVector<int64_t, 5> order;
  for (int64_t d = 0; d < dim(); ++d) {
    if (!sizes[d].is(1)) order.push_back(d);
  }
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return strides[a].hint() < strides[b].hint(); });
  Sym reach = 1;
  for (const int64_t d : order) {
    if (!at_most(reach, strides[d])) return false;
    reach = reach + (sizes[d] - 1) * strides[d];
  }
  return true;
}

bool View::covers(Sym bytes) const {
  return same(product(sizes) * static_cast<int64_t>(c10::elementSize(dtype)), bytes) && is_injective();
}

}  // namespace braid
