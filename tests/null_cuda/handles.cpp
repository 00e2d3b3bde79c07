#include "handles.h"

#include "captures.h"
#include "memory.h"
#include "values.h"

namespace null_cuda {

int make_handle(Handle** handle) {
  return status_of(context_call([&] {
    check_unsafe_call();
    *handle = new Handle;
  }));
}

int library_call(long& counter, const char* name, cudaStream_t stream, const std::vector<const void*>& addresses) {
  const auto launch_kernel = [&] {
    require(stream_of(stream).device == current_device(), cudaErrorInvalidResourceHandle);
    for (const void* address : addresses) {
      if (address != nullptr) check_device_range(address, 0);
    }
    submit(stream_of(stream), {counter, name, &forget_values, addresses});
  };
  return status_of(context_call(launch_kernel, name));
}

}  // namespace null_cuda
