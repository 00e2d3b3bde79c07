#pragma once

#include <cstdint>

#include "ops/layout.h"

/// Which random numbers ATen's dropout on CUDA gives to which elements. Nothing here calls CUDA.
namespace braid {

#define INLINE inline
#include "backend/cuda/dropout/mask_kernel.inc"
#undef INLINE

/// The text of mask_kernel.inc.
extern const char* const kMaskKernelText;

constexpr int64_t kMaskBlockThreads = 256;
/// In elements. ATen looks at no coarser alignment.
constexpr int64_t kWidestMaskGroup = 8;

/// How many neighbouring elements a thread takes at a time. `alignment` is the largest power of two, up to
/// kWidestMaskGroup, that divides the input's offset.
int64_t mask_group_width(const Layout& input, int64_t alignment);

/// The least random word that drops its element, given the probability of dropping one.
uint32_t mask_threshold(double probability, c10::ScalarType dtype);

/// The factor for the elements that are kept, or 0 if none is.
double dropout_scale(double probability, c10::ScalarType dtype);

/// How far drawing one mask advances the generator's Philox offset. The GPU runs `resident_threads` threads at once.
uint64_t mask_offset_step(int64_t elements, int64_t resident_threads);

}  // namespace braid
