// A part of kernels.inc: products with so few rows that they take no longer than reading the right factor.

Floats load(const Bfloat16* from) { return load_as<Floats>(from); }
Floats load_up_to(const Bfloat16* from, int64_t count) {
  if (count >= kLanes) return load(from);
  Bfloat16 some[kLanes] = {};
  __builtin_memcpy(some, from, count * sizeof(Bfloat16));
  return load(some);
}

/// The lanes run along the terms, of a few columns at a time.
template <int kRows, class Number>
void add_dot_products(Source left, Strided<const Number> right, Destination sums, int64_t terms, int64_t columns) {
  // With a vector of each column and one of a row, the sums then fit in 16 registers.
  constexpr int kColumns = kRows <= 2 ? 4 : 3;
  const int64_t spacing = ceil_div(columns, kColumns);
  for (int64_t first = 0; first < spacing; ++first) {
    const Number* starts[kColumns];
#pragma GCC unroll 4
    for (int k = 0; k < kColumns; ++k) starts[k] = right.from(0, least(first + k * spacing, columns - 1)).data;
    Tile<kRows, kColumns> tile;
    const auto add = [&](int64_t term, const auto& read) __attribute__((always_inline)) {
      Floats factors[kColumns];
#pragma GCC unroll 4
      for (int k = 0; k < kColumns; ++k) factors[k] = read(starts[k] + term);
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        const Floats own = read(left.data + row * left.row_stride + term);
#pragma GCC unroll 4
        for (int k = 0; k < kColumns; ++k) tile.sums[row][k] = multiply_add(own, factors[k], tile.sums[row][k]);
      }
    };
    int64_t term = 0;
    constexpr int64_t kLineTerms = kLineBytes / sizeof(Number);
    for (; term + kLineTerms <= terms; term += kLineTerms) {
#pragma GCC unroll 4
      for (int k = 0; k < kColumns; ++k) __builtin_prefetch(starts[k] + term + kFewRowsBytesAhead / sizeof(Number));
#pragma GCC unroll 4
      for (int64_t lane = 0; lane < kLineTerms; lane += kLanes) add(term + lane, [](const auto* from) { return load(from); });
    }
    for (; term + kLanes <= terms; term += kLanes) add(term, [](const auto* from) { return load(from); });
    if (term < terms) add(term, [rest = terms - term](const auto* from) { return load_up_to(from, rest); });
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (int k = 0; k < kColumns; ++k) {
        if (first + k * spacing < columns) *sums.from(row, first + k * spacing).data += sum_of_lanes(tile.sums[row][k]);
      }
    }
  }
}

/// The lanes run along the columns, through a few whole rows of the right factor at a time.
template <int kRows, class Number>
void add_scaled_rows(Source left, Strided<const Number> right, Destination sums, int64_t terms, int64_t columns) {
  constexpr int kVectors = 2;
  for (int64_t first = 0; first < terms; first += kFewRowsBandTerms) {
    const int64_t end = least(first + kFewRowsBandTerms, terms);
    const auto add = [&](int64_t column, const auto& read) __attribute__((always_inline)) {
      Tile<kRows, kVectors> tile;
      for (int64_t term = first; term < end; ++term) {
        const Number* const from = right.data + term * right.row_stride + column;
        __builtin_prefetch(from + kFewRowsBandTerms * right.row_stride, 0, kIntoSecondLevel);
        const Floats factors[kVectors] = {read(from, 0), read(from, kLanes)};
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) {
          const Floats own = broadcast(left.data[row * left.row_stride + term]);
#pragma GCC unroll 2
          for (int v = 0; v < kVectors; ++v) tile.sums[row][v] = multiply_add(own, factors[v], tile.sums[row][v]);
        }
      }
      tile.template write<true, true>(sums.data + column, sums.row_stride, sums.data + column, sums.row_stride, Mask{});
    };
    int64_t column = 0;
    for (; column + kVectors * kLanes <= columns; column += kVectors * kLanes)
      add(column, [](const Number* from, int64_t lane) { return load(from + lane); });
    if (column == columns) continue;
    add(column, [rest = columns - column](const Number* from, int64_t lane) {
      return lane < rest ? load_up_to(from + lane, rest - lane) : Floats{};
    });
  }
}

template <class Number, int kRows = kMostFewRows>
void add_few_rows(Source left, Untyped factor, Destination sums, int64_t rows, int64_t terms, int64_t columns) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return add_few_rows<Number, kRows - 1>(left, factor, sums, rows, terms, columns);
  }
  const Strided<const Number> right = typed<const Number>(factor);
  if (right.row_stride == 1) return add_dot_products<kRows>(left, right, sums, terms, columns);
  add_scaled_rows<kRows>(left, right, sums, terms, columns);
}

/// These two add the products of a register of the left factor and as many bytes, several of them to each sum.
Words add_byte_products(Words sums, const int16_t* left, const int8_t* right) {
  using Shorts = simd::Register<int16_t>;
  const Shorts widened = simd::native_extend_to_words<Shorts>(simd::load_raw<simd::Like<Shorts, int8_t>>(right));
  return sums + simd::native_multiply_add_words<Words>(simd::load_raw<Shorts>(left), widened);
}
/// VNNI takes one factor as unsigned, so this multiplies by `right + 128`.
Words add_byte_products(Words sums, const int8_t* left, const int8_t* right) {
  constexpr uint8_t kSignBit = 0x80;
  return simd::add_products_of_bytes(sums, simd::load_raw<simd::Register<uint8_t>>(right) ^ kSignBit,
                                     simd::load_raw<simd::Register<int8_t>>(left));
}

/// The same order of reading, for one row of int8.
template <class Left>
void dot_bytes(const Left* left, const int8_t* right, int64_t column_stride, int32_t* out, int64_t terms, int64_t columns) {
  constexpr int kColumns = 4, kStep = simd::kLanesOf<simd::Register<Left>>;
  const int64_t spacing = ceil_div(columns, kColumns), whole = terms / kStep * kStep;
  // Every column's sum is off by what a column of zeros gives.
  const simd::Register<int8_t> zeros = {};
  Words excess = {};
  for (int64_t term = 0; term < whole; term += kStep) excess = add_byte_products(excess, left + term, reinterpret_cast<const int8_t*>(&zeros));
  for (int64_t first = 0; first < spacing; ++first) {
    const auto column = [&](int k) { return least(first + k * spacing, columns - 1); };
    Words sums[kColumns] = {};
    for (int64_t term = 0; term < whole; term += kStep) {
#pragma GCC unroll 4
      for (int k = 0; k < kColumns; ++k) sums[k] = add_byte_products(sums[k], left + term, right + column(k) * column_stride + term);
    }
#pragma GCC unroll 4
    for (int k = 0; k < kColumns; ++k) {
      uint32_t total = simd::fold_lanes<simd::fold_add>(sums[k] - excess);
      for (int64_t term = whole; term < terms; ++term) total += left[term] * right[column(k) * column_stride + term];
      out[column(k)] = static_cast<int32_t>(total);
    }
  }
}
