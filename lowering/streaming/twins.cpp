#include "lowering/streaming/twins.h"

namespace braid {

int twin_of(const Step& step) {
  return std::visit([](const auto& kernel_or_call) { return kernel_or_call.twin; }, step);
}

Twins::Key Twins::key_of(const Step& step) {
  const auto* kernel = std::get_if<te::Kernel>(&step);
  return {twin_of(step),
          kernel != nullptr ? kernel->points() : product(std::get<CallStep>(step).results[0].sizes).hint()};
}

void Twins::pair(Step& step) {
  const auto* kernel = std::get_if<te::Kernel>(&step);
  if (twin_of(step) != 0 || (kernel != nullptr && !kernel->reduces())) return;
  std::visit([&](auto& kernel_or_call) { kernel_or_call.twin = ++count_; }, step);
}

void Twins::note_streamed(const Step& step, const SlicedStep& sliced, Sym rows, int64_t block_rows) {
  if (twin_of(step) != 0)
    decided_.emplace(key_of(step), Blocks{{sliced.result().layout.value().stride, rows}, block_rows});
}

void Twins::note_unstreamed(const Step& step) {
  if (twin_of(step) != 0) decided_.emplace(key_of(step), std::nullopt);
}

std::optional<Twins::Blocks> Twins::blocks_of(const Step& step) const {
  const auto found = twin_of(step) != 0 ? decided_.find(key_of(step)) : decided_.end();
  return found != decided_.end() ? found->second : std::nullopt;
}

bool Twins::allow(const Step& step, const SlicedStep& sliced, Sym rows) const {
  if (twin_of(step) == 0) return true;
  const std::optional<RowLayout>& layout = sliced.result().layout;
  if (!layout) return false;
  if (!decided_.contains(key_of(step))) return true;
  const std::optional<Blocks> fixed = blocks_of(step);
  return fixed && same(fixed->cut.rows, rows) && fixed->cut.stride.hint() == layout->stride.hint();
}

std::set<int64_t> Twins::block_rows_in(const Chain& chain, const PendingSteps& pending) const {
  std::set<int64_t> demands;
  for (const auto& member : chain.members) {
    if (const std::optional<Blocks> fixed = blocks_of(pending.steps[member.first])) demands.insert(fixed->block_rows);
  }
  return demands;
}

}  // namespace braid
