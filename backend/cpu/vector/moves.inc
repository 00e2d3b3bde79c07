// A part of kernels.inc: copies, transpositions and conversions. Elements pass through registers as floats.

constexpr int kSquare = 8;
using Eight = simd::Vec<float, kSquare>;
using Four = simd::Vec<float, kSquare / 2>;

template <class Vector, class Number>
Vector load_as(const Number* from) {
  return simd::load_adjacent<Vector>(in_library(from), simd::kLanesOf<Vector>);
}
template <class Number>
void store_eight(Number* to, Eight values) {
  simd::store_adjacent(in_library(to), values, kSquare);
}
template <class Number>
float load_one(const Number* from) {
  return simd::load_one<Four>(in_library(from))[0];
}
template <class Number>
void store_one(Number* to, float value) {
  simd::store_one(in_library(to), simd::splat<Four>(value));
}

/// Both have adjacent elements along the axis whose stride is not given.
template <class From, class To>
[[gnu::always_inline]] inline void transpose_square(const From* from, int64_t from_stride, To* to, int64_t to_stride) {
#pragma GCC unroll 2
  for (int first = 0; first < kSquare; first += 4) {
    Eight rows[4];  // four elements of line k, then of line k + 4
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      rows[k] = simd::joined(load_as<Four>(from + k * from_stride + first),
                             load_as<Four>(from + (k + 4) * from_stride + first));
    }
    // Every shuffle stays within the halves of a vector, which is the fast kind.
    const auto low = [](Eight a, Eight b) { return __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13); };
    const auto high = [](Eight a, Eight b) { return __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15); };
    const Eight low02 = low(rows[0], rows[2]), high02 = high(rows[0], rows[2]);
    const Eight low13 = low(rows[1], rows[3]), high13 = high(rows[1], rows[3]);
    const Eight lines[4] = {low(low02, low13), high(low02, low13), low(high02, high13), high(high02, high13)};
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) store_eight(to + (first + k) * to_stride, lines[k]);
  }
}

template <class Number>
void fetch_lines(const Number* first, int64_t stride) {
#pragma GCC unroll 8
  for (int line = 0; line < kSquare; ++line) __builtin_prefetch(first + line * stride, 0, kIntoSecondLevel);
}

template <class From, class To>
void move_one_by_one(Strided<const From> from, Strided<To> to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column)
      store_one(to.from(row, column).data, load_one(from.from(row, column).data));
  }
}

/// The columns of `to` are adjacent, and those of `from` adjacent or all the same. It fetches a few rows ahead.
template <class From, class To>
void copy_rows(Strided<const From> from, Strided<To> to, int64_t rows, int64_t columns) {
  const bool repeats = from.column_stride == 0;
  for (int64_t row = 0; row < rows; ++row) {
    const From* const source = from.from(row, 0).data;
    To* const destination = to.from(row, 0).data;
    if constexpr (sizeof(From) == sizeof(float) && sizeof(To) == sizeof(float)) {
      for (int64_t column = 0; column < columns; column += kLanes) {
        __builtin_prefetch(source + kSquare * from.row_stride + column, 0, kIntoSecondLevel);
        const Floats values = repeats ? broadcast(*source) : load_up_to(source + column, columns - column);
        store_up_to(destination + column, values, columns - column);
      }
    } else {
      int64_t column = 0;
      for (; column + kSquare <= columns; column += kSquare)
        store_eight(destination + column,
                    repeats ? simd::splat<Eight>(load_one(source)) : load_as<Eight>(source + column));
      move_one_by_one(from.from(row, column), to.from(row, column), 1, columns - column);
    }
  }
}

/// The rows of `from` and the columns of `to` are adjacent, and there are at least a square's of each. The last squares
/// overlap those before them.
template <class From, class To>
void transpose(Strided<const From> from, Strided<To> to, int64_t rows, int64_t columns) {
  const auto square_at = [&](int64_t row, int64_t column) {
    row = least(row, rows - kSquare);
    column = least(column, columns - kSquare);
    transpose_square(from.data + row + column * from.column_stride, from.column_stride,
                     to.data + row * to.row_stride + column, to.row_stride);
  };
  // It goes along the lines that lie further apart, and fetches the next of them: those are the ones out of cache. Two
  // squares side by side use whole lines on the other side.
  if (from.column_stride > to.row_stride) {
    for (int64_t column = 0; column < columns; column += 2 * kSquare) {
      for (int64_t row = 0; row < rows; row += kSquare) {
        fetch_lines(from.from(row, column + 2 * kSquare + row % kLineFloats).data, from.column_stride);
        square_at(row, column);
        if (column + kSquare < columns) square_at(row, column + kSquare);
      }
    }
  } else {
    for (int64_t row = 0; row < rows; row += kSquare) {
      for (int64_t column = 0; column < columns; column += kSquare) {
        if (column % kLineFloats == 0) fetch_lines(to.from(row + kSquare, column).data, to.row_stride);
        square_at(row, column);
      }
    }
  }
}

template <class From, class To>
void move(Strided<const From> from, Strided<To> to, int64_t rows, int64_t columns) {
  if (to.column_stride != 1 && to.row_stride == 1) return move(from.transposed(), to.transposed(), columns, rows);
  if (to.column_stride != 1) return move_one_by_one(from, to, rows, columns);
  if (from.column_stride == 0 || from.column_stride == 1) return copy_rows(from, to, rows, columns);
  if (from.row_stride == 1 && least(rows, columns) >= kSquare) return transpose(from, to, rows, columns);
  move_one_by_one(from, to, rows, columns);
}

template <class From, class To>
void convert(Untyped from, Untyped to, int64_t rows, int64_t columns) {
  move(typed<const From>(from), typed<To>(to), rows, columns);
}
