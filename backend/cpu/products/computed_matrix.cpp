#include "backend/cpu/products/computed_matrix.h"

#include "backend/cpu/products/scratch.h"
#include "lowering/codegen/cpu/vector/few_rows.h"

namespace braid {
namespace {

/// Where a prologue cannot multiply, so many lines at a time go through the cache.
constexpr int64_t kLinesWrittenAtOnce = 2 * kFewRowsBandTerms;

bool has_a_line_for_each_row(const Matrices& shape) { return shape.columns.run().stride == 1; }

Part part_of(const Matrices& shape, Range rows, Range columns) {
  if (!has_a_line_for_each_row(shape)) std::swap(rows, columns);
  return {rows.first, rows.count, columns.first, columns.count};
}

}  // namespace

Block ComputedMatrix::evaluate(const Matrices& shape, Range rows, Range columns) const {
  Part part = part_of(shape, rows, columns);
  const int64_t unit = executable_->position_unit(), unwanted = part.first_column % unit;
  part.first_column -= unwanted;
  part.columns = at::round_up(part.columns + unwanted, unit);
  const bool has_whole_lines = part.columns == (has_a_line_for_each_row(shape) ? shape.columns : shape.rows).size();
  const int64_t stride = has_whole_lines ? part.columns : spread_row(part.columns);
  thread_local Scratch<float> scratch;
  float* const lines = scratch.at_least(part.rows * stride);
  executable_->write(launch_, part, {lines, stride});
  const Destination block{lines + unwanted, stride, 1};
  return Block(has_a_line_for_each_row(shape) ? block : block.transposed());
}

void ComputedMatrix::read(const Matrices& shape, Range rows, Range columns, const Block& to) const {
  const Part part = part_of(shape, rows, columns);
  const auto [across, along] = has_a_line_for_each_row(shape) ? std::pair(to.row_stride, to.column_stride)
                                                              : std::pair(to.column_stride, to.row_stride);
  const int64_t unit = executable_->position_unit();
  if (to.start.are_floats() && along == 1 && part.first_column % unit == 0 && part.columns % unit == 0)
    return executable_->write(launch_, part, {to.start.floats(), across});
  copy_block(evaluate(shape, rows, columns), to, rows.count, columns.count);
}

int64_t ComputedMatrix::column_unit(const Matrices& shape) const {
  return has_a_line_for_each_row(shape) ? executable_->position_unit() : 1;
}

void ComputedMatrix::add_few_rows(const Matrices& shape, Destination left, int64_t rows, Range terms, Range columns,
                                  Destination sums) const {
  const Part all = part_of(shape, terms, columns);
  int64_t done = executable_->add_products(launch_, all, {left.data, left.row_stride}, {sums.data, sums.row_stride});
  for (; done < all.rows; done += kLinesWrittenAtOnce) {
    const Range lines{all.first_row + done, std::min(kLinesWrittenAtOnce, all.rows - done)};
    const Range own_terms = has_a_line_for_each_row(shape) ? lines : terms;
    const Range own_columns = has_a_line_for_each_row(shape) ? columns : lines;
    kernels().add_few_rows[static_cast<size_t>(Format::Float32)](
        {left.data + (own_terms.first - terms.first), left.row_stride, 1},
        evaluate(shape, own_terms, own_columns).untyped(), sums.from(0, own_columns.first - columns.first), rows,
        own_terms.count, own_columns.count);
  }
}

}  // namespace braid
