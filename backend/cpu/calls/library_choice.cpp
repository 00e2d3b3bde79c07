#include "backend/cpu/calls/library_choice.h"

#include "backend/cpu/products/processor.h"

namespace braid {
namespace {

/// Below these, ATen is as fast or faster.
constexpr int64_t kFewestResults = 256, kFewestMultiplications = 16'384;
/// From this K on, a smaller result is enough.
constexpr int64_t kGreatDepth = 256, kFewestResultsIfDeep = 32;
/// A single column uses only one SIMD lane, and with a smaller K than this, ATen is faster.
constexpr int64_t kFewestTermsForAColumn = 32;
/// On processors that MKL is tuned for, it gets float32 products with both M and N above this.
constexpr int64_t kWidestBesideTunedMkl = 128;
/// A float64 product always packs its right factor, and puts its lanes along the columns.
constexpr int64_t kFewestRowsOfDoubles = 12, kShortestSideOfDoubles = 4;
/// Up to this many rows, reading a large weight once for every few rows is faster than packing it. With a smaller K,
/// adding up the SIMD lanes of each sum costs too much.
constexpr int64_t kMostRowsInPasses = 12, kFewestTermsInPasses = 256, kFewestColumnsInPasses = 256;

/// Packing wins in the other cases: a float32 weight may stay packed, and paired bfloat16 is multiplied twice as fast.
bool may_run_in_passes(c10::ScalarType dtype) { return dtype == c10::kBFloat16 && !processor().multiplies_pairs; }

bool runs_on_tiles(c10::ScalarType dtype) { return dtype == c10::kBFloat16 && processor().has_amx; }

/// Whether AMX would help. A product with few rows is bound by reading its other factor, however fast it multiplies.
bool gains_from_tiles(c10::ScalarType dtype, int64_t rows) { return runs_on_tiles(dtype) && rows > kMostFewRows; }

}  // namespace

bool is_product_for_aten(c10::ScalarType dtype, int64_t rows, int64_t depth, int64_t columns) {
  const int64_t narrower_side = std::min(rows, columns);
  if (gains_from_tiles(dtype, narrower_side)) return true;
  if (dtype == c10::kFloat && processor().has_tuned_mkl && narrower_side > kWidestBesideTunedMkl) return true;
  const bool suits_doubles = rows >= kFewestRowsOfDoubles && std::min(depth, columns) >= kShortestSideOfDoubles;
  if (dtype == c10::kDouble && (processor().has_tuned_mkl || !suits_doubles)) return true;
  if (columns == 1 && depth < kFewestTermsForAColumn) return true;
  const int64_t fewest_results = depth >= kGreatDepth ? kFewestResultsIfDeep : kFewestResults;
  return rows * columns < fewest_results || rows * columns * depth < kFewestMultiplications;
}

bool is_product_never_for_aten(c10::ScalarType dtype, Sym rows, Sym depth, Sym columns) {
  if (runs_on_tiles(dtype) && !decide_at_most(rows, kMostFewRows)) return false;
  if (dtype == c10::kFloat && processor().has_tuned_mkl && !decide_at_most(rows, kWidestBesideTunedMkl)) return false;
  return dtype != c10::kDouble && (decide_at_most(kFewestResults, columns) || decide_at_most(kGreatDepth, depth)) &&
         decide_at_most(kFewestResultsIfDeep, columns) && decide_at_most(kFewestTermsForAColumn, depth) &&
         decide_at_most(kFewestMultiplications, depth * columns);
}

bool is_product_in_passes(c10::ScalarType dtype, Sym rows, Sym depth, Sym columns) {
  return may_run_in_passes(dtype) && decide_at_most(rows, kMostRowsInPasses) &&
         decide_at_most(kFewestTermsInPasses, depth) && decide_at_most(kFewestColumnsInPasses, columns);
}

bool is_product_the_same_at_any_strides(c10::ScalarType dtype, Sym rows, Sym depth, Sym columns) {
  const bool is_for_mkl = dtype == c10::kFloat && processor().has_tuned_mkl && !at_most(rows, kWidestBesideTunedMkl) &&
                          !at_most(columns, kWidestBesideTunedMkl);
  const int64_t few =
      may_run_in_passes(dtype) && !at_most(depth + 1, kFewestTermsInPasses) ? kMostRowsInPasses : kMostFewRows;
  return dtype != c10::kDouble && !runs_on_tiles(dtype) && !is_for_mkl && at_most(few + 1, rows) &&
         at_most(few + 1, columns) && at_most(kFewestResults, rows * columns) &&
         at_most(kFewestMultiplications, rows * columns * depth);
}

/// AMX helps only a convolution that sums over channels.
bool is_convolution_for_aten(c10::ScalarType dtype, bool has_one_channel_in_a_group) {
  return runs_on_tiles(dtype) && !has_one_channel_in_a_group;
}

bool is_attention_for_aten(c10::ScalarType dtype, int64_t rows) { return gains_from_tiles(dtype, rows); }

bool is_attention_never_for_aten(c10::ScalarType dtype, Sym rows) {
  return !runs_on_tiles(dtype) || decide_at_most(rows, kMostFewRows);
}

}  // namespace braid
