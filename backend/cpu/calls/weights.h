#pragma once

#include "backend/cpu/products/kept_weight.h"
#include "backend/execute/frame.h"

namespace braid {

/// The operand that a product or a convolution takes as its right factor. It may be kept packed if it is an input of
/// the graph, and a dense matrix that fills its storage.
class PreparedWeight {
 public:
  /// `column_dim` is the GEMM's N dimension, and all the others together are K. Without one, it is never packed.
  PreparedWeight(const View& view, const Array& shape, std::optional<int64_t> column_dim);

  struct InRun {
    /// Its elements may be read only if there is no packed form.
    Elements start;
    WeightInUse in_use;
  };
  /// For a product with so many rows.
  InRun in(const Frame& frame, int64_t rows) const;

 private:
  const View& view_;
  Format format_;
  std::optional<WeightShape> matrix_;
};

}  // namespace braid
