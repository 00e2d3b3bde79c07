#pragma once

#include "lowering/codegen/codegen.h"

namespace braid {

/// The kernel that follows a call, with its arguments for one run, so that the routine can apply it to each part of its
/// result while that is in cache.
class Epilogue {
 public:
  using Pointers = c10::SmallVector<void*, 32>;

  /// One that does nothing.
  Epilogue() = default;
  /// Pointers into a buffer whose address is not known yet. Each is null, and is listed by its index with its offset.
  using Unplaced = c10::SmallVector<std::pair<size_t, int64_t>, 2>;
  Epilogue(const Executable& kernel, Pointers pointers, Unplaced unplaced, c10::IntArrayRef values,
           const int64_t* scalars)
      : kernel_(&kernel),
        pointers_(std::move(pointers)),
        unplaced_(std::move(unplaced)),
        values_(values),
        scalars_(scalars) {}

  /// The same, with that buffer at this address.
  Epilogue with_buffer_at(char* start) const {
    Epilogue placed = *this;
    for (const auto& [pointer, offset] : unplaced_) placed.pointers_[pointer] = start + offset;
    return placed;
  }

  /// Any thread may call it, for parts that do not overlap.
  void apply(const Part& part) const {
    if (kernel_ != nullptr) kernel_->run_part({pointers_, values_, scalars_}, part);
  }

 private:
  const Executable* kernel_ = nullptr;
  Pointers pointers_;
  Unplaced unplaced_;
  c10::IntArrayRef values_;
  const int64_t* scalars_ = nullptr;
};

}  // namespace braid
