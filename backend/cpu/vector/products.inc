// A part of kernels.inc: the tiles of a product.

/// A sum starts again from 0 after so many terms, or its rounding error would outgrow that of eager's products.
constexpr int64_t kLongestSum = 192;

using MultiplyAdd = Floats (*)(Floats, Floats, Floats);

[[gnu::always_inline]] inline void fetch_some(Lookahead& ahead) {
  for (int64_t line = 0; line < ahead.lines_at_once && ahead.runs > 0; ++line) {
    __builtin_prefetch(ahead.run + ahead.bytes_done, 0, kIntoSecondLevel);
    ahead.bytes_done += kLineBytes;
    if (ahead.bytes_done < ahead.run_bytes) continue;
    ahead.run += ahead.run_stride;
    ahead.bytes_done = 0;
    --ahead.runs;
  }
}

/// What a tile fetches while it computes: its share of the next tile's rows, and a little of what comes after that.
struct Fetching {
  int64_t first_row, row_step;
  Lookahead& ahead;
};

/// The sums of one tile stay in registers.
template <MultiplyAdd kMultiplyAdd, int kRows, int kVectors>
void multiply_tile(const LeftFactor& left, const float* panel, const Destination& out, int64_t terms, int64_t columns,
                   bool adds, const Fetching& fetching) {
  Floats sums[kRows][kVectors];
  const char* rows[kRows];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    rows[row] = left.data + left.rows[row];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[row][v] = Floats{};
      __builtin_prefetch(out.data + row * out.row_stride + v * kLanes);
    }
  }
  const int64_t* term = left.terms;
  for (int64_t remaining = terms; remaining > 0; remaining -= Lookahead::kTermsBetweenFetches) {
    for (int64_t row = fetching.first_row; row < kTileRows; row += fetching.row_step)
      __builtin_prefetch(left.data + left.rows[kRows + row] + *term, 0, kIntoSecondLevel);
    fetch_some(fetching.ahead);
    const int64_t* const end = term + least(remaining, Lookahead::kTermsBetweenFetches);
    do {
      Floats right[kVectors];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) right[v] = load(panel + v * kLanes);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        float word = 0;
        __builtin_memcpy(&word, rows[row] + *term, sizeof(word));
        const Floats factor = broadcast(word);
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) sums[row][v] = kMultiplyAdd(factor, right[v], sums[row][v]);
      }
      panel += kVectors * kLanes;
    } while (++term != end);
  }
  const Mask last_lanes = first_lanes(columns - (kVectors - 1) * kLanes);
  const Destination place = out;
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      float* const to = place.data + row * place.row_stride + v * kLanes;
      if (v + 1 < kVectors || columns >= kVectors * kLanes) {
        store(to, adds ? load(to) + sums[row][v] : sums[row][v]);
      } else {
        store(to, adds ? load(to, last_lanes) + sums[row][v] : sums[row][v], last_lanes);
      }
    }
  }
}

template <MultiplyAdd kMultiplyAdd, int kRows = kTileRows, int kVectors = kPanelVectors>
auto smallest_tile_for(int64_t rows, int64_t columns) -> decltype(&multiply_tile<kMultiplyAdd, 1, 1>) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return smallest_tile_for<kMultiplyAdd, kRows - 1, kVectors>(rows, columns);
  }
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return smallest_tile_for<kMultiplyAdd, kRows, kVectors - 1>(rows, columns);
  }
  return multiply_tile<kMultiplyAdd, kRows, kVectors>;
}

template <MultiplyAdd kMultiplyAdd>
void multiply(LeftFactor left, const float* packed, Destination out, int64_t rows, int64_t terms, int64_t columns,
              bool adds, Lookahead& ahead) {
  const int64_t terms_of_a_sum = ceil_div(terms, ceil_div(terms, kLongestSum));
  const int64_t panels = ceil_div(columns, kPanelColumns);
  for (int64_t row = 0; row < rows;) {
    // One or two rows alone have too few sums to keep the processor busy, so the last two tiles share theirs.
    const bool shares = rows - row > kTileRows && rows - row <= kTileRows + 2;
    const int64_t tile_rows = shares ? ceil_div(rows - row, 2) : least(rows - row, kTileRows);
    for (int64_t column = 0; column < columns; column += kPanelColumns) {
      const auto tile = smallest_tile_for<kMultiplyAdd>(tile_rows, columns - column);
      const int64_t width = least(ceil_div(columns - column, kLanes) * kLanes, kPanelColumns);
      for (int64_t done = 0; done < terms; done += terms_of_a_sum) {
        tile({left.data, left.rows + row, left.terms + done}, packed + column * terms + done * width,
             out.from(row, column), least(terms_of_a_sum, terms - done), columns - column, adds || done > 0,
             {column / kPanelColumns, panels, ahead});
      }
    }
    row += tile_rows;
  }
}

void pair_rows(float* panel, int64_t rows, int64_t width) {
  for (int64_t row = 0; row < rows; row += 2) {
    for (int64_t column = 0; column < width; column += kLanes) {
      const float* const from = panel + row * width + column;
      const Floats second = row + 1 < rows ? load(from + width) : Floats{};
      const Words pairs = reinterpret_cast<Words>(load(from)) >> kBfloat16Shift | reinterpret_cast<Words>(second);
      store(panel + row / 2 * width + column, reinterpret_cast<Floats>(pairs));
    }
  }
}
