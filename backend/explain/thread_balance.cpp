#include "backend/explain/thread_balance.h"

#include <chrono>

namespace braid {
namespace {

thread_local ThreadBalance* this_threads_balance = nullptr;

std::string name_of(const PlanStep& step, const Execution& execution) {
  const auto* call = std::get_if<CallStep>(&step.action);
  if (call == nullptr) return std::get<KernelCall>(step.action).name;
  std::string name = execution.trace().entries[call->position].call->op->name();
  for (const Operand& operand : call->operands) {
    const auto sizes = c10::fmap(operand.view.sizes, [&](const Sym& size) { return size.in(execution.values()); });
    name += c10::str(' ', c10::IntArrayRef(sizes));
  }
  return name;
}

}  // namespace

ThreadBalance::ThreadBalance(int64_t threads) : rehearsal_(threads) { this_threads_balance = this; }

ThreadBalance::~ThreadBalance() { this_threads_balance = nullptr; }

ThreadBalance* ThreadBalance::current() { return this_threads_balance; }

void ThreadBalance::run_steps(Execution& execution, size_t begin, size_t end) {
  for (size_t index = begin, next = 0; index < end; index = next) {
    rehearsal_.seconds_beside_busiest = 0;
    const auto start = std::chrono::steady_clock::now();
    next = execution.advance(index);
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    steps_.push_back(
        {name_of(execution.plan().steps[index], execution), seconds, seconds - rehearsal_.seconds_beside_busiest});
  }
}

}  // namespace braid
