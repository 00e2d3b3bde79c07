#pragma once

// What differs between the torch releases that Braid builds with. No other file tests the release.

#include <ATen/TensorIterator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace braid {

/// BACKEND_DEFAULT, which torch 2.16 calls TIMING and combines with other flags as a bit.
constexpr auto kTimingEvent = static_cast<c10::EventFlag>(1);
inline bool asks_for_timing(c10::EventFlag flag) {
  return (static_cast<unsigned>(flag) & static_cast<unsigned>(kTimingEvent)) != 0;
}

/// Whether nothing else holds the storage, apart from a Python object of its own that nothing holds. In a release that
/// cannot tell, such an object counts as a holder.
template <class Storage>
bool is_last_reference(const Storage& storage) {
  const auto* python = storage.unsafeGetStorageImpl()->pyobj_slot();
  if constexpr (requires { python->has_unique_reference(); }) {
    if (storage.use_count() == 2) return python->has_unique_reference();
  }
  return storage.use_count() == 1;
}

/// A TensorIterator that makes its own outputs. Releases with named tensors, such as 2.11, also pass their names.
struct IteratorWithOwnOutputs : at::TensorIteratorBase {
  /// Afterwards, maybe_get_output must return it.
  virtual void make_output(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::TensorOptions options) = 0;

#if __has_include(<ATen/core/Dimname.h>)
  void set_output_raw_strided(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                              c10::TensorOptions options, at::DimnameList names) final {
    make_output(sizes, strides, options);
    TensorIteratorBase::set_output_raw_strided(index, sizes, strides, options, names);
  }
#else
  void set_output_raw_strided(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                              c10::TensorOptions options) final {
    make_output(sizes, strides, options);
    TensorIteratorBase::set_output_raw_strided(index, sizes, strides, options);
  }
#endif
};

}  // namespace braid
