#include "backend/explain/explain_products.h"

#include "backend/execute/builtin.h"
#include "backend/execute/implementation.h"

namespace braid {
namespace {

/// Only its sizes count.
View view_like(const Layout& layout) {
  return {0, layout.dtype, Syms(layout.sizes.begin(), layout.sizes.end()), {}, 0};
}

template <class Kind>
double multiplications_as(const calls::NamedArguments& arguments) {
  const std::optional<Kind> call = Kind::of(arguments);
  return call ? call->multiplications(std::mem_fn(&Sym::hint)) : 0;
}

}  // namespace

double operations_of_product(const Trace& trace, int64_t position) {
  const Call& call = *trace.entries[position].call;
  if (call.op->effects.computes == Computes::Other) return 0;
  CallStep step;
  for (size_t k = 0; k < call.operands.size(); ++k)
    step.operands.push_back({view_like(call.operands[k]), call.is_written[k]});
  for (const Return& value : call.returns)
    step.results.push_back(value.kind == Return::Kind::Fresh ? view_like(call.results[value.index]) : View());
  const Builtin builtin = Builtin::as_recorded(trace, static_cast<int>(position));
  const calls::NamedArguments arguments = builtin.named(step);
  return 2 *
         (multiplications_as<calls::Product>(arguments) + multiplications_as<calls::Convolution>(arguments) +
          multiplications_as<calls::ConvolutionGradients>(arguments) + multiplications_as<calls::Attention>(arguments) +
          multiplications_as<calls::AttentionGradients>(arguments));
}

}  // namespace braid
