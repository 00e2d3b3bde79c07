#include "lowering/plan/plan.h"

#include <algorithm>
#include <bit>
#include <set>
#include <span>
#include <unordered_map>

#include "lowering/passes/passes.h"
#include "lowering/passes/verify.h"
#include "lowering/stats.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

// The passes, in order. The target's own come before them.
constexpr std::array kStagePasses{
    Pass{"rename overwrites", rename_overwrites},
    Pass{"drop dead stages", drop_dead_stores},  // before inlining, which counts readers
    Pass{"inline producers", inline_producers},
    Pass{"drop inlined stages", drop_dead_stores},
    Pass{"inline pieces", inline_pieces},  // after inlining, so that each reader is cut once and for all its ops
    Pass{"drop inlined pieces", drop_dead_stores},
};
constexpr std::array kKernelPasses{
    Pass{"separate overlaps", separate_overlaps},  // after inlining, which creates most of them
    Pass{"fuse stages", fuse_stages}, Pass{"drop forwarded stores", drop_dead_stores},
    Pass{"repack operands", repack_operands},  // only now is each kernel's lane axis known
};
constexpr Pass kEpiloguePass{"attach epilogues", attach_epilogues};

void inspect(const Procedure& procedure, const char* after_pass, KernelForm form) {
  if (dumping(DumpTopic::Passes)) dump(c10::str("after ", after_pass), c10::str('\n', procedure));
  if (options().verify) verify(procedure, after_pass, form);
}

/// Each must leave the kernels in this form.
void run_passes(c10::ArrayRef<Pass> passes, Procedure& procedure, const CostModel& costs, KernelForm form) {
  for (const Pass& pass : passes) {
    pass.run(procedure, costs);
    inspect(procedure, pass.name, form);
  }
}

std::vector<KernelCall::Traffic> traffic_of(const te::Kernel& kernel) {
  std::vector<KernelCall::Traffic> traffic;
  const auto add = [&](const te::Access& access, bool writes) {
    traffic.push_back({access.buffer, access.dtype, writes, {static_cast<int64_t>(c10::elementSize(access.dtype))}});
    for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
      if (access.moves_along(axis) || access.is_gathered())
        traffic.back().byte_factors.push_back(kernel.axes[axis].size);
    }
  };
  for (const te::Expr& expr : kernel.exprs) {
    if (expr.reads_memory()) add(kernel.accesses[expr.payload], false);
  }
  for (const te::Store& store : kernel.stores) add(kernel.accesses[store.access], true);
  return traffic;
}

KernelCall call_of(te::Kernel kernel, bool is_epilogue, Codegen& codegen,
                   std::vector<std::optional<te::ScalarSource>>& scalar_table) {
  KernelCall call;
  if (!is_epilogue) kernel = te::order_loops(std::move(kernel), codegen.model().costs);
  call.traffic = traffic_of(kernel);
  call.first_scalar = scalar_table.size();
  for (te::Expr& expr : kernel.exprs) {
    if (expr.op != te::Op::Scalar && expr.op != te::Op::Bound) continue;
    if (expr.op == te::Op::Bound)
      call.checks.push_back({std::bit_cast<te::IndexSource>(expr.payload), scalar_table.size()});
    scalar_table.push_back(expr.op == te::Op::Scalar ? std::optional(std::bit_cast<te::ScalarSource>(expr.payload))
                                                     : std::nullopt);
    expr.payload = static_cast<int64_t>(scalar_table.size() - 1 - call.first_scalar);
  }
  kernel = codegen.prepare(std::move(kernel));
  for (const te::Access& access : kernel.accesses) {
    if (access.buffer < 0) continue;
    call.pointers.push_back({access.buffer, access.offset * static_cast<int64_t>(c10::elementSize(access.dtype))});
  }
  call.executable = is_epilogue ? codegen.generate_epilogue(kernel) : codegen.generate(kernel);
  call.positions = std::move(kernel.positions);
  return call;
}

/// The end of the run of kernels from `begin` in which none touches what another writes.
size_t end_of_wave(const Plan& plan, size_t begin, const std::vector<size_t>& first_use, const CostModel& costs) {
  std::set<int> read;
  std::set<int> written;
  int64_t new_bytes = 0;
  size_t end = begin;
  for (; end < plan.steps.size(); ++end) {
    const auto* call = std::get_if<KernelCall>(&plan.steps[end].action);
    if (call == nullptr) break;
    const std::vector<BufferUse>& uses = plan.steps[end].uses;
    for (const BufferUse& use : uses) {
      const bool is_new = first_use[use.buffer] == end && !plan.buffers[use.buffer].is_input;
      new_bytes += is_new ? plan.buffers[use.buffer].bytes.hint() : 0;
      const bool follows = use.writes ? read.contains(use.buffer) || (written.contains(use.buffer) && !use.is_piece)
                                      : written.contains(use.buffer);
      if (follows || new_bytes > costs.cuda_launches.most_new_bytes_in_wave) return end;
    }
    for (const BufferUse& use : uses) (use.writes ? written : read).insert(use.buffer);
  }
  return end;
}

PlanStep combine_steps(std::span<PlanStep> steps, Codegen& codegen) {
  KernelCall joint;
  joint.first_scalar = std::get<KernelCall>(steps[0].action).first_scalar;
  std::vector<WaveMember> members;
  std::vector<BufferUse> uses;
  for (PlanStep& step : steps) {
    auto& call = std::get<KernelCall>(step.action);
    members.push_back({std::move(call.executable), call.pointers.size(), call.first_scalar - joint.first_scalar});
    joint.pointers.insert(joint.pointers.end(), call.pointers.begin(), call.pointers.end());
    joint.positions.insert(joint.positions.end(), call.positions.begin(), call.positions.end());
    joint.checks.insert(joint.checks.end(), call.checks.begin(), call.checks.end());
    joint.traffic.insert(joint.traffic.end(), call.traffic.begin(), call.traffic.end());
    uses.insert(uses.end(), step.uses.begin(), step.uses.end());
  }
  joint.executable = codegen.combine(std::move(members));
  return {std::move(joint), std::move(uses), {}};
}

/// Lets the codegen join runs of independent kernels, such as an optimizer's, into a few launches.
void combine_waves(Plan& plan, Codegen& codegen) {
  std::vector<size_t> first_use(plan.buffers.size());
  for (size_t index = plan.steps.size(); index-- > 0;) {
    for (const BufferUse& use : plan.steps[index].uses) first_use[use.buffer] = index;
  }
  std::vector<PlanStep> steps;
  for (size_t begin = 0; begin < plan.steps.size();) {
    const size_t count = std::max<size_t>(end_of_wave(plan, begin, first_use, codegen.model().costs) - begin, 1);
    steps.push_back(count > 1 ? combine_steps(std::span(plan.steps).subspan(begin, count), codegen)
                              : std::move(plan.steps[begin]));
    begin += count;
  }
  plan.steps = std::move(steps);
}

void plan_releases(Plan& plan) {
  std::vector<bool> needed_later(plan.buffers.size());
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    for (const BufferUse& use : step->uses) {
      if (!needed_later[use.buffer] && !plan.buffers[use.buffer].is_live) step->releases.push_back(use.buffer);
      needed_later[use.buffer] = true;
    }
  }
}

/// Names the kernels, and counts and notes which recorded ops each step stands for.
void attribute_ops(Plan& plan, const Graph& graph) {
  constexpr size_t kMostNames = 6;
  std::unordered_map<int, std::string> names;
  for (const Operation& op : graph.operations)
    names[op.position] = op.recorded_name.substr(0, op.recorded_name.find('.'));
  std::set<int> fused;
  for (PlanStep& step : plan.steps) {
    auto* call = std::get_if<KernelCall>(&step.action);
    if (call == nullptr) continue;
    fused.insert(call->positions.begin(), call->positions.end());
    std::vector<std::string> parts;
    for (const int position : call->positions) {
      if (parts.size() < kMostNames && std::ranges::count(parts, names[position]) == 0)
        parts.push_back(names[position]);
    }
    call->name = c10::str("braid::fused(", c10::Join(", ", parts), ")");
  }
  // A kernel that only moves a call's operands or results does not make that op a fused one.
  for (const PlanStep& step : plan.steps) {
    if (const auto* call = std::get_if<CallStep>(&step.action)) fused.erase(call->position);
  }
  plan.fused_ops = std::ssize(fused);
  for (const Operation& op : graph.operations) {
    if (op.absorbed.empty()) continue;
    plan.absorbed.emplace(op.position, op.absorbed);
    (fused.contains(op.position) ? plan.fused_ops : plan.builtin_ops) += std::ssize(op.absorbed);
  }
}

}  // namespace

Plan assemble_plan(Procedure procedure, Codegen* codegen) {
  Plan plan{std::move(procedure.buffers), std::move(procedure.final_buffers), {}, {}};
  plan.steps.reserve(procedure.steps.size());
  for (Step& step : procedure.steps) {
    std::vector<BufferUse> uses = uses_of(step);
    if (auto* kernel = std::get_if<te::Kernel>(&step)) {
      TORCH_INTERNAL_ASSERT(codegen != nullptr);
      const auto* before = plan.steps.empty() ? nullptr : std::get_if<CallStep>(&plan.steps.back().action);
      const bool is_epilogue = before != nullptr && before->has_epilogue;
      plan.steps.push_back(
          {call_of(std::move(*kernel), is_epilogue, *codegen, plan.scalar_table), std::move(uses), {}});
    } else {
      plan.steps.push_back({std::get<CallStep>(std::move(step)), std::move(uses), {}});
      ++plan.builtin_ops;
    }
  }
  if (codegen != nullptr && codegen->combines_kernels()) combine_waves(plan, *codegen);
  plan_releases(plan);
  return plan;
}

Plan make_plan(const Graph& graph, const BuiltinMaker& make_builtin, c10::ArrayRef<Pass> targets_passes,
               Codegen& codegen) {
  Procedure procedure = decompose(graph, make_builtin, codegen.model());
  inspect(procedure, "decompose", KernelForm::Stage);
  run_passes(targets_passes, procedure, codegen.model().costs, KernelForm::Stage);
  run_passes(kStagePasses, procedure, codegen.model().costs, KernelForm::Stage);
  run_passes(kKernelPasses, procedure, codegen.model().costs, KernelForm::Separated);
  if (codegen.makes_epilogues()) run_passes(kEpiloguePass, procedure, codegen.model().costs, KernelForm::Separated);
  Plan plan = assemble_plan(std::move(procedure), &codegen);
  attribute_ops(plan, graph);
  std::vector<Executable*> executables;
  for (PlanStep& step : plan.steps) {
    auto* call = std::get_if<KernelCall>(&step.action);
    if (call == nullptr) continue;
    executables.push_back(call->executable.get());
    plan.kernels += call->executable->launches();
  }
  const size_t compiled = codegen.build(executables);
  ++stats().graphs_lowered;
  stats().graphs_compiled += compiled > 0 ? 1 : 0;
  stats().kernels_compiled += static_cast<int64_t>(compiled);
  return plan;
}

}  // namespace braid
