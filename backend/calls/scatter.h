#pragma once

#include "backend/calls/named_arguments.h"

namespace braid::calls {

/// The result is `start`, with each element of `source` combined into the place that the indices name.
struct Scatter {
  enum class Indexing : uint8_t {
    /// One index for each slice of the source along `dim`, as in `index_add`.
    Slices,
    /// One index for each element of the source, which gives its place along `dim`, as in `scatter_add`.
    Elements,
    /// A list of tensors for some dimensions of the result, as in `index_put`.
    List,
    /// One for each row along the source's last dimension, as in the gradient of an embedding.
    Rows,
  };
  enum class Fold : uint8_t { Replace, Sum, Mean, Product, Max, Min };

  static std::optional<Scatter> of(const NamedArguments& arguments);

  /// Whether it only adds the unscaled source to `start`.
  bool is_plain_sum() const { return fold == Fold::Sum && includes_start && factor == nullptr && !divides_by_count; }

  Indexing indexing;
  /// Null stands for zeros. It is the result itself where the call updates a tensor or adds to a total.
  const View* start;
  const View &source, &result;
  /// Only a list has more than one, or a null for a dimension that is not indexed.
  c10::SmallVector<const View*, 2> indices = {};
  /// The dimension of the result that Indexing::Slices and Indexing::Elements index.
  int64_t dim = 0;
  Fold fold = Fold::Sum;
  /// ATen's `include_self`. If false, an element of `start` counts only where no index points to it.
  bool includes_start = true;
  /// A number that multiplies the source, or null.
  const Input* factor = nullptr;
  /// For Indexing::Rows: ATen's `padding_idx`, which is negative if there is none, and `scale_grad_by_freq`.
  int64_t padding_row = -1;
  bool divides_by_count = false;
  /// For Indexing::List: the caller has asked ATen to skip its check of the indices, which would synchronize with a
  /// GPU.
  bool trusts_indices = false;
};

}  // namespace braid::calls
