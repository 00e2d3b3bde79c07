#include "backend/trace/host_numbers.h"

#include <ATen/ops/scalar_tensor.h>

namespace braid {

std::optional<int64_t> host_number_in(const at::Tensor& result) {
  const bool is_number = result.is_cpu() && result.dim() == 0 && result.scalar_type() == c10::kLong;
  return is_number ? std::optional(*result.const_data_ptr<int64_t>()) : std::nullopt;
}

at::Tensor on_host(const at::Tensor& backing, std::optional<int64_t> known) {
  return known ? at::scalar_tensor(*known, c10::kLong) : backing.cpu();
}

void HostNumbers::note(const Trace& trace, int slot, std::optional<int64_t> number) {
  if (number && !trace.writes_in_place(slot)) by_slot_[slot] = *number;
}

std::optional<int64_t> HostNumbers::at(int slot) const {
  const auto found = by_slot_.find(slot);
  return found == by_slot_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace braid
