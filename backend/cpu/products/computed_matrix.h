#pragma once

#include "backend/cpu/products/matrices.h"
#include "lowering/codegen/codegen.h"

namespace braid {

/// A factor that has a prologue in place of memory, in one run. Its Matrices have the strides that it would have had.
/// Any thread may use it.
class ComputedMatrix {
 public:
  /// An operand of the call that the prologue reads.
  struct Source {
    size_t operand;
    /// In bytes. It has one element if all the matrices of the batch are the same.
    Walk batch = {};
    char* start = nullptr;
  };

  ComputedMatrix() = default;
  /// The launch has no pointers. The sources must outlast the run.
  ComputedMatrix(const PrologueExecutable* executable, size_t factor, Launch launch, c10::ArrayRef<Source> sources)
      : executable_(executable), factor_(factor), launch_(launch), sources_(sources) {}

  /// Floats in the calling thread's scratch memory, which hold that part until the thread's next call. They start with
  /// the part, and are adjacent in the direction in which `shape` is.
  Block evaluate(const Matrices& shape, int64_t index, Range rows, Range columns) const;

  /// As Matrices::read.
  void read(const Matrices& shape, int64_t index, Range rows, Range columns, const Block& to) const;

  /// Parts that start and end at multiples of so many columns waste no work.
  int64_t column_unit(const Matrices& shape) const;

  /// As `add_rows_in_passes`, for a part of the right factor, and with its bits. The sums must be 0. With more than one
  /// pass, they and the left factor need rows to fill the last.
  void add_few_rows(const Matrices& shape, int64_t index, Destination left, int64_t rows, Range terms, Range columns,
                    Destination sums) const;

 private:
  using Pointers = c10::SmallVector<void*, 16>;

  /// It refers to the pointers, which it fills.
  Launch launch_for(const Matrices& shape, int64_t index, Pointers& pointers) const;

  const PrologueExecutable* executable_ = nullptr;
  size_t factor_ = 0;
  Launch launch_{};
  c10::ArrayRef<Source> sources_;
};

}  // namespace braid
