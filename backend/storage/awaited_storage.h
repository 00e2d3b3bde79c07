#pragma once

#include <c10/core/Event.h>
#include <c10/core/Storage.h>

#include <memory>
#include <mutex>

namespace braid {

/// The end of some work on another of the GPU's streams.
class Arrival {
 public:
  explicit Arrival(c10::Event event) : event_(std::move(event)) {}
  /// Makes Braid's stream wait for it. The host does not.
  void await();

 private:
  c10::Event event_;
  std::once_flag is_awaited_;
};

/// Wraps memory that such work is still using in a Rearranged storage. Using or freeing that first awaits the work.
c10::Storage awaited_storage(c10::Storage memory, std::shared_ptr<Arrival> arrival);

}  // namespace braid
