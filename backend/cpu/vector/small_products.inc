// A part of kernels.inc: products of small matrices, with the lanes along a row of one result.

template <class Number>
[[gnu::flatten]] void multiply_small(const BatchOfProducts<Number>& given, int64_t first, int64_t end) {
  using Vector = simd::Register<Number>;
  constexpr int64_t kCount = simd::kLanesOf<Vector>;
  // A copy, which the stores below cannot alias.
  const BatchOfProducts<Number> work = given;
  for (int64_t matrix = first; matrix < end; ++matrix) {
    for (int64_t column = 0; column < work.columns; column += kCount) {
      const int64_t lanes = least(kCount, work.columns - column);
      const auto start_of = [&](const auto& batch, int64_t row) {
        return batch.data + matrix * batch.matrix_stride + row * batch.row_stride + column * batch.column_stride;
      };
      const auto row_of = [&](const Batch<const Number>& batch, int64_t row) {
        return batch.column_stride == 1 ? simd::load_adjacent<Vector>(start_of(batch, row), lanes)
                                        : simd::load_strided<Vector>(start_of(batch, row), lanes, batch.column_stride);
      };
      Vector right[kLargestSmallFactor];
      for (int64_t term = 0; term < work.depth; ++term) right[term] = row_of(work.right, term);
      for (int64_t row = 0; row < work.rows; ++row) {
        const Number* const left = work.left.data + matrix * work.left.matrix_stride + row * work.left.row_stride;
        Vector sums{};
        for (int64_t term = 0; term < work.depth; ++term)
          sums = simd::op_fma(simd::splat<Vector>(left[term * work.left.column_stride]), right[term], sums);
        if (work.bias.data != nullptr) sums += row_of(work.bias, row);
        if (work.out.column_stride == 1) {
          simd::store_adjacent(start_of(work.out, row), sums, lanes);
        } else {
          simd::store_strided(start_of(work.out, row), sums, lanes, work.out.column_stride);
        }
      }
    }
  }
}
