// The bodies of VectorKernels. The including file defines Floats, Ints, Mask and the few operations on them. A masked
// load gives 0 in the other lanes, and does not touch their memory.

constexpr int kTileRows = 6;
constexpr int64_t kPanelColumns = kPanelVectors * kLanes;
/// For __builtin_prefetch, which may be given any address.
constexpr int kIntoSecondLevel = 2;
/// A sum starts again from 0 after so many terms, or its rounding error would outgrow that of eager's products.
constexpr int64_t kLongestSum = 192;

int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
Mask first_lanes(int64_t count) { return mask_of(lane_numbers() < static_cast<int32_t>(least(count, kLanes))); }
Ints are_inside(Ints positions, int32_t size) { return (positions >= 0) & (positions < size); }

/// The columns that a packed panel holds, if this many are left.
int64_t panel_width(int64_t columns_left) { return least(ceil_div(columns_left, kLanes) * kLanes, kPanelColumns); }

// Products

/// The sums of one tile stay in registers. Meanwhile it fetches the rows of `left` that the next tile will need.
template <int kRows, int kVectors>
void multiply_tile(Source left, const float* panel, Destination out, int64_t depth, int64_t columns, bool adds) {
  Floats sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[row][v] = Floats{};
      __builtin_prefetch(out.data + row * out.row_stride + v * kLanes);
    }
  }
  const float* factors = left.data;
  for (int64_t done = 0; done < depth; done += kLineFloats) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row)
      __builtin_prefetch(factors + (kRows + row) * left.row_stride, 0, kIntoSecondLevel);
    const float* const end = panel + least(depth - done, kLineFloats) * kVectors * kLanes;
    do {
      Floats right[kVectors];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) right[v] = load(panel + v * kLanes);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const Floats factor = broadcast(factors[row * left.row_stride]);
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) sums[row][v] = multiply_add(factor, right[v], sums[row][v]);
      }
      factors += left.column_stride;
      panel += kVectors * kLanes;
    } while (panel != end);
  }
  const Mask last_lanes = first_lanes(columns - (kVectors - 1) * kLanes);
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      float* const to = out.data + row * out.row_stride + v * kLanes;
      if (v + 1 < kVectors || columns >= kVectors * kLanes) {
        store(to, adds ? load(to) + sums[row][v] : sums[row][v]);
      } else {
        store(to, adds ? load(to, last_lanes) + sums[row][v] : sums[row][v], last_lanes);
      }
    }
  }
}

using TileFunction = decltype(&multiply_tile<1, 1>);

template <int kRows = kTileRows, int kVectors = kPanelVectors>
TileFunction smallest_tile_for(int64_t rows, int64_t columns) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return smallest_tile_for<kRows - 1, kVectors>(rows, columns);
  }
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return smallest_tile_for<kRows, kVectors - 1>(rows, columns);
  }
  return multiply_tile<kRows, kVectors>;
}

void multiply(Source left, const float* packed, Destination out, int64_t rows, int64_t depth, int64_t columns,
              bool adds) {
  const int64_t terms = ceil_div(depth, ceil_div(depth, kLongestSum));
  for (int64_t row = 0; row < rows; row += kTileRows) {
    for (int64_t column = 0; column < columns; column += kPanelColumns) {
      const TileFunction tile = smallest_tile_for(rows - row, columns - column);
      const int64_t width = panel_width(columns - column);
      for (int64_t done = 0; done < depth; done += terms) {
        tile(left.from(row, done), packed + column * depth + done * width, out.from(row, column),
             least(terms, depth - done), columns - column, adds || done > 0);
      }
    }
  }
}

// Moving

constexpr int kSquare = 8;

/// Both have adjacent elements along the axis whose stride is not given.
void transpose_square(const float* from, int64_t from_stride, float* to, int64_t to_stride, bool adds) {
#pragma GCC unroll 2
  for (int first = 0; first < kSquare; first += 4) {
    __m256 rows[4];  // four elements of line k, then of line k + 4
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k)
      rows[k] = _mm256_loadu2_m128(from + (k + 4) * from_stride + first, from + k * from_stride + first);
    const __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]), high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
    const __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]), high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
    constexpr int kFirstPairs = 0x44, kSecondPairs = 0xee;
    const __m256 lines[4] = {
        _mm256_shuffle_ps(low01, low23, kFirstPairs), _mm256_shuffle_ps(low01, low23, kSecondPairs),
        _mm256_shuffle_ps(high01, high23, kFirstPairs), _mm256_shuffle_ps(high01, high23, kSecondPairs)};
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      float* const line = to + (first + k) * to_stride;
      _mm256_storeu_ps(line, adds ? _mm256_loadu_ps(line) + lines[k] : lines[k]);
    }
  }
}

void fetch_lines(const float* first, int64_t stride) {
#pragma GCC unroll 8
  for (int line = 0; line < kSquare; ++line) __builtin_prefetch(first + line * stride, 0, kIntoSecondLevel);
}

void move_one_by_one(Source from, Destination to, int64_t rows, int64_t columns, bool adds) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      float* const element = to.from(row, column).data;
      *element = adds ? *element + *from.from(row, column).data : *from.from(row, column).data;
    }
  }
}

/// Meanwhile it fetches the row that lies `ahead` floats further on.
void copy_row(const float* from, bool is_one_value, int64_t ahead, float* to, int64_t columns) {
  int64_t column = 0;
  for (; column + kLanes <= columns; column += kLanes) {
    __builtin_prefetch(from + ahead + column, 0, kIntoSecondLevel);
    store(to + column, is_one_value ? broadcast(*from) : load(from + column));
  }
  if (column == columns) return;
  const Mask rest = first_lanes(columns - column);
  store(to + column, is_one_value ? broadcast(*from) : load(from + column, rest), rest);
}

void move(Source from, Destination to, int64_t rows, int64_t columns, bool adds) {
  if (to.column_stride != 1 && to.row_stride == 1) return move(from.transposed(), to.transposed(), columns, rows, adds);
  if (to.column_stride != 1) return move_one_by_one(from, to, rows, columns, adds);
  if (from.column_stride <= 1 && !adds) {
    for (int64_t row = 0; row < rows; ++row)
      copy_row(from.from(row, 0).data, from.column_stride == 0, kSquare * from.row_stride, to.from(row, 0).data,
               columns);
    return;
  }
  if (from.row_stride != 1) return move_one_by_one(from, to, rows, columns, adds);
  const int64_t whole_rows = rows - rows % kSquare, whole_columns = columns - columns % kSquare;
  const auto square_at = [&](int64_t row, int64_t column) {
    transpose_square(from.from(row, column).data, from.column_stride, to.from(row, column).data, to.row_stride, adds);
  };
  // It goes along the lines that lie further apart, and fetches the next of them: those are the ones out of cache.
  if (from.column_stride > to.row_stride) {
    for (int64_t column = 0; column < whole_columns; column += kSquare) {
      for (int64_t row = 0; row < whole_rows; row += kSquare) {
        if (row % kLineFloats == 0) fetch_lines(from.from(row, column + kSquare).data, from.column_stride);
        square_at(row, column);
      }
    }
  } else {
    for (int64_t row = 0; row < whole_rows; row += kSquare) {
      for (int64_t column = 0; column < whole_columns; column += kSquare) {
        if (column % kLineFloats == 0) fetch_lines(to.from(row + kSquare, column).data, to.row_stride);
        square_at(row, column);
      }
    }
  }
  move_one_by_one(from.from(0, whole_columns), to.from(0, whole_columns), whole_rows, columns - whole_columns, adds);
  move_one_by_one(from.from(whole_rows, 0), to.from(whole_rows, 0), rows - whole_rows, columns, adds);
}

void pack(Source from, int64_t rows, int64_t columns, float* packed) {
  // A factor with adjacent columns is read a few whole rows at a time, while the next few are fetched.
  const int64_t band = from.column_stride == 1 ? kSquare : rows;
  for (int64_t row = 0; row < rows; row += band) {
    const int64_t band_rows = least(band, rows - row);
    for (int64_t column = 0; column < columns; column += kPanelColumns) {
      const int64_t width = panel_width(columns - column), used = least(columns - column, width);
      const Destination panel{packed + column * rows + row * width, width, 1};
      for (int64_t k = 0; used < width && k < band_rows; ++k) store(panel.from(k, width - kLanes).data, Floats{});
      move(from.from(row, column), panel, band_rows, used, /*adds=*/false);
    }
  }
}

// Depthwise convolutions

/// So many rows of the output are summed side by side, since each sum must wait for its last term.
constexpr int kStripRows = 4;

/// One vector's width of the output, from top to bottom. A `kTaps` of 0 stands for any width of filter.
template <int kStride, int kTaps>
void convolve_strip(const float* input, const float* filter, float bias, Slide down, Slide across, int32_t first_column,
                    float* output) {
  const int taps = kTaps > 0 ? kTaps : across.taps;
  const int32_t corner = first_column * kStride - across.padding;
  Mask inside[kMostPlaneTaps][kStride];
#pragma GCC unroll 5
  for (int tap = 0; tap < taps; ++tap) {
#pragma GCC unroll 2
    for (int part = 0; part < kStride; ++part) {
      const Ints columns = lane_numbers() + (corner + tap * across.dilation + part * kLanes);
      inside[tap][part] = mask_of(are_inside(columns, across.input));
    }
  }
  for (int64_t first_row = 0; first_row < down.output; first_row += kStripRows) {
    Floats sums[kStripRows];
#pragma GCC unroll 4
    for (Floats& sum : sums) sum = broadcast(bias);
    for (int line = 0; line < down.taps; ++line) {
#pragma GCC unroll 4
      for (int k = 0; k < kStripRows; ++k) {
        const int64_t y = (first_row + k) * down.stride - down.padding + line * down.dilation;
        if (y < 0 || y >= down.input) continue;
        const float* const from = input + y * across.input + corner;
#pragma GCC unroll 5
        for (int tap = 0; tap < taps; ++tap) {
          Floats values = load(from + tap * across.dilation, inside[tap][0]);
          if constexpr (kStride == 2)
            values = even_lanes(values, load(from + tap * across.dilation + kLanes, inside[tap][1]));
          sums[k] = multiply_add(broadcast(filter[line * taps + tap]), values, sums[k]);
        }
      }
    }
#pragma GCC unroll 4
    for (int k = 0; k < kStripRows; ++k) {
      if (first_row + k >= down.output) break;
      // The next plane follows this one, and the processor does not foresee a walk down its strips.
      __builtin_prefetch(input + (down.input + (first_row + k) * down.stride) * across.input + corner, 0,
                         kIntoSecondLevel);
      float* const to = output + (first_row + k) * across.output + first_column;
      if (across.output >= kLanes) {
        store(to, sums[k]);
      } else {
        store(to, sums[k], first_lanes(across.output));
      }
    }
  }
}

template <int kStride>
auto strip_function_for(int taps) {
  if (taps == 3) return convolve_strip<kStride, 3>;
  return taps == kMostPlaneTaps ? convolve_strip<kStride, kMostPlaneTaps> : convolve_strip<kStride, 0>;
}

void convolve_plane(const float* input, const float* filter, float bias, Slide down, Slide across, float* output) {
  const auto strip = across.stride == 1 ? strip_function_for<1>(across.taps) : strip_function_for<2>(across.taps);
  // The last strip overlaps the one before it: with AVX2, a masked store is slow.
  const int32_t last = across.output > kLanes ? across.output - kLanes : 0;
  for (int32_t column = 0; column < last; column += kLanes) strip(input, filter, bias, down, across, column, output);
  strip(input, filter, bias, down, across, last, output);
}

consteval VectorKernels kernels_named(const char* name) {
  return {name, kLanes, kPanelColumns, kTileRows, kMostPlaneTaps, pack, multiply, move, convolve_plane};
}
