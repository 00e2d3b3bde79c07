// A part of kernels.inc: copies, transpositions and conversions. Elements pass through registers as floats.

constexpr int kSquare = 8;
/// A bfloat16 is the upper half of a float.
constexpr int kBfloat16Shift = 16;

/// Takes the bits of floats, or a vector of them. It rounds to the nearest, ties to even, and gives ATen's one NaN.
template <class Bits>
Bits rounded_to_bfloat16(Bits bits) {
  constexpr uint32_t kUnderHalf = 0x7fff, kMagnitude = 0x7fffffff, kInfinity = 0x7f800000, kNan = 0x7fc0;
  const Bits rounded = (bits + kUnderHalf + (bits >> kBfloat16Shift & 1)) >> kBfloat16Shift;
  return (bits & kMagnitude) > kInfinity ? Bits{} + kNan : rounded;
}

float load_one(const float* from) { return *from; }
float load_one(const Bfloat16* from) { return __builtin_bit_cast(float, uint32_t{from->bits} << kBfloat16Shift); }
void store_one(float* to, float value) { *to = value; }
void store_one(Bfloat16* to, float value) { to->bits = rounded_to_bfloat16(__builtin_bit_cast(uint32_t, value)); }

__m256 widened(__m128i numbers) {
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(numbers), kBfloat16Shift));
}
__m256 load_eight(const float* from) { return _mm256_loadu_ps(from); }
__m256 load_eight(const Bfloat16* from) { return widened(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))); }
__m256 load_fours(const float* low, const float* high) { return _mm256_loadu2_m128(high, low); }
__m256 load_fours(const Bfloat16* low, const Bfloat16* high) {
  return widened(_mm_unpacklo_epi64(_mm_loadu_si64(low), _mm_loadu_si64(high)));
}
void store_eight(float* to, __m256 values) { _mm256_storeu_ps(to, values); }
void store_eight(Bfloat16* to, __m256 values) {
  using EightWords [[gnu::vector_size(sizeof(__m256))]] = uint32_t;
  const auto words = reinterpret_cast<__m256i>(rounded_to_bfloat16(reinterpret_cast<EightWords>(values)));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
}

/// Both have adjacent elements along the axis whose stride is not given.
template <class From, class To>
[[gnu::always_inline]] inline void transpose_square(const From* from, int64_t from_stride, To* to, int64_t to_stride) {
#pragma GCC unroll 2
  for (int first = 0; first < kSquare; first += 4) {
    __m256 rows[4];  // four elements of line k, then of line k + 4
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k)
      rows[k] = load_fours(from + k * from_stride + first, from + (k + 4) * from_stride + first);
    const __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]), high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
    const __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]), high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
    constexpr int kFirstPairs = 0x44, kSecondPairs = 0xee;
    const __m256 lines[4] = {
        _mm256_shuffle_ps(low01, low23, kFirstPairs), _mm256_shuffle_ps(low01, low23, kSecondPairs),
        _mm256_shuffle_ps(high01, high23, kFirstPairs), _mm256_shuffle_ps(high01, high23, kSecondPairs)};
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
        store_eight(destination + column, repeats ? _mm256_set1_ps(load_one(source)) : load_eight(source + column));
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
