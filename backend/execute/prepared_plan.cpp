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

bool PreparedPlan::update_steps(c10::IntArrayRef values, bool is_all_stale) {
  bool has_prepared = false;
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
      has_prepared = true;
    }
  }
  return has_prepared;
}

void PreparedPlan::update_chains(int64_t threads) {
  std::vector<LineChain::Link> links;
  for (size_t index = 0; index < steps_.size(); ++index) {
    const auto* call = std::get_if<CallStep>(&plan_.steps[index].action);
    if (call == nullptr) continue;
    PreparedStep& step = steps_[index];
    step.chain.reset();
    step.is_handed_on = false;
    LineByLine* const own = step.call ? step.call->line_by_line() : nullptr;
    if (own != nullptr && (call->feeds_next_call || !links.empty())) links.push_back({index, own});
    if (own != nullptr && call->feeds_next_call) continue;
    if (std::optional<LineChain> chain = links.size() > 1 ? LineChain::make(links, threads) : std::nullopt) {
      steps_[links[0].step].chain = std::make_unique<LineChain>(std::move(*chain));
      for (size_t k = 0; k + 1 < links.size(); ++k) steps_[links[k].step].is_handed_on = true;
    }
    links.clear();
  }
}

void PreparedPlan::update(c10::IntArrayRef values) {
  const int64_t threads = available_threads();
  if (threads == threads_ && values == c10::IntArrayRef(values_)) return;
  const bool has_new_calls = update_steps(values, /*is_all_stale=*/std::exchange(threads_, 0) != threads);
  if (has_new_calls) update_chains(threads);
  if (arena_planner_) {
    std::vector<int64_t> bytes;
    bytes.reserve(plan_.buffers.size());
    for (const Buffer& buffer : plan_.buffers) bytes.push_back(buffer.bytes.in(values));
    const auto needs_no_place = [&](size_t step) {
      const bool is_call = std::holds_alternative<CallStep>(plan_.steps[step].action);
      return is_call && (call(step) == nullptr || steps_[step].is_handed_on);
    };
    if (has_new_calls || bytes != buffer_bytes_) arena_ = arena_planner_->lay_out(bytes, needs_no_place);
    buffer_bytes_ = std::move(bytes);
  }
  values_.assign(values.begin(), values.end());
  threads_ = threads;
}

}  // namespace braid
