#pragma once

#include <ATen/Parallel.h>

#include "lowering/codegen/cpu/subnormals.h"

namespace braid {

/// Every thread treats subnormals as the caller does, or an element's value would depend on which one computed it.
template <class Work>
void share_out(int64_t count, int64_t grain, const Work& work) {
  at::parallel_for(0, count, grain, [&, callers_mode = subnormal_mode()](int64_t begin, int64_t end) {
    const unsigned own_mode = subnormal_mode();
    set_subnormal_mode(callers_mode);
    work(begin, end);
    set_subnormal_mode(own_mode);
  });
}

}  // namespace braid
