#include <algorithm>

#include "lowering/passes/lifetimes.h"
#include "lowering/passes/passes.h"
#include "lowering/tensorexpr/rewrite.h"

namespace braid {
namespace {

using te::Access;
using te::Kernel;

/// The operand is moved into the result's buffer, and not the other way round, so that a buffer's last value is still
/// the one that the trace put there.
class Overwriter {
 public:
  Overwriter(Procedure& procedure, const CostModel& costs)
      : procedure_(procedure), costs_(costs), users_(procedure), lifetimes_(lifetimes_of(procedure)) {}

  /// Assumes: the later steps have had their turn, so that a series of kernels ends up with one buffer.
  void visit(size_t index) {
    auto* kernel = std::get_if<Kernel>(&procedure_.steps[index]);
    const auto* before = index > 0 ? std::get_if<CallStep>(&procedure_.steps[index - 1]) : nullptr;
    // An epilogue must be able to run again.
    if (kernel == nullptr || (before != nullptr && before->has_epilogue)) return;
    for (size_t k = 0; k < kernel->stores.size(); ++k) {
      const Access result = kernel->accesses[kernel->stores[k].access];
      if (!is_new_at(result.buffer, index) || !procedure_.covers(*kernel, kernel->stores[k])) continue;
      const auto operand = std::ranges::find_if(
          kernel->accesses, [&](const Access& access) { return can_overwrite(*kernel, index, access, result); });
      if (operand != kernel->accesses.end()) move_to(operand->buffer, result.buffer, *kernel);
    }
  }

 private:
  bool is_new_at(int buffer, size_t index) const {
    const Buffer& facts = procedure_.buffers[buffer];
    const bool pays = facts.is_block || facts.bytes.hint() >= costs_.memory.bytes_worth_overwriting;
    return pays && !facts.is_input && lifetimes_[buffer].first == index;
  }

  bool can_overwrite(const Kernel& kernel, size_t index, Access operand, const Access& result) const {
    const int buffer = std::exchange(operand.buffer, result.buffer);
    if (buffer < 0) return false;
    const Buffer& facts = procedure_.buffers[buffer];
    const Lifetime& lifetime = lifetimes_[buffer];
    const bool dies_here = !facts.predates_run() && !facts.is_live && lifetime.last == index &&
                           !lifetime.ends_with_loop && lifetime.first < index && users_.writers[buffer].back() < index;
    return dies_here && facts.is_block == procedure_.buffers[result.buffer].is_block &&
           std::ranges::count(kernel.accesses, buffer, &Access::buffer) == 1 && same(operand, result) &&
           same(facts.bytes, procedure_.buffers[result.buffer].bytes);
  }

  void move_to(int operand, int result, Kernel& kernel) {
    for (const auto* steps : {&users_.writers[operand], &users_.readers[operand]}) {
      for (const size_t step : *steps) replace_buffer(procedure_.steps[step], operand, result);
    }
    lifetimes_[result].first = lifetimes_[operand].first;
    Kernel in_place = te::with_same_axes(kernel);
    te::Import{}.stores(in_place, kernel);
    kernel = std::move(in_place);
  }

  Procedure& procedure_;
  const CostModel& costs_;
  const BufferUsers users_;
  std::vector<Lifetime> lifetimes_;
};

}  // namespace

void overwrite_operands(Procedure& procedure, const CostModel& costs) {
  Overwriter overwriter(procedure, costs);
  for (size_t index = procedure.steps.size(); index-- > 0;) overwriter.visit(index);
}

}  // namespace braid
