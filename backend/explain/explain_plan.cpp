#include "backend/explain/explain_plan.h"

#include <ATen/core/functional.h>

#include <algorithm>
#include <set>

#include "backend/explain/explain_products.h"

namespace braid {
namespace {

std::string shape_text(const Layout& layout) {
  if (!layout.defined()) return "None";
  return c10::str(c10::getDtypeNames(layout.dtype).first, c10::IntArrayRef(layout.sizes));
}

Explanation::Op describe_op(const Call& call) {
  const std::string results = c10::Join(", ", c10::fmap(call.results, shape_text));
  return {call.op->name(), c10::str('(', c10::Join(", ", c10::fmap(call.operands, shape_text)), ')',
                                    results.empty() ? "" : " -> ", results)};
}

/// A buffer goes by the shape of the first tensor that the trace has on it.
std::vector<Explanation::Buffer> describe_buffers(const Trace& trace, const Plan& plan, c10::IntArrayRef values) {
  std::vector<Explanation::Buffer> buffers;
  for (const Buffer& buffer : plan.buffers) {
    const int64_t bytes = buffer.bytes.in(values);
    buffers.push_back({c10::str(bytes, " bytes"), bytes, buffer.is_input, buffer.is_live});
  }
  const auto label = [&](size_t slot, const Layout& layout) {
    buffers[plan.final_buffers[slot]].label = buffers[slot].label = shape_text(layout);
  };
  for (auto entry = trace.entries.rbegin(); entry != trace.entries.rend(); ++entry) {
    const Call& call = *entry->call;
    for (size_t k = 0; k < call.operands.size(); ++k) label(trace.operands_of(*entry)[k].slot, call.operands[k]);
    for (size_t k = 0; k < call.results.size(); ++k) label(entry->first_result + k, call.results[k]);
  }
  for (size_t index = 0; index < buffers.size(); ++index) {
    const Buffer& buffer = plan.buffers[index];
    if (buffer.stands_for >= 0 && std::cmp_less(buffer.stands_for, trace.slots.size()))
      buffers[index].label = buffers[buffer.stands_for].label + (buffer.is_block ? ", a block" : "");
  }
  return buffers;
}

/// Nothing for an input, or for a temporary inside one op.
std::optional<int64_t> maker_of(int slot, const Trace& trace) {
  const auto maker = std::ranges::find_if(trace.entries, [&](const Trace::Entry& entry) {
    return entry.first_result <= slot && slot < entry.first_result + std::ssize(entry.call->results);
  });
  return maker != trace.entries.end() ? std::optional(maker - trace.entries.begin()) : std::nullopt;
}

/// A value that is recomputed, or streamed in two loops, is listed once.
std::vector<Explanation::WideValue> describe_wide_values(const Trace& trace, const Plan& plan,
                                                         c10::IntArrayRef values) {
  std::vector<Explanation::WideValue> described;
  const auto add = [&](int buffer, int64_t blocks, const std::string& why_whole) {
    const int origin = plan.buffers[buffer].stands_for >= 0 ? plan.buffers[buffer].stands_for : buffer;
    if (std::ranges::count(described, origin, &Explanation::WideValue::buffer) == 0)
      described.push_back({origin, maker_of(origin, trace), plan.buffers[origin].bytes.in(values), blocks, why_whole});
  };
  for (const auto& [buffer, reason] : plan.kept_whole) add(buffer, 1, reason);
  for (const Loop& loop : plan.loops) {
    for (const int buffer : loop.streamed) add(buffer, runs_of_step(plan, loop.begin, values), {});
  }
  return described;
}

Explanation::Step describe_step(const PlanStep& step) {
  Explanation::Step described{};
  if (const auto* kernel = std::get_if<KernelCall>(&step.action)) {
    const std::set<int> ops(kernel->positions.begin(), kernel->positions.end());
    described = {.is_kernel = true,
                 .is_interpreted = kernel->executable->is_interpreted(),
                 .ops = {ops.begin(), ops.end()},
                 .source = kernel->executable->source(),
                 .launches = kernel->executable->launches()};
  } else {
    const auto& call = std::get<CallStep>(step.action);
    described = {.is_kernel = false, .ops = {call.position}, .refusal = call.refusal};
    if (call.prologue)
      described.ops.insert(described.ops.begin(), call.prologue->formula.kernel.positions.begin(),
                           call.prologue->formula.kernel.positions.end());
  }
  for (const BufferUse& use : step.uses) {
    std::vector<int64_t>& list = use.writes ? described.writes : described.reads;
    if (std::ranges::find(list, use.buffer) == list.end()) list.push_back(use.buffer);
  }
  return described;
}

/// Attributes each GEMM to its calls, or else to the first kernel that computes it, preferring one in a loop. Its other
/// steps only move its tensors.
void assign_products(std::vector<Explanation::Step>& steps, const Trace& trace, const Plan& plan) {
  const auto is_product = [&](int64_t position) { return operations_of_product(trace, position) > 0; };
  std::set<int64_t> assigned;
  for (size_t k = 0; k < steps.size(); ++k) {
    const auto* call = std::get_if<CallStep>(&plan.steps[k].action);
    if (call == nullptr || call->share_numerator.is(0) || !is_product(call->position)) continue;
    steps[k].products.push_back(call->position);
    assigned.insert(call->position);
  }
  for (const bool is_in_loop : {true, false}) {
    for (Explanation::Step& step : steps) {
      if (!step.is_kernel || (step.blocks > 1) != is_in_loop) continue;
      std::ranges::copy_if(step.ops, std::back_inserter(step.products),
                           [&](int64_t position) { return is_product(position) && assigned.insert(position).second; });
    }
  }
}

/// Broadcast elements count once.
int64_t distinct_bytes(const View& view, c10::IntArrayRef values) {
  if (view.buffer < 0) return 0;
  auto bytes = static_cast<int64_t>(c10::elementSize(view.dtype));
  for (size_t d = 0; d < view.sizes.size(); ++d) {
    const int64_t size = view.sizes[d].in(values);
    bytes *= view.strides[d].is(0) ? std::min<int64_t>(size, 1) : size;
  }
  return bytes;
}

}  // namespace

Explanation::Plan describe_plan(const Trace& trace, const Plan& plan, c10::IntArrayRef values) {
  Explanation::Plan described;
  for (const Trace::Entry& entry : trace.entries) described.ops.push_back(describe_op(*entry.call));
  described.buffers = describe_buffers(trace, plan, values);
  described.steps = c10::fmap(plan.steps, describe_step);
  for (size_t k = 0; k < plan.steps.size(); ++k) described.steps[k].blocks = runs_of_step(plan, k, values);
  described.wide_values = describe_wide_values(trace, plan, values);
  assign_products(described.steps, trace, plan);
  return described;
}

size_t size_in_bytes(const Explanation::Plan& plan) {
  size_t bytes = 0;
  for (const Explanation::Op& op : plan.ops) bytes += sizeof(op) + op.name.size() + op.signature.size();
  for (const Explanation::Buffer& buffer : plan.buffers) bytes += sizeof(buffer) + buffer.label.size();
  for (const Explanation::Step& step : plan.steps) {
    bytes += sizeof(step) + step.source.size() +
             sizeof(int64_t) * (step.ops.size() + step.reads.size() + step.writes.size());
  }
  return bytes;
}

int64_t bytes_moved(const Plan& plan, const PlanStep& step, c10::IntArrayRef values) {
  int64_t total = 0;
  if (const auto* call = std::get_if<CallStep>(&step.action)) {
    for (const Operand& operand : call->operands)
      total += has_prologue(*call, operand) ? 0 : distinct_bytes(operand.view, values) * (operand.is_written ? 2 : 1);
    for (const View& result : call->results) total += distinct_bytes(result, values);
    return total;
  }
  std::map<std::pair<int, bool>, int64_t> by_buffer;
  for (const KernelCall::Traffic& traffic : std::get<KernelCall>(step.action).traffic) {
    int64_t bytes = 1;
    for (const Sym& factor : traffic.byte_factors) bytes *= factor.in(values);
    by_buffer[{traffic.buffer, traffic.writes}] += bytes;
  }
  for (const auto& [use, bytes] : by_buffer) total += std::min(bytes, plan.buffers[use.first].bytes.in(values));
  return total;
}

}  // namespace braid
