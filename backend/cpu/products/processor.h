#pragma once

#include "backend/cpu/vector/vector_kernels.h"

namespace braid {

/// What Braid's own kernels need to know about the machine.
struct Processor {
  /// Null without AVX2.
  const VectorKernels* kernels;
  /// The size of one core's L2 cache, clamped to the range that the block sizes were tuned for.
  int64_t second_level_bytes;
  /// Whether `multiply_pairs` can run.
  bool multiplies_pairs;
  /// Whether `dot_bytes` can.
  bool has_vnni;
  /// oneDNN uses it for bfloat16, and is then several times as fast as any vector kernel.
  bool has_amx;
  /// MKL asks who made the processor, and takes a slow path on all but Intel's.
  bool has_tuned_mkl;
};

const Processor& processor();
/// Assumes: the processor has them.
inline const VectorKernels& kernels() { return *processor().kernels; }

}  // namespace braid
