// A part of kernels.inc: the tiles of a product.

/// A sum of up to this many terms is over before a fetch of its own place could help, and fetches a later one.
constexpr int64_t kShortSum = 32;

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

template <int kRows, int kVectors>
[[gnu::always_inline]] inline void fetch_tile(const float* out, int64_t row_stride) {
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row, out += row_stride) {
#pragma GCC unroll 8
    for (int column = 0; column < kVectors * kLanes; column += kLineFloats) __builtin_prefetch(out + column);
    asm("" : "+r"(out));  // as in Tile::write
  }
}

/// Some panels, for a few rows of the left factor.
struct Band {
  LeftFactor left;
  Panels right;
  Source start;
  Destination out;
  int64_t terms;
  /// These count from the first of all the panels.
  int64_t first_panel, end_panel, all_panels;
  /// Those of each panel. Only one that comes alone can have fewer than all.
  int64_t last_columns;
};

/// The sums of some rows and one panel, which stay in registers.
template <int kRows, int kVectors>
struct Tile {
  [[gnu::always_inline]] Tile() {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[row][v] = Floats{};
    }
  }

  template <MultiplyAdd kMultiplyAdd>
  [[gnu::always_inline]] void add_term(const char* const* rows, int64_t term, const float* panel_row) {
    Floats right[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) right[v] = load(panel_row + v * kLanes);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      float word = 0;
      __builtin_memcpy(&word, rows[row] + term, sizeof(word));
      const Floats factor = broadcast(word);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[row][v] = kMultiplyAdd(factor, right[v], sums[row][v]);
    }
  }

  template <bool kAdds, bool kIsWhole>
  [[gnu::always_inline]] void write(const float* start, int64_t start_stride, float* to, int64_t row_stride,
                                    Mask last_lanes) const {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row, to += row_stride, start += start_stride) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const float* const earlier = start + v * kLanes;
        if (kIsWhole || v + 1 < kVectors) {
          store(to + v * kLanes, kAdds ? load(earlier) + sums[row][v] : sums[row][v]);
        } else {
          store(to + v * kLanes, kAdds ? load(earlier, last_lanes) + sums[row][v] : sums[row][v], last_lanes);
        }
      }
      // Or the compiler computes every row's address ahead, and keeps them on the stack.
      asm("" : "+r"(to), "+r"(start));
    }
  }

  Floats sums[kRows][kVectors];
};

/// While it computes, it fetches the next rows of the left factor, of which each panel takes a share.
template <MultiplyAdd kMultiplyAdd, int kRows, int kVectors>
[[gnu::noinline]] void multiply_band(const Band& band, Lookahead& ahead) {
  const char* rows[kRows];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) rows[row] = band.left.data + band.left.rows[row];
  const int64_t* const all_done = band.left.terms + band.terms;
  for (int64_t panel = band.first_panel; panel < band.end_panel; ++panel) {
    const float* panel_row = band.right.data + panel * band.right.stride;
    float* const out = band.out.data + panel * kPanelColumns;
    const int64_t rows_ahead = band.terms > kShortSum ? 0 : 2 * kRows;
    fetch_tile<kRows, kVectors>(out + rows_ahead * band.out.row_stride, band.out.row_stride);
    for (const int64_t* term = band.left.terms; term != all_done;) {
      const bool is_first = term == band.left.terms;
      Tile<kRows, kVectors> tile;
      const int64_t* const sum_done = term + least(all_done - term, kLongestSum);
      do {
        for (int64_t row = panel; row < kTileRows; row += band.all_panels)
          __builtin_prefetch(band.left.data + band.left.rows[kRows + row] + *term, 0, kIntoSecondLevel);
        if (ahead.runs > 0) fetch_some(ahead);
        const int64_t* const pause = term + least(sum_done - term, Lookahead::kTermsBetweenFetches);
        do {
          tile.template add_term<kMultiplyAdd>(rows, *term, panel_row);
          panel_row += kVectors * kLanes;
        } while (++term != pause);
      } while (term != sum_done);
      const int64_t last_lanes = band.last_columns - (kVectors - 1) * kLanes;
      const bool adds = !is_first || band.start.data != nullptr;
      const float* const start = is_first && adds ? band.start.data + panel * kPanelColumns : out;
      const int64_t stride = band.out.row_stride, start_stride = is_first ? band.start.row_stride : stride;
      if (last_lanes >= kLanes) {
        adds ? tile.template write<true, true>(start, start_stride, out, stride, Mask{})
             : tile.template write<false, true>(start, start_stride, out, stride, Mask{});
      } else {
        adds ? tile.template write<true, false>(start, start_stride, out, stride, first_lanes(last_lanes))
             : tile.template write<false, false>(start, start_stride, out, stride, first_lanes(last_lanes));
      }
    }
  }
}

template <MultiplyAdd kMultiplyAdd, int kRows = kTileRows, int kVectors = kPanelVectors>
void multiply_with_smallest_tile(int64_t rows, const Band& band, Lookahead& ahead) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_with_smallest_tile<kMultiplyAdd, kRows - 1, kVectors>(rows, band, ahead);
  }
  if constexpr (kVectors > 1) {
    if (band.last_columns <= (kVectors - 1) * kLanes)
      return multiply_with_smallest_tile<kMultiplyAdd, kRows, kVectors - 1>(rows, band, ahead);
  }
  multiply_band<kMultiplyAdd, kRows, kVectors>(band, ahead);
}

template <MultiplyAdd kMultiplyAdd>
void multiply(LeftFactor left, Panels right, Source start, Destination out, int64_t rows, int64_t terms,
              int64_t columns, Lookahead& ahead) {
  const int64_t whole = columns / kPanelColumns, all = ceil_div(columns, kPanelColumns);
  Band whole_panels{left, right, start, out, terms, 0, whole, all, kPanelColumns};
  Band last_panel{left, right, start, out, terms, whole, all, all, columns % kPanelColumns};
  Band* const bands[] = {&whole_panels, &last_panel};
  while (rows > 0) {
    // One or two rows alone have too few sums to keep the processor busy, so the last two tiles share theirs.
    const int64_t tile_rows = rows > kTileRows && rows <= kTileRows + 2 ? ceil_div(rows, 2) : least(rows, kTileRows);
    for (Band* band : bands) {
      if (band->first_panel < band->end_panel) multiply_with_smallest_tile<kMultiplyAdd>(tile_rows, *band, ahead);
      band->left.rows += tile_rows;
      band->start.data += tile_rows * start.row_stride;
      band->out.data += tile_rows * out.row_stride;
    }
    rows -= tile_rows;
  }
}

void pack_rows(const float* from, int64_t row_stride, float* packed, int64_t terms, int64_t columns) {
  // Memory serves a few whole rows faster than it does columns.
  constexpr int64_t kBandRows = 8;
  for (int64_t first = 0; first < terms; first += kBandRows) {
    const int64_t rows = least(kBandRows, terms - first);
    for (int64_t column = 0; column < columns; column += kPanelColumns) {
      const float* source = from + first * row_stride + column;
      if (columns - column >= kPanelColumns) {
        float* to = packed + column * terms + first * kPanelColumns;
        for (int64_t row = 0; row < rows; ++row, source += row_stride, to += kPanelColumns) {
#pragma GCC unroll 4
          for (int64_t k = 0; k < kPanelColumns; k += kLanes) store(to + k, load(source + k));
#pragma GCC unroll 4
          for (int64_t k = 0; k < kPanelColumns; k += kLineFloats)
            __builtin_prefetch(source + kBandRows * row_stride + k, 0, kIntoSecondLevel);
        }
      } else {
        const int64_t used = columns - column, width = ceil_div(used, kLanes) * kLanes;
        float* to = packed + column * terms + first * width;
        for (int64_t row = 0; row < rows; ++row, source += row_stride, to += width) {
          for (int64_t k = 0; k < width; k += kLanes) store(to + k, load_up_to(source + k, used - k));
        }
      }
    }
  }
}

void pair_rows(float* panel, int64_t rows, int64_t width) {
  constexpr int kBfloat16Shift = 16;  // a bfloat16 is the upper half of a float
  for (int64_t row = 0; row < rows; row += 2) {
    for (int64_t column = 0; column < width; column += kLanes) {
      const float* const from = panel + row * width + column;
      const Floats second = row + 1 < rows ? load(from + width) : Floats{};
      const Words pairs = reinterpret_cast<Words>(load(from)) >> kBfloat16Shift | reinterpret_cast<Words>(second);
      store(panel + row / 2 * width + column, reinterpret_cast<Floats>(pairs));
    }
  }
}
