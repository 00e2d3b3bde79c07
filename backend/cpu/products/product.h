#pragma once

#include <c10/util/FunctionRef.h>

#include "backend/cpu/products/matrices.h"

namespace braid {

/// Whether a product may use the kernels for few rows, which read the right factor unpacked. Their order of summation
/// depends on its strides, and differs from that of the packing kernels.
enum class FewRows : uint8_t { Never, IfFew, Always };

/// A GEMM: `out = left @ right + bias` for each matrix of a batch, summed in float32. Rows and columns are Walks over
/// several tensor axes, so it covers convolutions and their gradients too. The right factor is packed a Patch at a
/// time, unless there are only a few rows. The left one is read in place where it can be.
struct Product {
  /// The same numbers, as `out.T = right.T @ left.T`. That is how `x @ weight.T` leaves its weight unpacked.
  Product transposed() const {
    return {right.transposed(), left.transposed(), out.transposed(), bias.transposed(), few_columns, few_rows};
  }

  int64_t batch() const { return out.batch.size(); }
  int64_t rows() const { return out.rows.size(); }
  int64_t depth() const { return left.columns.size(); }
  int64_t columns() const { return out.columns.size(); }

  /// Whether bfloat16 is multiplied in pairs, with two terms in each 32-bit word.
  bool is_in_pairs() const {
    return left.start.format == Format::Bfloat16 && right.start.format == Format::Bfloat16 &&
           processor().multiplies_pairs;
  }
  /// If false, each strip of the left factor is copied first: it needs converting, or each term would take a cache line
  /// of its own.
  bool reads_left_in_place() const {
    if (left.computed != nullptr) return false;
    if (is_in_pairs()) return left.columns.is_one_run() && left.columns.run().stride == 1 && depth() % 2 == 0;
    return left.start.are_floats() && left.columns.smallest_stride() < kLineFloats;
  }
  /// If false, the sums accumulate in scratch memory, and are copied to `out` when they are complete.
  bool sums_in_place() const { return out.has_rows_of_floats(); }

  Matrices left, right, out;
  /// It has no data if there is none. It may be `out` itself.
  Matrices bias = {};
  /// `few_columns` applies to the transposed form. Where a plan may change a factor's strides or the number of rows,
  /// fixing these keeps the result's bits the same.
  FewRows few_rows = FewRows::IfFew, few_columns = FewRows::IfFew;
};

/// Called once for each part of the result, on the thread that has just finished it.
using PartDone = c10::function_ref<void(int64_t index_in_batch, Range rows, Range columns)>;

}  // namespace braid
