#pragma once

#include <c10/core/Storage.h>

namespace braid {

/// Gives a braid storage a new size, keeping as much of its contents as fits. If that throws, nothing has changed.
void resize_storage(const c10::Storage& storage, size_t bytes);

/// While one exists, deterministic mode does not fill this thread's new tensors. A fill is recorded, so a copy from
/// another device into such a tensor would have to flush.
class OverwrittenTensors {
 public:
  OverwrittenTensors();
  OverwrittenTensors(const OverwrittenTensors&) = delete;
  OverwrittenTensors& operator=(const OverwrittenTensors&) = delete;
  ~OverwrittenTensors();

 private:
  bool outer_;
};

}  // namespace braid
