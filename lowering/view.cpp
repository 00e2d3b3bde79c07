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

std::vector<int64_t> View::encode() const {
  std::vector<int64_t> codes{static_cast<int64_t>(dtype), is_conj ? 1 : 0, is_neg ? 1 : 0, offset.encode()};
  for (const Sym& size : sizes) codes.push_back(size.encode());
  for (const Sym& stride : strides) codes.push_back(stride.encode());
  return codes;
}

View View::decode(int buffer, c10::IntArrayRef codes) {
  View view{buffer,       static_cast<c10::ScalarType>(codes[0]), {}, {}, Tape::decode(codes[3]), codes[1] != 0,
            codes[2] != 0};
  const c10::IntArrayRef dims = codes.slice(4);
  const size_t rank = dims.size() / 2;
  for (size_t d = 0; d < rank; ++d) {
    view.sizes.push_back(Tape::decode(dims[d]));
    view.strides.push_back(Tape::decode(dims[rank + d]));
  }
  return view;
}

View View::dense(int buffer, c10::ScalarType dtype, const Syms& sizes) {
  View view{buffer, dtype, sizes, Syms(sizes.size()), 0};
  Sym stride = 1;
  for (size_t d = sizes.size(); d-- > 0;) {
    if (!sizes[d].is(1)) view.strides[d] = stride;
    stride = stride * sizes[d];
  }
  return view;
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

std::ostream& operator<<(std::ostream& out, const View& view) {
  return out << 'b' << view.buffer << ' ' << view.dtype << c10::ArrayRef<Sym>(view.sizes) << " strides "
             << c10::ArrayRef<Sym>(view.strides) << " offset " << view.offset;
}

}  // namespace braid
