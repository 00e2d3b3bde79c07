#include "backend/cpu/products/computed_matrix.h"

#include "backend/cpu/products/few_rows.h"
#include "backend/cpu/products/scratch.h"
#include "lowering/codegen/cpu/vector/few_rows.h"

namespace braid {
namespace {

/// Where a prologue is not fused with the product, it writes this many lines at a time to scratch memory. They fill
/// whole tiles, whether they are terms or columns.
constexpr int64_t kLinesWrittenAtOnce = 3 * kFewRowsBandTerms;

/// Checks the size too, because a single column has a stride of 1 and is still not a line.
bool has_a_line_for_each_row(const Matrices& shape) {
  return shape.columns.size() > 1 && shape.columns.run().stride == 1;
}

Part part_of(const Matrices& shape, Range rows, Range columns) {
  if (!has_a_line_for_each_row(shape)) std::swap(rows, columns);
  return {shape.computed_from.line + rows.first, rows.count, columns.first, columns.count};
}

}  // namespace

Launch ComputedMatrix::launch_for(const Matrices& shape, int64_t index, Pointers& pointers) const {
  for (const Source& source : sources_) {
    if (pointers.size() <= source.operand) pointers.resize(source.operand + 1);
    const int64_t offset = source.batch.size() > 1 ? source.batch.offset_of(shape.computed_from.matrix + index) : 0;
    pointers[source.operand] = source.start + offset;
  }
  return {pointers, launch_.values, launch_.scalars};
}

Block ComputedMatrix::evaluate(const Matrices& shape, int64_t index, Range rows, Range columns) const {
  Part part = part_of(shape, rows, columns);
  const int64_t unit = executable_->position_unit(factor_), unwanted = part.first_column % unit;
  part.first_column -= unwanted;
  part.columns = at::round_up(part.columns + unwanted, unit);
  const bool has_whole_lines = part.columns == (has_a_line_for_each_row(shape) ? shape.columns : shape.rows).size();
  const int64_t stride = has_whole_lines ? part.columns : spread_row(part.columns);
  thread_local Scratch<float> scratch;
  float* const lines = scratch.at_least(part.rows * stride);
  Pointers pointers;
  executable_->write(factor_, launch_for(shape, index, pointers), part, {lines, stride});
  const Destination block{lines + unwanted, stride, 1};
  return Block(has_a_line_for_each_row(shape) ? block : block.transposed());
}

void ComputedMatrix::read(const Matrices& shape, int64_t index, Range rows, Range columns, const Block& to) const {
  const Part part = part_of(shape, rows, columns);
  const auto [across, along] = has_a_line_for_each_row(shape) ? std::pair(to.row_stride, to.column_stride)
                                                              : std::pair(to.column_stride, to.row_stride);
  const int64_t unit = executable_->position_unit(factor_);
  Pointers pointers;
  if (to.start.are_floats() && along == 1 && part.first_column % unit == 0 && part.columns % unit == 0)
    return executable_->write(factor_, launch_for(shape, index, pointers), part, {to.start.floats(), across});
  copy_block(evaluate(shape, index, rows, columns), to, rows.count, columns.count);
}

int64_t ComputedMatrix::column_unit(const Matrices& shape) const {
  return has_a_line_for_each_row(shape) ? executable_->position_unit(factor_) : 1;
}

void ComputedMatrix::add_few_rows(const Matrices& shape, int64_t index, Destination left, int64_t rows, Range terms,
                                  Range columns, Destination sums) const {
  const Part all = part_of(shape, terms, columns);
  Pointers pointers;
  const Launch launch = launch_for(shape, index, pointers);
  int64_t done = 0;
  for (int64_t row = 0; row < rows; row += kMostFewRows) {
    done = executable_->add_products(factor_, launch, all, {left.from(row, 0).data, left.row_stride},
                                     {sums.from(row, 0).data, sums.row_stride});
    if (done > 0) continue;
    // This pass could take no lines, so discard the earlier passes and do all the rows from scratch memory.
    for (int64_t earlier = 0; earlier < row; ++earlier) std::fill_n(sums.from(earlier, 0).data, columns.count, 0.F);
    break;
  }
  const bool has_a_line_for_each_term = has_a_line_for_each_row(shape);
  for (; done < all.rows; done += kLinesWrittenAtOnce) {
    Range own_terms = terms, own_columns = columns;
    Range& lines = has_a_line_for_each_term ? own_terms : own_columns;
    lines = {lines.first + done, std::min(kLinesWrittenAtOnce, all.rows - done)};
    add_rows_in_passes(left.from(0, own_terms.first - terms.first), evaluate(shape, index, own_terms, own_columns),
                       sums.from(0, own_columns.first - columns.first), rows, own_terms.count, own_columns.count);
  }
}

}  // namespace braid
