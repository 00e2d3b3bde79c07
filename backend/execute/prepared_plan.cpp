#include "backend/execute/prepared_plan.h"

#include <algorithm>

#include "lowering/codegen/cpu/team.h"
#include "lowering/stats.h"

namespace braid {
namespace {

std::vector<Sym> symbols_of(const CallStep& call) {
  std::vector<Sym> symbols;
  const auto add = [&](const View& view) {
    std::ranges::remove_copy_if(view.sizes, std::back_inserter(symbols), &Sym::is_constant);
    std::ranges::remove_copy_if(view.strides, std::back_inserter(symbols), &Sym::is_constant);
  };
  for (const Operand& operand : call.operands) add(operand.view);
  for (const View& result : call.results) add(result);
  return symbols;
}

}  // namespace

PreparedPlan::PreparedPlan(const Plan& plan, bool has_arena) : plan_(plan), steps_(plan.steps.size()) {
  if (has_arena) arena_planner_.emplace(plan);
  for (size_t index = 0; index < steps_.size(); ++index) {
    if (const auto* call = std::get_if<CallStep>(&plan.steps[index].action)) steps_[index].symbols = symbols_of(*call);
  }
}

void PreparedPlan::update_steps(c10::IntArrayRef values, bool is_all_stale) {
  const auto has_changed = [&](const Sym& symbol) { return symbol.in(values) != symbol.in(values_); };
  for (size_t index = 0; index < steps_.size(); ++index) {
    PreparedStep& step = steps_[index];
    if (const auto* kernel = std::get_if<KernelCall>(&plan_.steps[index].action)) {
      step.threading = kernel->executable->threading(values);
    } else if (is_all_stale || std::ranges::any_of(step.symbols, has_changed)) {
      const auto& call = std::get<CallStep>(plan_.steps[index].action);
      step.call = call.routine->prepare(call, values);
      step.threading = step.call ? step.call->threading : Threading::Own;
      stats().calls_prepared += step.call ? 1 : 0;
    }
  }
}

void PreparedPlan::update(c10::IntArrayRef values) {
  const int64_t threads = available_threads();
  if (threads == threads_ && values == c10::IntArrayRef(values_)) return;
  update_steps(values, /*is_all_stale=*/std::exchange(threads_, 0) != threads);
  if (arena_planner_) {
    std::vector<int64_t> bytes;
    bytes.reserve(plan_.buffers.size());
    for (const Buffer& buffer : plan_.buffers) bytes.push_back(buffer.bytes.in(values));
    const auto makes_own_results = [&](size_t step) {
      return std::holds_alternative<CallStep>(plan_.steps[step].action) && call(step) == nullptr;
    };
    if (bytes != buffer_bytes_) arena_ = arena_planner_->lay_out(bytes, makes_own_results);
    buffer_bytes_ = std::move(bytes);
  }
  values_.assign(values.begin(), values.end());
  threads_ = threads;
}

}  // namespace braid
