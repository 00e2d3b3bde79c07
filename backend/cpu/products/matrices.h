#pragma once

#include <algorithm>

#include "backend/cpu/products/array.h"
#include "backend/cpu/products/processor.h"

namespace braid {

struct Range {
  int64_t first, count;

  /// Part number `index`, if a whole of this size is cut every `length`.
  static Range part_of(int64_t whole, int64_t length, int64_t index) {
    return {index * length, std::min(length, whole - index * length)};
  }
  int64_t end() const { return first + count; }
  bool contains(int64_t index) const { return index >= first && index < end(); }
  bool operator==(const Range&) const = default;
};

/// One index that counts through several axes of a tensor, as the rows of a convolution count through its pixels.
class Walk {
 public:
  struct Axis {
    int64_t size, stride;
    bool operator==(const Axis&) const = default;
  };

  Walk() = default;
  /// The outermost first.
  Walk(std::initializer_list<Axis> axes) {
    for (const Axis& axis : axes) add_inner(axis);
  }
  static Walk along(const Array& array, int64_t dim) { return {{array.sizes[dim], array.strides[dim]}}; }
  void add_inner(Axis axis);

  int64_t size() const { return size_; }
  /// The innermost axis, after merging the axes that are contiguous with each other.
  const Axis& run() const { return run_; }
  bool is_one_run() const { return outer_.empty(); }
  int64_t smallest_stride() const;
  int64_t offset_of(int64_t index) const;

  /// Calls `visit(part, offset)` for the part of each run that lies in the range, counted from the range's start.
  template <class Visit>
  void for_each_run(Range range, const Visit& visit) const {
    if (is_one_run()) return visit(Range{0, range.count}, range.first * run_.stride);
    for (int64_t index = range.first; index < range.end();) {
      const int64_t count = std::min(run_.size - index % run_.size, range.end() - index);
      visit(Range{index - range.first, count}, offset_of(index));
      index += count;
    }
  }
  /// Writes the offset of each index in the range, multiplied by `scale`.
  void list_offsets(Range range, int64_t scale, int64_t* offsets) const;

 private:
  c10::SmallVector<Axis, 3> outer_;
  Axis run_{1, 1};
  int64_t size_ = 1;
};

/// A matrix with one stride each way.
struct Block {
  Block(Elements first, int64_t rows_apart, int64_t columns_apart)
      : start(first), row_stride(rows_apart), column_stride(columns_apart) {}
  explicit Block(Destination floats) : Block(Elements(floats.data), floats.row_stride, floats.column_stride) {}

  Block from(int64_t row, int64_t column) const {
    return {start + (row * row_stride + column * column_stride), row_stride, column_stride};
  }
  Untyped untyped() const { return {start.data, row_stride, column_stride}; }

  Elements start;
  int64_t row_stride, column_stride;
};

/// It converts the elements too.
void copy_block(const Block& from, const Block& to, int64_t rows, int64_t columns);

class ComputedMatrix;

/// A batch of matrices.
struct Matrices {
  Matrices transposed() const { return {start, batch, columns, rows, /*is_packed=*/false, computed, computed_from}; }
  Elements matrix(int64_t index) const { return start + batch.offset_of(index); }

  /// Whether its rows are evenly spaced runs of adjacent floats.
  bool has_rows_of_floats() const {
    return computed == nullptr && start.are_floats() && rows.is_one_run() && columns.is_one_run() &&
           columns.run().stride == 1;
  }

  /// Both copy a part of one matrix, and convert it. Where a block is given, it starts with that part.
  void read(int64_t index, Range row_range, Range column_range, const Block& to) const;
  void write(int64_t index, Range row_range, Range column_range, const Block& from) const;

  Elements start;
  Walk batch, rows, columns;
  /// It is already packed into the Panels that VectorKernels::multiply takes.
  bool is_packed = false;
  /// Null unless a prologue computes it.
  const ComputedMatrix* computed = nullptr;
  /// The matrix and the line of `computed` at which it starts.
  struct {
    int64_t matrix, line;
  } computed_from = {};
};

}  // namespace braid
