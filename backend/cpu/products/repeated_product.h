#pragma once

#include <vector>

#include "backend/cpu/products/product.h"
#include "backend/cpu/products/scratch.h"

namespace braid {

/// Multiplies many left factors, of any number of rows, by one float32 matrix. Several threads may run it at once.
class RepeatedProduct {
 public:
  /// The matrix is packed now if that many `uses` repay it, and must otherwise outlast this object.
  RepeatedProduct(Source right, int64_t depth, int64_t columns, int64_t uses);

  /// Sets `out` to `start + left @ right`. All three have adjacent columns. `start` may have no data, or be `out`.
  void run(Source left, Source start, Destination out, int64_t rows) const;

  /// How many threads a run is worth.
  int64_t threads_for_rows(int64_t rows) const;
  bool is_packed() const { return packed_ != nullptr; }

 private:
  Matrices right() const;
  void multiply_panels(Source left, Source start, Destination out, int64_t rows, Range panels) const;

  Source right_;
  int64_t depth_, columns_, panels_;
  Scratch<float> memory_;
  float* packed_ = nullptr;
  std::vector<int64_t> term_offsets_;
};

}  // namespace braid
