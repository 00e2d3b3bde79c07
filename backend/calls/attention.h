#pragma once

#include "backend/calls/named_arguments.h"

namespace braid::calls {

/// Scaled dot-product attention. The tensors have the sizes (batch, heads, positions, width), and several heads of
/// queries may share one of keys and values.
struct Attention {
  static std::optional<Attention> of(const NamedArguments& arguments);

  /// Includes the multiplications for scores that are masked.
  double multiplications(SizeOf size_of) const;

  const View &query, &key, &value;
  /// It is added to the scores, and broadcasts. Null if there is none.
  const View* mask;
  bool is_causal;
  /// Numbers that are bound at each run. The scale may be None.
  const Input &scale, &dropout;
  /// `logsumexp` has a float for each query. Each is null if nothing needs it.
  const View *output, *logsumexp;
};

struct AttentionGradients {
  static std::optional<AttentionGradients> of(const NamedArguments& arguments);

  double multiplications(SizeOf size_of) const;

  /// Its `output` and `logsumexp` are inputs here.
  Attention forward;
  const View& of_output;
  /// Each is null if nothing needs it.
  const View *of_query, *of_key, *of_value;
};

}  // namespace braid::calls
