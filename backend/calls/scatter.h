#pragma once

#include "backend/calls/named_arguments.h"

namespace braid::calls {

/// The result is its start, with each element of the source folded into the place that the indices name.
struct Scatter {
  enum class Indexing : uint8_t {
    /// One index for each slice of the source along `dim`, as in `index_add`.
    Slices,
    /// One for each element, which replaces its place along `dim`, as in `scatter_add`.
    Elements,
    /// A list of tensors for some dimensions of the result, as in `index_put`.
    List,
    /// One for each row along the source's last dimension, as in the gradient of an embedding.
    Rows,
  };
  enum class Fold : uint8_t { Replace, Sum, Mean, Product, Max, Min };

  static std::optional<Scatter> of(const NamedArguments& arguments);

  /// Whether it adds the source as it is to all that the start has.
  bool is_plain_sum() const { return fold == Fold::Sum && includes_start && factor == nullptr && !divides_by_count; }

  Indexing indexing;
  /// Null stands for zeros. It is the result itself where the call updates a tensor or adds to a total.
  const View* start;
  const View &source, &result;
  /// Only a list has more than one, or a null for a dimension that is not indexed.
  c10::SmallVector<const View*, 2> indices = {};
  /// Of the result, for slices and elements.
  int64_t dim = 0;
  Fold fold = Fold::Sum;
  /// Otherwise the start's own value counts only where nothing arrives.
  bool includes_start = true;
  /// A number that multiplies the source, or null.
  const Input* factor = nullptr;
  /// For rows: the one that stays zero, if it is not negative, and whether each is divided by its number of arrivals.
  int64_t padding_row = -1;
  bool divides_by_count = false;
  /// For a list: the caller has asked ATen not to check the indices, which makes a GPU wait.
  bool trusts_indices = false;
};

}  // namespace braid::calls
