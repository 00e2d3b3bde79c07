#pragma once

#include <optional>

#include "backend/cpu/products/blocking.h"
#include "backend/cpu/products/product.h"

namespace braid {

/// Computes products of one shape, which differ only in their addresses and in whether the right factor is packed. It
/// decides once whether to transpose them, and how to block them. Of the sizes, only the depth may be 0.
class Multiplier {
 public:
  /// Chooses now, and returns how many threads a run takes.
  int64_t prepare(const Product& product);
  void run(const Product& product, PartDone done);
  void run(const Product& product) {
    run(product, [](int64_t, Range, Range) {});
  }

 private:
  /// It tells a plain right factor from a packed one, and from one that was packed for its transpose.
  using RightForm = std::tuple<Walk::Axis, Walk::Axis, bool>;
  struct Method {
    RightForm form;
    bool is_transposed;
    /// Nothing if it has so few rows that nothing is packed.
    std::optional<Blocking> blocking;
  };

  const Method& method_for(const Product& product);

  std::optional<Method> method_;
};

/// For a shape that does not recur.
inline void multiply(const Product& product) { Multiplier().run(product); }

}  // namespace braid
