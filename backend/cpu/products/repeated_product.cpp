#include "backend/cpu/products/repeated_product.h"

#include <array>

#include "backend/cpu/products/multiply.h"
#include "backend/cpu/products/packing.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// Packing takes about as long as a few products that read the matrix where it lies.
constexpr int64_t kFewestUsesWorthPacking = 6;
/// The multiply-adds that repay handing work to a thread that is spinning for it.
constexpr int64_t kMultiplicationsOfASpinningThread = 1 << 15;
/// So much of a panel, and of the left factor, stay in the second-level cache together.
constexpr int64_t kTermsOfAPanelAtOnce = 4 * kLongestSum, kLeftRowsAtOnce = 16 * kTileRows;

Matrices one_matrix(Source elements, int64_t rows, int64_t columns) {
  return {Elements(const_cast<float*>(elements.data)),  // NOLINT(cppcoreguidelines-pro-type-const-cast)
          Walk(), Walk{{rows, elements.row_stride}}, Walk{{columns, elements.column_stride}}};
}

}  // namespace

RepeatedProduct::RepeatedProduct(Source right_factor, int64_t depth, int64_t columns, int64_t uses)
    : right_(right_factor), depth_(depth), columns_(columns), panels_(at::ceil_div(columns, kernels().panel_columns)) {
  if (uses < kFewestUsesWorthPacking) return;
  const int64_t width = kernels().panel_columns;
  packed_ = memory_.at_least(panels_ * width * depth);
  const Product product{.right = right()};
  share_out(panels_, threads_for_rows(1), [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel)
      pack(product, {0, {0, depth}, Range::part_of(columns, width, panel)}, packed_ + panel * width * depth);
  });
  term_offsets_.resize(depth);
  Walk{{depth, 1}}.list_offsets({0, depth}, sizeof(float), term_offsets_.data());
}

Matrices RepeatedProduct::right() const { return one_matrix(right_, depth_, columns_); }

int64_t RepeatedProduct::threads_for_rows(int64_t rows) const {
  return threads_for(rows * depth_ * columns_, kMultiplicationsOfASpinningThread);
}

void RepeatedProduct::run(Source left, Source start, Destination out, int64_t rows) const {
  if (!is_packed()) {
    return multiply({one_matrix(left, rows, depth_), right(), one_matrix({out.data, out.row_stride, 1}, rows, columns_),
                     one_matrix(start, rows, columns_)});
  }
  share_out(panels_, threads_for_rows(rows), [&](int64_t begin, int64_t end) {
    for (int64_t row = 0; row < rows; row += kLeftRowsAtOnce) {
      multiply_panels(left.from(row, 0), start.data != nullptr ? start.from(row, 0) : start, out.from(row, 0),
                      std::min(kLeftRowsAtOnce, rows - row), {begin, end - begin});
    }
  });
}

void RepeatedProduct::multiply_panels(Source left, Source start, Destination out, int64_t rows, Range panels) const {
  const VectorKernels& loops = kernels();
  std::array<int64_t, kLeftRowsAtOnce + kTileRows> row_offsets;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (int64_t row = 0; row < rows + kTileRows; ++row)
    row_offsets[row] = std::min(row, rows - 1) * left.row_stride * static_cast<int64_t>(sizeof(float));
  for (int64_t term = 0; term < depth_; term += kTermsOfAPanelAtOnce) {
    const LeftFactor factor{reinterpret_cast<const char*>(left.data), row_offsets.data(), &term_offsets_[term]};
    for (int64_t panel = panels.first; panel < panels.end(); ++panel) {
      const Range columns = Range::part_of(columns_, loops.panel_columns, panel);
      const float* const packed = packed_ + columns.first * depth_ + term * at::round_up(columns.count, loops.lanes);
      Lookahead nothing;
      loops.multiply(factor, {packed, 0}, start.data != nullptr ? start.from(0, columns.first) : start,
                     out.from(0, columns.first), rows, std::min(kTermsOfAPanelAtOnce, depth_ - term), columns.count,
                     nothing);
    }
    start = {out.data, out.row_stride, 1};
  }
}

}  // namespace braid
