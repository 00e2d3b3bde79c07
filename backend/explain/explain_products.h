#pragma once

#include "backend/trace/trace.h"

namespace braid {

/// The multiplications and additions of a matrix product, a convolution, attention, or the gradients of the last two,
/// as the textbook computes them. Attention counts every score, masked or not. For any other op it is 0.
double operations_of_product(const Trace& trace, int64_t position);

}  // namespace braid
