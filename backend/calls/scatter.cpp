#include "backend/calls/scatter.h"

#include <c10/core/WrapDimMinimal.h>

#include <map>

namespace braid::calls {
namespace {

using Indexing = Scatter::Indexing;
using Fold = Scatter::Fold;

std::optional<Indexing> indexing_of(Computes kind) {
  switch (kind) {
    case Computes::ScatterOfSlices:
      return Indexing::Slices;
    case Computes::ScatterOfElements:
      return Indexing::Elements;
    case Computes::ScatterByList:
      return Indexing::List;
    case Computes::EmbeddingGradient:
      return Indexing::Rows;
    default:
      return std::nullopt;
  }
}

/// Assumes: ATen has accepted the name.
Fold fold_of(const NamedArguments& arguments) {
  static const std::map<std::string, Fold> folds{{"sum", Fold::Sum},  {"mean", Fold::Mean}, {"prod", Fold::Product},
                                                 {"amax", Fold::Max}, {"max", Fold::Max},   {"amin", Fold::Min},
                                                 {"min", Fold::Min}};
  if (const c10::IValue* name = arguments.constant("reduce")) return folds.at(name->toStringRef());
  const c10::IValue* accumulates = arguments.constant("accumulate");
  return accumulates == nullptr || accumulates->toBool() ? Fold::Sum : Fold::Replace;
}

}  // namespace

std::optional<Scatter> Scatter::of(const NamedArguments& arguments) {
  const std::optional<Indexing> indexing = indexing_of(arguments.kind());
  const View *source = arguments.view("source"), *result = arguments.destination();
  if (!indexing || source == nullptr || result == nullptr) return std::nullopt;
  Scatter scatter{*indexing, result == arguments.updated() ? result : arguments.view("self"), *source, *result};
  if (indexing == Indexing::List) {
    scatter.indices = arguments.views("indices");
  } else {
    scatter.indices = {arguments.view("index")};
    if (scatter.indices[0] == nullptr) return std::nullopt;  // it is a number on the host
  }
  scatter.fold = fold_of(arguments);
  if (const c10::IValue* dim = arguments.constant("dim"))
    scatter.dim = c10::maybe_wrap_dim(dim->toInt(), result->dim());
  if (const c10::IValue* includes = arguments.constant("include_self")) scatter.includes_start = includes->toBool();
  if (const c10::IValue* trusts = arguments.constant("unsafe")) scatter.trusts_indices = trusts->toBool();
  if (!arguments.is_one("alpha")) scatter.factor = arguments.input("alpha");
  if (indexing == Indexing::Rows) {
    scatter.padding_row = arguments.constant("padding_idx")->toInt();
    scatter.divides_by_count = arguments.constant("scale_grad_by_freq")->toBool();
  }
  return scatter;
}

}  // namespace braid::calls
