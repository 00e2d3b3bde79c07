#include "backend/cpu/products/packing.h"

#include <ATen/ceil_div.h>

#include "backend/cpu/products/computed_matrix.h"

namespace braid {
namespace {

/// A factor with adjacent columns is read so many whole rows at a time, which memory serves faster than columns.
constexpr int64_t kBandRows = 16;
/// Prefetching more cache lines at once would only stall on memory.
constexpr int64_t kMostLinesAtOnce = 16;

Elements first_element_of(const Matrices& right, const Patch& patch) {
  return right.matrix(patch.index_in_batch) +
         (right.rows.offset_of(patch.terms.first) + right.columns.offset_of(patch.columns.first));
}

/// Calls `visit(first column, columns, width)` for each panel. The width is a whole number of vectors.
template <class Visit>
void for_each_panel(int64_t columns, const Visit& visit) {
  const VectorKernels& loops = kernels();
  for (int64_t column = 0; column < columns; column += loops.panel_columns) {
    const int64_t used = std::min(loops.panel_columns, columns - column);
    visit(column, used, at::round_up(used, loops.lanes));
  }
}

/// Nothing reads the sums of the idle lanes, but a subnormal number there could slow all of them.
void clear_idle_lanes(float* panel, int64_t rows, int64_t used, int64_t width) {
  constexpr float kZero = 0;
  if (used < width) kernels().move({&kZero, 0, 0}, {panel + used, width, 1}, rows, width - used);
}

/// Each panel is still in the first-level cache when its rows are paired.
void pack_in_pairs(const Matrices& right, const Patch& patch, float* packed) {
  const int64_t words = at::ceil_div(patch.terms.count, int64_t{2}), column_stride = right.columns.run().stride;
  const Elements first = first_element_of(right, patch);
  const bool lies_in_words = !right.start.are_floats() && right.rows.is_one_run() && right.rows.run().stride == 1 &&
                             patch.terms.count % 2 == 0 && right.columns.is_one_run() && column_stride % 2 == 0 &&
                             reinterpret_cast<uintptr_t>(first.data) % sizeof(float) == 0;
  for_each_panel(patch.columns.count, [&](int64_t column, int64_t used, int64_t width) {
    float* const panel = packed + column * words;
    if (lies_in_words) {
      kernels().move({(first + column * column_stride).floats(), 1, column_stride / 2}, {panel, width, 1}, words, used);
    } else {
      for (int64_t term = 0; term < patch.terms.count; term += 4 * kBandRows) {
        const int64_t terms = std::min(4 * kBandRows, patch.terms.count - term);
        float* const band = panel + term / 2 * width;
        right.read(patch.index_in_batch, {patch.terms.first + term, terms}, {patch.columns.first + column, used},
                   Block({band, width, 1}));
        kernels().pair_rows(band, terms, width);
      }
    }
    clear_idle_lanes(panel, words, used, width);
  });
}

/// The memory to prefetch for a patch. It is empty unless the patch lies in evenly spaced runs.
Lookahead memory_of(const Matrices& right, const Patch& patch) {
  if (right.computed != nullptr) return {};
  const Elements first = first_element_of(right, patch);
  const auto runs = [&](int64_t count, int64_t length, int64_t stride) {
    return Lookahead{
        .run = first.data, .runs = count, .run_bytes = length * first.width(), .run_stride = stride * first.width()};
  };
  const int64_t width = kernels().panel_columns;
  if (right.is_packed)
    return runs(patch.columns.count / width, patch.terms.count * width, right.columns.offset_of(width));
  if (!right.rows.is_one_run() || !right.columns.is_one_run()) return {};
  if (right.columns.run().stride == 1) return runs(patch.terms.count, patch.columns.count, right.rows.run().stride);
  if (right.rows.run().stride == 1) return runs(patch.columns.count, patch.terms.count, right.columns.run().stride);
  return {};
}

void pack_as_floats(const Matrices& right, const Patch& patch, float* packed) {
  if (right.has_rows_of_floats()) {
    return kernels().pack_rows(first_element_of(right, patch).floats(), right.rows.run().stride, packed,
                               patch.terms.count, patch.columns.count);
  }
  const bool has_wide_rows = right.columns.run().stride == 1 && patch.columns.count > kernels().panel_columns;
  const int64_t band_rows = has_wide_rows ? kBandRows : patch.terms.count;
  for (int64_t term = 0; term < patch.terms.count; term += band_rows) {
    const Range terms{patch.terms.first + term, std::min(band_rows, patch.terms.count - term)};
    for_each_panel(patch.columns.count, [&](int64_t column, int64_t used, int64_t width) {
      float* const band = packed + column * patch.terms.count + term * width;
      right.read(patch.index_in_batch, terms, {patch.columns.first + column, used}, Block({band, width, 1}));
      clear_idle_lanes(band, terms.count, used, width);
    });
  }
}

}  // namespace

void pack(const Product& product, const Patch& patch, float* packed) {
  if (product.right.is_packed) return;
  const auto pack_from = product.is_in_pairs() ? pack_in_pairs : pack_as_floats;
  if (product.right.computed == nullptr) return pack_from(product.right, patch, packed);
  const Block part = product.right.computed->evaluate(product.right, patch.index_in_batch, patch.terms, patch.columns);
  pack_from({part.start, {}, {{patch.terms.count, part.row_stride}}, {{patch.columns.count, part.column_stride}}},
            {0, {0, patch.terms.count}, {0, patch.columns.count}}, packed);
}

Panels panels_of(const Product& product, const Patch& patch, const float* packed) {
  const int64_t width = kernels().panel_columns;
  if (product.right.is_packed)
    return {first_element_of(product.right, patch).floats(), product.right.columns.offset_of(width)};
  return {packed, words_of(product, patch.terms.count) * width};
}

Lookahead fetching_of(const Product& product, const Patch& patch, const Patch& meanwhile, int64_t rows) {
  Lookahead ahead = memory_of(product.right, patch);
  const bool is_aligned = (reinterpret_cast<uintptr_t>(ahead.run) | ahead.run_stride) % kLineBytes == 0;
  if (!is_aligned) ahead.run_bytes += kLineBytes;
  const int64_t fetches = at::ceil_div(rows, kTileRows) *
                          at::ceil_div(meanwhile.columns.count, kernels().panel_columns) *
                          at::ceil_div(words_of(product, meanwhile.terms.count), Lookahead::kTermsBetweenFetches);
  const int64_t lines = ahead.runs * at::ceil_div(ahead.run_bytes, kLineBytes);
  ahead.lines_at_once = std::min(at::ceil_div(lines, fetches), kMostLinesAtOnce);
  return ahead;
}

}  // namespace braid
