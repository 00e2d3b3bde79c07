#pragma once

#include <ATen/ceil_div.h>
#include <c10/core/CPUAllocator.h>

#include "backend/cpu/vector/vector_kernels.h"

namespace braid {

/// Memory that grows to the most that has been asked of it. What it holds is lost when it does.
template <class Element>
class Scratch {
 public:
  Element* at_least(int64_t count) {
    if (count > capacity_) {
      capacity_ = 0;
      memory_.clear();
      memory_ = c10::GetDefaultCPUAllocator()->allocate(count * sizeof(Element));
      capacity_ = count;
    }
    return static_cast<Element*>(memory_.get());
  }

 private:
  c10::DataPtr memory_;
  int64_t capacity_ = 0;
};

/// A stride for rows of this many floats. An odd number of cache lines keeps the rows in different cache sets.
inline int64_t spread_row(int64_t floats) { return (at::ceil_div(floats, kLineFloats) | 1) * kLineFloats; }

}  // namespace braid
