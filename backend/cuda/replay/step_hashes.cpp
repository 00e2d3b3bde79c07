#include "backend/cuda/replay/step_hashes.h"

namespace braid {
namespace {

void describe(const KernelCall& kernel, const Execution& execution, const Windows& windows,
              std::vector<int64_t>& words) {
  for (const Sym& symbol : kernel.symbols) words.push_back(symbol.in(execution.values()));
  for (const KernelCall::Pointer& pointer : kernel.pointers)
    words.insert(words.end(), {pointer.byte_offset.in(execution.values()) - windows.start(pointer.buffer),
                               windows.length(pointer.buffer)});
}

void describe(const CallStep& call, const Execution& execution, const Windows& windows, std::vector<int64_t>& words) {
  const auto add = [&](const View& view) {
    if (view.buffer < 0) return;
    for (const Syms* symbols : {&view.sizes, &view.strides}) {
      for (const Sym& symbol : *symbols) words.push_back(symbol.in(execution.values()));
    }
    const int64_t offset = view.offset.in(execution.values()) * static_cast<int64_t>(c10::elementSize(view.dtype));
    words.insert(words.end(), {offset - windows.start(view.buffer), windows.length(view.buffer)});
  };
  for (const Operand& operand : call.operands) add(operand.view);
  for (const View& result : call.results) add(result);
  const Trace::Entry& entry = execution.trace().entries[call.position];
  words.push_back(entry.call->id);
  std::ranges::copy(execution.trace().scalars_of(entry), std::back_inserter(words));
}

}  // namespace

void StepHashes::find(const Execution& execution, const Windows& windows) {
  const Plan& plan = execution.plan();
  std::swap(hashes_, earlier_);
  hashes_.clear();
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    words_.assign({runs_of_step(plan, index, execution.values())});
    std::visit([&](const auto& action) { describe(action, execution, windows, words_); }, plan.steps[index].action);
    hashes_.push_back(static_cast<int64_t>(Node::hash_of(words_)));
  }
  have_changed_ = !earlier_.empty() && hashes_ != earlier_;
  if (!have_changed_) return;
  is_changing_.clear();
  std::ranges::transform(hashes_, earlier_, std::back_inserter(is_changing_), std::not_equal_to());
}

uint64_t StepHashes::of_steps(size_t begin, size_t end) const {
  return Node::hash_of(c10::IntArrayRef(hashes_).slice(begin, end - begin));
}

}  // namespace braid
