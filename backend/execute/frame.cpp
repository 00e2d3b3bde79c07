#include "backend/execute/frame.h"

#include "backend/storage/gapped_storage.h"
#include "backend/storage/lazy_buffer.h"
#include "backend/storage/rearranged.h"
#include "backend/target/target.h"

namespace braid {

/// The stride of a dimension of size 1 addresses nothing, so no plan depends on it. ATen still looks at it to choose a
/// memory format or a kernel, and gets the one that was recorded in this run.
Layout Frame::layout_of(const View& view, const Layout* recorded) const {
  const bool is_like_recorded = recorded != nullptr && recorded->sizes.size() == view.sizes.size();
  Layout layout{view.dtype, {}, {}, view.is_conj, view.is_neg};
  for (size_t d = 0; d < view.sizes.size(); ++d) {
    layout.sizes.push_back(view.sizes[d].in(execution_.values()));
    layout.strides.push_back(is_like_recorded && view.sizes[d].is(1) ? recorded->strides[d]
                                                                     : view.strides[d].in(execution_.values()));
  }
  return layout;
}

at::Tensor Frame::tensor_of(const View& view, const Layout* recorded) const {
  return tensor_on(execution_.ensure(view.buffer), layout_of(view, recorded), view.offset.in(execution_.values()));
}

const Layout* Frame::recorded_result(size_t index) const {
  const Call& call = recorded();
  const bool is_fresh = index < call.returns.size() && call.returns[index].kind == Return::Kind::Fresh;
  return is_fresh ? &call.results[call.returns[index].index] : nullptr;
}

at::Tensor Frame::operand(size_t index) const {
  const std::vector<Layout>& operands = recorded().operands;
  return tensor_of(call_.operands[index].view, index < operands.size() ? &operands[index] : nullptr);
}

at::Tensor Frame::operand_across_gaps(size_t index) const {
  const View& view = call_.operands[index].view;
  const c10::Storage& storage = execution_.storage(view.buffer);
  if (!is_rearranged(storage)) return operand(index);
  return tensor_across_gaps(storage, layout_of(view, &recorded().operands[index]), view.offset.in(execution_.values()));
}

at::Tensor Frame::operand_as_recorded(size_t index) const {
  at::Tensor tensor = operand(index);
  const std::vector<Layout>& operands = recorded().operands;
  if (index >= operands.size() || call_.operands[index].is_written) return tensor;
  const Layout& wanted = operands[index];
  const bool is_moved =
      tensor.sizes() == c10::IntArrayRef(wanted.sizes) && tensor.strides() != c10::IntArrayRef(wanted.strides);
  if (!is_moved || !wanted.fills(wanted.storage_bytes())) return tensor;
  return tensor_on(target().allocate(wanted.storage_bytes()), wanted, 0).copy_(tensor);
}

at::Tensor Frame::tensor(const View& view) const {
  for (size_t index = 0; index < call_.operands.size(); ++index) {
    if (&call_.operands[index].view == &view) return operand(index);
  }
  return result(&view - call_.results.data());
}

at::Tensor Frame::result(size_t index) const { return tensor_of(call_.results[index], recorded_result(index)); }

Epilogue Frame::take_epilogue() {
  if (epilogue_ == nullptr) return {};
  has_given_epilogue_ = true;
  return execution_.as_epilogue(*epilogue_);
}

void Frame::keep_result(size_t index, const at::Tensor& made) const {
  const View& view = call_.results[index];
  const Layout planned = layout_of(view);
  TORCH_CHECK(made.defined() && made.sizes() == c10::IntArrayRef(planned.sizes) && made.scalar_type() == planned.dtype,
              "braid: the result's shape or dtype differs from that of an earlier call with the same metadata");
  const int64_t buffer_bytes = execution_.plan().buffers[view.buffer].bytes.in(execution_.values());
  const bool can_be_the_buffer = made.device().type() == target().traits.device_type &&
                                 made.storage().use_count() == 1 &&
                                 std::cmp_greater_equal(made.storage().nbytes(), buffer_bytes);
  bool is_as_planned = can_be_the_buffer && made.storage_offset() == view.offset.in(execution_.values()) &&
                       made.is_conj() == planned.is_conj && made.is_neg() == planned.is_neg;
  for (size_t d = 0; d < planned.sizes.size(); ++d)
    is_as_planned = is_as_planned && (planned.sizes[d] <= 1 || made.strides()[d] == planned.strides[d]);
  // A CUDA graph's outputs have their places before it runs.
  c10::Storage& place = execution_.storage(view.buffer);
  if (is_as_planned && !place) {
    place = made.storage();
  } else {
    result(index).copy_(made, /*non_blocking=*/true);
  }
}

}  // namespace braid
