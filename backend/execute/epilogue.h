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
  Epilogue(const Executable& kernel, Pointers pointers, c10::IntArrayRef values, const int64_t* scalars)
      : kernel_(&kernel), pointers_(std::move(pointers)), values_(values), scalars_(scalars) {}

  /// Any thread may call it, for parts that do not overlap.
  void apply(const Part& part) const {
    if (kernel_ != nullptr) kernel_->run_part({pointers_, values_, scalars_}, part);
  }

 private:
  const Executable* kernel_ = nullptr;
  Pointers pointers_;
  c10::IntArrayRef values_;
  const int64_t* scalars_ = nullptr;
};

}  // namespace braid
