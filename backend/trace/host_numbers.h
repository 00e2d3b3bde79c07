#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <optional>

#include "backend/trace/trace.h"

/// CUDA's memory-efficient attention keeps the seed and offset of its dropout on the host, but on the GPU while a graph
/// is captured, and its backward looks for them by the same rule. Either may be replayed without the other, so Braid
/// keeps them on the GPU, and remembers the host's numbers where it saw them: reading them back waits for the GPU.
namespace braid {

/// The number in a builtin's result, if that is one Long on the host.
std::optional<int64_t> host_number_in(const at::Tensor& result);

/// A host copy of a backing tensor of one Long. It reads the device unless the number is known.
at::Tensor on_host(const at::Tensor& backing, std::optional<int64_t> known);

/// The numbers that are known during one run of a trace.
class HostNumbers {
 public:
  /// Does nothing if the trace also writes to that slot in place.
  void note(const Trace& trace, int slot, std::optional<int64_t> number);
  std::optional<int64_t> at(int slot) const;

 private:
  std::map<int, int64_t> by_slot_;
};

}  // namespace braid
