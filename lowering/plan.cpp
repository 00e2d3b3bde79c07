#include "lowering/plan.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "lowering/passes/passes.h"
#include "lowering/stats.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

struct Pass {
  const char* name;
  void (*run)(Program&, Target);
};

constexpr std::array kPasses{
    Pass{"rename overwrites", rename_overwrites},
    Pass{"drop dead stages", drop_dead_stores},  // before inlining, which counts readers
    Pass{"inline producers", inline_producers},
    Pass{"drop inlined stages", drop_dead_stores},
    Pass{"separate overlaps", separate_overlaps},  // after inlining, which creates most of them
    Pass{"fuse stages", fuse_stages},
    Pass{"drop forwarded stores", drop_dead_stores},
};

KernelCall call_of(te::Kernel kernel, Codegen& codegen, std::vector<int>& scalar_table) {
  KernelCall call;
  kernel = te::order_loops(std::move(kernel));
  call.first_scalar = scalar_table.size();
  for (te::Expr& expr : kernel.exprs) {
    if (expr.op != te::Op::Scalar) continue;
    scalar_table.push_back(static_cast<int>(expr.payload));
    expr.payload = static_cast<int64_t>(scalar_table.size() - 1 - call.first_scalar);
  }
  kernel = codegen.prepare(std::move(kernel));
  for (const te::Access& access : kernel.accesses) {
    if (access.buffer < 0) continue;
    call.pointers.push_back({access.buffer, access.offset * static_cast<int64_t>(c10::elementSize(access.dtype))});
  }
  call.executable = codegen.generate(kernel);
  call.positions = std::move(kernel.positions);
  return call;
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

void name_kernels(Plan& plan, const Graph& graph) {
  constexpr size_t kMostNames = 6;
  std::unordered_map<int, std::string> names;
  for (const Operation& op : graph.operations) names[op.position] = op.recorded_name.substr(0, op.recorded_name.find('.'));
  std::set<int> fused;
  for (PlanStep& step : plan.steps) {
    auto* call = std::get_if<KernelCall>(&step.action);
    if (call == nullptr) continue;
    fused.insert(call->positions.begin(), call->positions.end());
    std::vector<std::string> parts;
    for (const int position : call->positions) {
      if (parts.size() < kMostNames && std::ranges::count(parts, names[position]) == 0) parts.push_back(names[position]);
    }
    call->name = c10::str("braid::fused(", c10::Join(", ", parts), ")");
  }
  plan.fused_ops = std::ssize(fused);
}

}  // namespace

Plan assemble_plan(Program program, Codegen* codegen) {
  Plan plan{std::move(program.buffers), std::move(program.final_buffers), {}, {}};
  plan.steps.reserve(program.steps.size());
  for (Step& step : program.steps) {
    std::vector<BufferUse> uses = uses_of(step);
    if (auto* kernel = std::get_if<te::Kernel>(&step)) {
      TORCH_INTERNAL_ASSERT(codegen != nullptr);
      plan.steps.push_back({call_of(std::move(*kernel), *codegen, plan.scalar_table), std::move(uses), {}});
      ++plan.kernels;
    } else {
      plan.steps.push_back({std::get<Builtin>(std::move(step)), std::move(uses), {}});
      ++plan.builtin_ops;
    }
  }
  plan_releases(plan);
  return plan;
}

Plan make_plan(const Graph& graph, Codegen& codegen, Target target) {
  Program program = decompose(graph, target);
  if (dumping(DumpTopic::Passes)) dump("after decompose", c10::str('\n', program));
  for (const Pass& pass : kPasses) {
    pass.run(program, target);
    if (dumping(DumpTopic::Passes)) dump(c10::str("after ", pass.name), c10::str('\n', program));
  }
  Plan plan = assemble_plan(std::move(program), &codegen);
  name_kernels(plan, graph);
  std::vector<Executable*> executables;
  for (PlanStep& step : plan.steps) {
    if (auto* call = std::get_if<KernelCall>(&step.action)) executables.push_back(call->executable.get());
  }
  const size_t compiled = codegen.build(executables);
  ++stats().graphs_lowered;
  stats().graphs_compiled += compiled > 0 ? 1 : 0;
  stats().kernels_compiled += static_cast<int64_t>(compiled);
  return plan;
}

}  // namespace braid
