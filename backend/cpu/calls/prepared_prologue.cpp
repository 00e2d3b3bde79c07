#include "backend/cpu/calls/prepared_prologue.h"

#include "lowering/stats.h"

namespace braid {

PreparedPrologue::PreparedPrologue(const CallStep& call, c10::IntArrayRef values) {
  const te::Kernel& kernel = call.prologue->formula.kernel;
  for (const te::Store& store : kernel.stores)
    views_.push_back(&call.operands[kernel.accesses[store.access].buffer].view);
  matrices_.resize(views_.size());
  for (const te::Expr& expr : kernel.exprs) {
    if (!expr.reads_memory()) continue;
    ComputedMatrix::Source source{static_cast<size_t>(kernel.accesses[expr.payload].buffer)};
    const View& view = call.operands[source.operand].view;
    const auto width = static_cast<int64_t>(c10::elementSize(view.dtype));
    for (size_t d = 0; d < view.sizes.size() - kernel.axes.size(); ++d)
      source.batch.add_inner({view.sizes[d].in(values), view.strides[d].in(values)*width});
    sources_.push_back(std::move(source));
  }
}

const ComputedMatrix* PreparedPrologue::in_place_of(const View& view) const {
  const auto found = std::ranges::find(views_, &view);
  return found != views_.end() ? &matrices_[found - views_.begin()] : nullptr;
}

void PreparedPrologue::bind(const Frame& frame) {
  if (matrices_.empty()) return;
  const CallStep& call = frame.call();
  for (ComputedMatrix::Source& source : sources_)
    source.start = static_cast<char*>(frame.address(call.operands[source.operand].view));
  const Execution& run = frame.execution();
  const Launch launch{{}, run.values(), run.scalar_address() + call.prologue->first_scalar};
  for (size_t factor = 0; factor < matrices_.size(); ++factor)
    matrices_[factor] = {call.prologue->executable.get(), factor, launch, sources_};
  stats().prologues_applied += std::ssize(matrices_);
}

}  // namespace braid
