#pragma once

#include "backend/cpu/products/matrices.h"
#include "lowering/codegen/codegen.h"

namespace braid {

/// A factor that a prologue computes on demand, in one run. The `shape` arguments have the strides that it would have
/// had if it were stored. Any thread may use it.
class ComputedMatrix {
 public:
  /// An operand of the call that the prologue reads.
  struct Source {
    size_t operand;
    /// The byte offset for each matrix of the batch. It has size 1 if all the matrices are the same.
    Walk batch = {};
    char* start = nullptr;
  };

  ComputedMatrix() = default;
  /// The launch has no pointers. The sources must outlast the run.
  ComputedMatrix(const PrologueExecutable* executable, size_t factor, Launch launch, c10::ArrayRef<Source> sources)
      : executable_(executable), factor_(factor), launch_(launch), sources_(sources) {}

  /// Computes these rows and columns as floats in the calling thread's scratch memory, where they stay until the
  /// thread's next call. The block is contiguous in the same direction as `shape`.
  Block evaluate(const Matrices& shape, int64_t index, Range rows, Range columns) const;

  /// As Matrices::read.
  void read(const Matrices& shape, int64_t index, Range rows, Range columns, const Block& to) const;

  /// Parts that start and end at multiples of so many columns waste no work.
  int64_t column_unit(const Matrices& shape) const;

  /// As `add_rows_in_passes`, for a part of this right factor, and with the same bits. The sums must start at 0. With
  /// more than kMostFewRows rows, `left` and `sums` must be padded to a multiple of that.
  void add_few_rows(const Matrices& shape, int64_t index, Destination left, int64_t rows, Range terms, Range columns,
                    Destination sums) const;

 private:
  using Pointers = c10::SmallVector<void*, 16>;

  /// Fills `pointers`, to which the returned launch refers.
  Launch launch_for(const Matrices& shape, int64_t index, Pointers& pointers) const;

  const PrologueExecutable* executable_ = nullptr;
  size_t factor_ = 0;
  Launch launch_{};
  c10::ArrayRef<Source> sources_;
};

}  // namespace braid
