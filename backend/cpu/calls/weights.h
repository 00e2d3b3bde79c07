#pragma once

#include "backend/cpu/products/kept_weight.h"
#include "backend/execute/frame.h"

namespace braid {

/// The operand that a product or a convolution takes as its right factor. It is kept packed if it is older than the
/// graph, and a whole, dense matrix.
class PreparedWeight {
 public:
  /// Without a dimension for its columns, beside which all the others are its terms, it is never packed.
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
