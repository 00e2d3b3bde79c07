#include "backend/cpu/products/matrices.h"

#include "backend/cpu/products/computed_matrix.h"

namespace braid {
namespace {

/// Cuts a part of one matrix into blocks, and calls `visit(block, its rows, its columns)`.
template <class Visit>
void for_each_block(const Matrices& matrices, int64_t index, Range row_range, Range column_range, const Visit& visit) {
  const Elements matrix = matrices.matrix(index);
  matrices.rows.for_each_run(row_range, [&](Range rows, int64_t row_offset) {
    matrices.columns.for_each_run(column_range, [&](Range columns, int64_t column_offset) {
      visit(Block(matrix + (row_offset + column_offset), matrices.rows.run().stride, matrices.columns.run().stride),
            rows, columns);
    });
  });
}

}  // namespace

void Walk::add_inner(Axis axis) {
  if (axis.size == 1) return;
  const bool continues = size_ == 1 || run_.stride == axis.size * axis.stride;
  if (!continues) outer_.push_back(run_);
  run_ = {continues ? run_.size * axis.size : axis.size, axis.stride};
  size_ *= axis.size;
}

int64_t Walk::smallest_stride() const {
  int64_t smallest = std::abs(run_.stride);
  for (const Axis& axis : outer_) smallest = std::min(smallest, std::abs(axis.stride));
  return smallest;
}

int64_t Walk::offset_of(int64_t index) const {
  if (is_one_run()) return index * run_.stride;
  int64_t offset = index % run_.size * run_.stride;
  index /= run_.size;
  for (size_t k = outer_.size() - 1; k > 0; --k) {
    offset += index % outer_[k].size * outer_[k].stride;
    index /= outer_[k].size;
  }
  return offset + index * outer_[0].stride;
}

/// Increments the indices with carries, since the runs of a small filter are too short to afford a division for each.
void Walk::list_offsets(Range range, int64_t scale, int64_t* offsets) const {
  c10::SmallVector<int64_t, 3> digits(outer_.size());
  int64_t rest = range.first / run_.size;
  for (size_t k = outer_.size(); k-- > 0; rest /= outer_[k].size) digits[k] = rest % outer_[k].size;
  int64_t position = range.first % run_.size;
  int64_t run_start = offset_of(range.first - position);
  const int64_t stride = run_.stride;
  for (const int64_t* const end = offsets + range.count; offsets != end; position = 0) {
    const int64_t stop = std::min(run_.size, position + (end - offsets));
    for (; position < stop; ++position) *offsets++ = (run_start + position * stride) * scale;
    for (size_t k = outer_.size(); k-- > 0;) {
      run_start += outer_[k].stride;
      if (++digits[k] < outer_[k].size) break;
      run_start -= outer_[k].size * outer_[k].stride;
      digits[k] = 0;
    }
  }
}

void copy_block(const Block& from, const Block& to, int64_t rows, int64_t columns) {
  kernels().convert[from.start.row_in_tables()][to.start.row_in_tables()](from.untyped(), to.untyped(), rows, columns);
}

void Matrices::read(int64_t index, Range row_range, Range column_range, const Block& to) const {
  if (computed != nullptr) return computed->read(*this, index, row_range, column_range, to);
  for_each_block(*this, index, row_range, column_range, [&](const Block& block, Range down, Range across) {
    copy_block(block, to.from(down.first, across.first), down.count, across.count);
  });
}

void Matrices::write(int64_t index, Range row_range, Range column_range, const Block& from) const {
  for_each_block(*this, index, row_range, column_range, [&](const Block& block, Range down, Range across) {
    copy_block(from.from(down.first, across.first), block, down.count, across.count);
  });
}

}  // namespace braid
