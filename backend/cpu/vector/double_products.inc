// A part of kernels.inc: the tiles of a product in float64.

using Doubles = simd::Register<double>;
constexpr int kDoubleLanes = simd::kLanesOf<Doubles>;
constexpr int64_t kDoublePanelColumns = kPanelVectors * kDoubleLanes;

[[gnu::flatten]] void pack_doubles(Strided<const double> from, double* packed, int64_t terms, int64_t columns) {
  for (int64_t first = 0; first < columns; first += kDoublePanelColumns) {
    const int64_t count = least(kDoublePanelColumns, columns - first);
    const int64_t width = ceil_div(count, kDoubleLanes) * kDoubleLanes;
    const auto move = [&](int64_t term, int64_t column, const auto& load_lanes) {
      const Doubles values = load_lanes(from.from(term, first + column).data, least(kDoubleLanes, count - column));
      simd::store_adjacent(packed + first * terms + term * width + column, values, kDoubleLanes);
    };
    const auto adjacent = [](const double* start, int64_t lanes) { return simd::load_adjacent<Doubles>(start, lanes); };
    const auto apart = [&](const double* start, int64_t lanes) {
      return simd::load_strided<Doubles>(start, lanes, from.column_stride);
    };
    // Each order finishes with a cache line before it takes many others.
    if (from.column_stride == 1) {
      for (int64_t term = 0; term < terms; ++term) {
        for (int64_t column = 0; column < count; column += kDoubleLanes) move(term, column, adjacent);
      }
    } else {
      for (int64_t column = 0; column < count; column += kDoubleLanes) {
        for (int64_t term = 0; term < terms; ++term) move(term, column, apart);
      }
    }
  }
}

/// For one panel, which has `columns`. Rows beyond the band's repeat its last, and are not stored.
template <int kRows, int kVectors>
[[gnu::noinline, gnu::flatten]] void multiply_double_tile(const DoubleBand& band, const double* panel,
                                                          int64_t first_column, int64_t columns) {
  const double* rows[kRows];
  Doubles sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    rows[row] = band.left.data + least(row, band.rows - 1) * band.left.row_stride;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[row][v] = Doubles{};
      __builtin_prefetch(band.out.data + row * band.out.row_stride + first_column + v * kDoubleLanes);
    }
  }
  const int64_t step = band.left.column_stride;
  const double* const end = panel + band.terms * kVectors * kDoubleLanes;
  int64_t term = 0;
  do {
    Doubles right[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) right[v] = simd::load_raw<Doubles>(panel + v * kDoubleLanes);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Doubles factor = simd::splat<Doubles>(rows[row][term]);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[row][v] = simd::op_fma(factor, right[v], sums[row][v]);
    }
    term += step;
    panel += kVectors * kDoubleLanes;
  } while (panel != end);

  const Strided<const double> start = band.start;
  const Strided<double> out = band.out;
  const int64_t count = band.rows;
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    if (row >= count) return;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const int64_t column = first_column + v * kDoubleLanes;
      const int64_t lanes = v + 1 < kVectors ? kDoubleLanes : columns - v * kDoubleLanes;
      Doubles total = sums[row][v];
      if (start.data != nullptr)
        total += simd::load_adjacent<Doubles>(start.data + row * start.row_stride + column, lanes);
      simd::store_adjacent(out.data + row * out.row_stride + column, total, lanes);
    }
  }
}

template <int kRows, int kVectors = kPanelVectors>
void multiply_double_panel(const DoubleBand& band, const double* panel, int64_t first_column, int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kDoubleLanes)
      return multiply_double_panel<kRows, kVectors - 1>(band, panel, first_column, columns);
  }
  multiply_double_tile<kRows, kVectors>(band, panel, first_column, columns);
}

void multiply_doubles(DoubleBand band) {
  // Terms that lie far apart would evict each other before the next panel reads them again.
  double gathered[kLongestSum * kTileRows];
  if (band.left.column_stride != 1 && band.columns > kDoublePanelColumns) {
    for (int64_t term = 0; term < band.terms; ++term) {
#pragma GCC unroll 8
      for (int64_t row = 0; row < kTileRows; ++row)
        gathered[term * kTileRows + row] = *band.left.from(least(row, band.rows - 1), term).data;
    }
    band.left = {gathered, 1, kTileRows};
  }
  constexpr int kHalfTile = kTileRows / 2;
  const auto multiply_panel =
      band.rows <= kHalfTile ? multiply_double_panel<kHalfTile> : multiply_double_panel<kTileRows>;
  for (int64_t column = 0; column < band.columns; column += kDoublePanelColumns)
    multiply_panel(band, band.panels + column * band.terms, column, least(kDoublePanelColumns, band.columns - column));
}
