// Copies within the device, which are recorded, and to and from other devices, which happen at the call.

#include <ATen/ops/_local_scalar_dense.h>
#include <ATen/ops/_to_copy_native.h>
#include <ATen/ops/record_stream_ops.h>

#include "backend/record/immediate.h"
#include "backend/record/loan.h"
#include "backend/record/watcher.h"
#include "backend/target/backing.h"
#include "backend/target/out_of_memory.h"
#include "ops/to_copy.h"
#include "register/aten/record_call.h"
#include "register/aten/storage_ops.h"
#include "register/registrations.h"

namespace braid {
namespace {

bool is_same_view(const at::Tensor& a, const at::Tensor& b) {
  return a.is_alias_of(b) && a.storage_offset() == b.storage_offset() && Layout::of(a) == Layout::of(b);
}

/// Whether a copy to or from the host can go on after its call.
bool is_asynchronous() { return target().stream().has_value(); }

/// A copy from pageable memory has taken its values when it returns, so it need not wait for the GPU. Pinned memory is
/// read later.
bool may_skip_waiting(const at::Tensor& source) {
  return is_asynchronous() && source.is_cpu() && !target().is_pinned(source.const_data_ptr());
}

/// Any other copy needs temporaries, and the allocator keeps those of each stream apart.
bool is_one_transfer_from_pinned_memory(const at::Tensor& from, const at::Tensor& to) {
  return from.is_cpu() && Layout::of(from) == Layout::of(to) && from.is_non_overlapping_and_dense() &&
         target().is_pinned(from.const_data_ptr());
}

at::Tensor copy_from(const at::Tensor& source, const at::Tensor& destination, bool non_blocking) {
  if (source.is_privateuseone() && destination.is_privateuseone()) {
    // `x[i] += y` ends by copying a view onto itself.
    if (!is_same_view(source, destination)) record_call<const at::Tensor&>(CopyInto::op(), destination, source, false);
    return destination;
  }
  const bool is_inwards = destination.is_privateuseone();
  if (is_inwards && Watcher::current() != nullptr)
    return copy_from(Watcher::current()->constant_of(source), destination, false);
  if (is_inwards) flush_if_holding_too_much();
  Loan loan(Loan::Borrower::Aten,
            is_inwards ? "a tensor in use is overwritten from another device" : "a tensor is copied off the device",
            [] { return "reads a value, by copying a tensor off the device"; });
  const bool replaces_all =
      destination.is_non_overlapping_and_dense() && destination.nbytes() == destination.storage().nbytes();
  const at::Tensor from = loan.lend(source, Intent::Read);
  const at::Tensor to = loan.lend(destination, replaces_all ? Intent::Replace : Intent::Write);
  if (non_blocking && asks_for_overlap() && is_one_transfer_from_pinned_memory(from, to)) {
    const BackingScope scope;
    loan.return_at(target().run_on_side_stream([&] { to.copy_(from, /*non_blocking=*/true); }));
    return destination;
  }
  target().run_in_callers_order([&] {
    const BackingScope scope;
    retrying_out_of_memory([&] {
      const bool skips_waiting = !non_blocking && may_skip_waiting(from);
      // A blocking copy converts on the host, and any other on the GPU, where an overflow gives other values.
      to.copy_(skips_waiting ? from.to(to.scalar_type()) : from, non_blocking || skips_waiting);
    });
  });
  return destination;
}

at::Tensor copy_from_and_resize(const at::Tensor& source, const at::Tensor& destination) {
  destination.resize_as_(source);
  return copy_from(source, destination, false);
}

at::Tensor to_copy(const at::Tensor& self, std::optional<c10::ScalarType> dtype, std::optional<c10::Layout> layout,
                   std::optional<c10::Device> device, std::optional<bool> pin_memory, bool non_blocking,
                   std::optional<c10::MemoryFormat> format) {
  if (ToCopy::can_be_recorded(self, {dtype, layout, device, pin_memory, non_blocking, format})) {
    return record_call<at::Tensor>(ToCopy::op(), self, dtype, layout, device, pin_memory, non_blocking, format);
  }
  const OverwrittenTensors by_the_copy;
  return at::native::_to_copy(self, dtype, layout, device, pin_memory, non_blocking && is_asynchronous(), format);
}

c10::Scalar local_scalar_dense(const at::Tensor& self) {
  Loan loan(Loan::Borrower::Aten, "a value is read",
            [] { return "reads a value, as item() or an `if` on a tensor does"; });
  const at::Tensor backing = loan.lend(self, Intent::Read);
  const BackingScope scope;
  return at::_local_scalar_dense(backing);
}

void note_recorded_stream(c10::DispatchKeySet keys, at::Tensor& self, c10::Stream stream) {
  note_use_on(stream);
  at::_ops::record_stream::redispatch(keys.remove(c10::DispatchKey::BackendSelect), self, stream);
}

}  // namespace

void register_copy_ops(torch::Library& aten) {
  if (target().traits.is_asynchronous)
    library_for("aten", c10::DispatchKey::BackendSelect).impl("record_stream", &note_recorded_stream);
  aten.impl("_copy_from", &copy_from);
  aten.impl("_copy_from_and_resize", &copy_from_and_resize);
  aten.impl("_to_copy", &to_copy);
  aten.impl("_local_scalar_dense", &local_scalar_dense);
  // The fallbacks of these keys resolve their bit with a copy, which would come back here without end.
  for (const c10::DispatchKey key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    library_for("aten", key).impl("_copy_from", torch::CppFunction::makeFallthrough());
  }
}

}  // namespace braid
