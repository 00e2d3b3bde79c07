#include "backend/calls/attention.h"

namespace braid::calls {
namespace {

Attention attention_into(const View* output, const View* logsumexp, const NamedArguments& arguments) {
  return {*arguments.view("query"),
          *arguments.view("key"),
          *arguments.view("value"),
          arguments.view("attn_mask"),
          arguments.constant("is_causal")->toBool(),
          *arguments.input("scale"),
          *arguments.input("dropout_p"),
          output,
          logsumexp};
}

/// Counts the multiplications in `over_keys` GEMMs with the keys' width, and `over_values` with the values' width.
double multiplications_in(const Attention& attention, int64_t over_keys, int64_t over_values, SizeOf size_of) {
  const int64_t key_width = size_of(attention.key.sizes.back()), value_width = size_of(attention.value.sizes.back());
  const double queries = elements_in(attention.query, size_of) / static_cast<double>(std::max<int64_t>(key_width, 1));
  const int64_t keys = size_of(attention.key.sizes[attention.key.dim() - 2]);
  return queries * static_cast<double>(keys * (over_keys * key_width + over_values * value_width));
}

}  // namespace

std::optional<Attention> Attention::of(const NamedArguments& arguments) {
  if (arguments.kind() != Computes::Attention) return std::nullopt;
  return attention_into(arguments.result(0), arguments.result(1), arguments);
}

double Attention::multiplications(SizeOf size_of) const { return multiplications_in(*this, 1, 1, size_of); }

std::optional<AttentionGradients> AttentionGradients::of(const NamedArguments& arguments) {
  if (arguments.kind() != Computes::AttentionGradients) return std::nullopt;
  return AttentionGradients{attention_into(arguments.view("out"), arguments.view("logsumexp"), arguments),
                            *arguments.view("grad_out"), arguments.result(0), arguments.result(1), arguments.result(2)};
}

double AttentionGradients::multiplications(SizeOf size_of) const { return multiplications_in(forward, 3, 2, size_of); }

}  // namespace braid::calls
