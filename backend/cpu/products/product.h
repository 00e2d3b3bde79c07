#pragma once

#include <c10/util/FunctionRef.h>

#include "backend/cpu/products/matrices.h"

namespace braid {

/// Whether a product may go to the kernels that read the right factor where it lies. Their order of sums follows its
/// strides, and is not that of other products.
enum class FewRows : uint8_t { Never, IfFew, Always };

/// `out = left @ right + bias` for each of a batch, summed in float32. Since the rows and columns of each are walks, it
/// covers convolutions and their gradients too. Except for a few rows, the right factor is packed a patch at a time.
/// The left one is read where it lies.
struct Product {
  /// The same numbers, as `out.T = right.T @ left.T`. That is how `x @ weight.T` leaves its weight unpacked.
  Product transposed() const {
    return {right.transposed(), left.transposed(), out.transposed(), bias.transposed(), few_columns, few_rows};
  }

  int64_t batch() const { return out.batch.size(); }
  int64_t rows() const { return out.rows.size(); }
  int64_t depth() const { return left.columns.size(); }
  int64_t columns() const { return out.columns.size(); }

  /// Whether each word of the factors holds two terms.
  bool is_in_pairs() const {
    return left.start.format == Format::Bfloat16 && right.start.format == Format::Bfloat16 &&
           processor().multiplies_pairs;
  }
  /// Otherwise each strip of it is copied first: it needs converting, or each term would need a cache line of its own.
  bool reads_left_in_place() const {
    if (left.computed != nullptr) return false;
    if (is_in_pairs()) return left.columns.is_one_run() && left.columns.run().stride == 1 && depth() % 2 == 0;
    return left.start.are_floats() && left.columns.smallest_stride() < kLineFloats;
  }
  /// Otherwise they are gathered in a scratch buffer, and copied when they are complete.
  bool sums_in_place() const { return out.has_rows_of_floats(); }

  Matrices left, right, out;
  /// It has no data if there is none. It may be `out` itself.
  Matrices bias = {};
  /// The second is for the transposed form. Where a plan may change a factor's strides or the number of rows, these
  /// keep that from changing the result.
  FewRows few_rows = FewRows::IfFew, few_columns = FewRows::IfFew;
};

/// Hears of each part of the result once, on the thread that has just finished it.
using PartDone = c10::function_ref<void(int64_t index_in_batch, Range rows, Range columns)>;

}  // namespace braid
