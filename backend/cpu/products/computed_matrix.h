#pragma once

#include "backend/cpu/products/matrices.h"
#include "lowering/codegen/codegen.h"

namespace braid {

/// A factor that has a prologue in place of memory, in one run. Its Matrices have the strides that it would have had.
/// Any thread may use it.
class ComputedMatrix {
 public:
  ComputedMatrix() = default;
  ComputedMatrix(const PrologueExecutable* executable, Launch launch) : executable_(executable), launch_(launch) {}

  /// Floats in the calling thread's scratch memory, which hold that part until the thread's next call. They start with
  /// the part, and are adjacent in the direction in which `shape` is.
  Block evaluate(const Matrices& shape, Range rows, Range columns) const;

  /// As Matrices::read.
  void read(const Matrices& shape, Range rows, Range columns, const Block& to) const;

  /// Parts that start and end at multiples of so many columns waste no work.
  int64_t column_unit(const Matrices& shape) const;

  /// As VectorKernels::add_few_rows, for a part of the right factor, and with its bits.
  void add_few_rows(const Matrices& shape, Destination left, int64_t rows, Range terms, Range columns,
                    Destination sums) const;

 private:
  const PrologueExecutable* executable_ = nullptr;
  Launch launch_{};
};

}  // namespace braid
