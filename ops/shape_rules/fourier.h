#pragma once

#include "ops/layout.h"

namespace braid::shape {

/// The layout of one pass of a Fourier transform, from the input's strides and the result's sizes.
///
/// The dimensions of the batch, and then those of a signal, keep the order of their strides in the input. A dimension
/// that is halved or doubled is the last in `dims`, and comes last whatever its stride.
Layout transformed(c10::IntArrayRef strides, c10::IntArrayRef sizes, c10::IntArrayRef dims, bool has_real_side);

}  // namespace braid::shape
