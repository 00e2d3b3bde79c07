#include "backend/check/checking.h"

#include <algorithm>
#include <atomic>

#include "backend/check/agreement.h"
#include "backend/storage/rearranged.h"
#include "backend/target/target.h"
#include "lowering/stats.h"

namespace braid {
namespace {

std::atomic<bool>& checking() {
  static std::atomic<bool> is_on{options().check};
  return is_on;
}

/// The further results of some ops are scratch memory, or have padding that nothing writes. Those of attention are its
/// padded row sums, its dropout's state and the gradient of its padded mask.
bool is_comparable(const Operator& op, size_t result) {
  constexpr size_t kGradientsOfAttention = 3;
  if (op.effects.computes == Computes::AttentionGradients) return result < kGradientsOfAttention;
  return result == 0 || (op.declared.shape_rule != nullptr && op.effects.computes != Computes::Attention);
}

}  // namespace

bool is_checking() { return checking().load(std::memory_order_relaxed); }
bool set_checking(bool is_wanted) { return checking().exchange(is_wanted); }

void report_mismatch(const Trace& trace, const std::set<int>& positions, std::string_view what,
                     std::string_view difference, std::string_view remedy) {
  std::vector<std::string> names;
  for (const int position : positions) {
    std::string name = trace.entries[position].call->op->name();
    if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  ++stats().checks_failed;
  TORCH_WARN("braid: BRAID_CHECK found a mismatch in ", what, " for ", c10::Join(", ", names), ": ", difference, ". ",
             remedy);
}

void report_unchecked(const c10::Error& cause) {
  TORCH_WARN_ONCE("braid: BRAID_CHECK could not check a graph, which ran without its plan or its replay: ",
                  cause.msg());
}

std::vector<Output> outputs_of(const Trace& trace, const PlanStep& step) {
  std::vector<Output> outputs;
  if (const auto* kernel = std::get_if<KernelCall>(&step.action)) {
    for (const KernelCall::Traffic& traffic : kernel->traffic) {
      if (traffic.writes) outputs.push_back({traffic.buffer, traffic.dtype});
    }
    return outputs;
  }
  const auto& call = std::get<CallStep>(step.action);
  const Operator& op = *trace.entries[call.position].call->op;
  for (const Operand& operand : call.operands) {
    if (operand.is_written) outputs.push_back({operand.view.buffer, operand.view.dtype});
  }
  for (size_t k = 0; k < call.results.size(); ++k) {
    const View& result = call.results[k];
    if (result.buffer >= 0) outputs.push_back({result.buffer, result.dtype, is_comparable(op, k)});
  }
  return outputs;
}

std::set<int> positions_of(const Plan& plan, const PlanStep& step) {
  const auto* kernel = std::get_if<KernelCall>(&step.action);
  std::set<int> positions;
  if (const Prologue* prologue = prologue_of(step))
    positions.insert(prologue->formula.kernel.positions.begin(), prologue->formula.kernel.positions.end());
  for (const int position :
       kernel != nullptr ? kernel->positions : std::vector{std::get<CallStep>(step.action).position}) {
    positions.insert(position);
    if (const auto others = plan.absorbed.find(position); others != plan.absorbed.end())
      positions.insert(others->second.begin(), others->second.end());
  }
  return positions;
}

bool may_use_tf32(const Trace& trace, const PlanStep& step) {
  if (!trace.settings.multiplies_in_tf32()) return false;
  const auto* kernel = std::get_if<KernelCall>(&step.action);
  // A kernel that also answers for a product reads that product's result from a call, which may have used TF32.
  return kernel == nullptr || std::ranges::any_of(kernel->positions, [&](int position) {
           return !trace.entries[position].call->op->declared.is_fusible;
         });
}

c10::Storage copy_of(const c10::Storage& storage) {
  const auto bytes = static_cast<int64_t>(storage.nbytes());
  c10::Storage copy = target().allocate(bytes);
  elements_of(copy, bytes, c10::kByte).copy_(elements_of(plain_memory(storage), bytes, c10::kByte));
  return copy;
}

GeneratorStates::GeneratorStates(const Trace& trace) {
  for (at::Generator generator : trace.generators) {
    if (std::ranges::any_of(states_, [&](const auto& known) { return known.first == generator; })) continue;
    const std::lock_guard lock(generator.mutex());
    states_.emplace_back(generator, generator.get_state());
  }
}

void GeneratorStates::restore() const {
  for (const auto& [known, state] : states_) {
    at::Generator generator = known;
    const std::lock_guard lock(generator.mutex());
    generator.set_state(state);
  }
}

}  // namespace braid
