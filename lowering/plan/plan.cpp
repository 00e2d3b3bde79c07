#include "lowering/plan/plan.h"

#include <ATen/core/functional.h>

#include <algorithm>
#include <bit>
#include <set>
#include <span>
#include <unordered_map>

#include "lowering/options.h"
#include "lowering/passes/lifetimes.h"
#include "lowering/plan/joined_steps.h"
#include "lowering/stats.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

std::vector<KernelCall::Traffic> traffic_of(const te::Kernel& kernel) {
  std::vector<KernelCall::Traffic> traffic;
  // `gather` is the expression that reads it, if that is one.
  const auto add = [&](const te::Access& access, bool writes, std::optional<size_t> gather = std::nullopt) {
    traffic.push_back({access.buffer, access.dtype, writes, {static_cast<int64_t>(c10::elementSize(access.dtype))}});
    for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
      if (gather ? te::changes_along(kernel, static_cast<int>(axis))[*gather] : access.moves_along(axis))
        traffic.back().byte_factors.push_back(kernel.axes[axis].size);
    }
  };
  for (size_t id = 0; id < kernel.exprs.size(); ++id) {
    const te::Expr& expr = kernel.exprs[id];
    if (expr.op == te::Op::Load) add(kernel.accesses[expr.payload], false);
    if (expr.op == te::Op::Gather) add(kernel.accesses[expr.payload], false, id);
  }
  for (const te::Store& store : kernel.stores) add(kernel.accesses[store.access], true);
  return traffic;
}

std::vector<Sym> symbols_of(const te::Kernel& kernel) {
  std::vector<Sym> symbols = kernel.sizes;
  for (const te::Axis& axis : kernel.axes) symbols.push_back(axis.size);
  for (const te::Access& access : kernel.accesses) {
    symbols.insert(symbols.end(), access.strides.begin(), access.strides.end());
    symbols.insert(symbols.end(), {access.gather_step, access.buffer < 0 ? access.offset : Sym(0)});
  }
  std::erase_if(symbols, [](const Sym& symbol) { return symbol.is_constant(); });
  return symbols;
}

/// A schedule decides the order of a sum, which must be reproducible under BRAID_COMPILE=sync and equal between twins
/// (see CallStep::twin). A scan has only one schedule.
bool may_be_tuned(const te::Kernel& kernel) {
  return kernel.twin == 0 && !kernel.scans() && !(kernel.reduces() && options().compile == CompileMode::Sync);
}

/// Moves the kernel's scalars to the end of the table, and returns where they start.
size_t list_scalars(te::Kernel& kernel, std::vector<te::ScalarSource>& scalar_table) {
  const size_t first = scalar_table.size();
  for (te::Expr& expr : kernel.exprs) {
    if (expr.op != te::Op::Scalar) continue;
    scalar_table.push_back(std::bit_cast<te::ScalarSource>(expr.payload));
    expr.payload = static_cast<int64_t>(scalar_table.size() - 1 - first);
  }
  return first;
}

std::shared_ptr<const Prologue> generated(Prologue prologue, c10::IntArrayRef scalar_hints, Codegen& codegen,
                                          std::vector<te::ScalarSource>& scalar_table) {
  prologue.first_scalar = list_scalars(prologue.formula.kernel, scalar_table);
  const auto hint_for = [&](te::ScalarSource source) { return source.entry_from(scalar_hints); };
  prologue.executable = codegen.generate_prologue(
      prologue, c10::fmap(c10::ArrayRef(scalar_table).slice(prologue.first_scalar), hint_for));
  return std::make_shared<const Prologue>(std::move(prologue));
}

KernelCall call_of(te::Kernel kernel, bool is_epilogue, bool must_repeat_bits, Codegen& codegen,
                   std::vector<te::ScalarSource>& scalar_table) {
  KernelCall call;
  if (!is_epilogue) kernel = te::order_loops(std::move(kernel), codegen.model().costs);
  call.traffic = traffic_of(kernel);
  call.first_scalar = list_scalars(kernel, scalar_table);
  kernel = codegen.prepare(std::move(kernel));
  for (const te::Access& access : kernel.accesses) {
    if (access.buffer < 0) continue;
    const auto element_bytes = static_cast<int64_t>(c10::elementSize(access.dtype));
    call.pointers.push_back({access.buffer, access.offset * element_bytes,
                             access.strides.empty() ? 0 : access.strides.back(), element_bytes});
  }
  call.symbols = symbols_of(kernel);
  if (is_epilogue) {
    call.executable = codegen.generate_epilogue(kernel);
  } else {
    call.executable =
        !must_repeat_bits && may_be_tuned(kernel) ? codegen.generate_tunable(kernel) : codegen.generate(kernel);
  }
  call.positions = std::move(kernel.positions);
  return call;
}

std::vector<Lifetime> lifetimes_in(const Plan& plan) {
  const std::vector<Loop> loops(plan.loops.begin(), plan.loops.end());
  return lifetimes_of(plan.buffers, c10::fmap(plan.steps, [](const PlanStep& step) { return step.uses; }), loops);
}

/// Assumes: the codegen has done all its arithmetic on offsets.
void finish_loops(Plan& plan) {
  for (size_t index = 0; index < plan.loops.size(); ++index) {
    PlanLoop& loop = plan.loops[index];
    loop.block = Tape::finish_counter(loop.counter);
    plan.steps[loop.end - 1].loops_ended.push_back(index);
    for (size_t step = loop.begin; step < loop.end; ++step) plan.steps[step].outermost_loop = index;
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
    if (const Prologue* prologue = prologue_of(step))
      fused.insert(prologue->formula.kernel.positions.begin(), prologue->formula.kernel.positions.end());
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

void plan_releases(Plan& plan) {
  for (int buffer = 0; buffer < std::ssize(plan.lifetimes); ++buffer) {
    const Lifetime& lifetime = plan.lifetimes[buffer];
    if (!lifetime.is_used() || plan.buffers[buffer].is_live) continue;
    (lifetime.ends_with_loop ? plan.loops[*lifetime.ends_with_loop].releases : plan.steps[lifetime.last].releases)
        .push_back(buffer);
  }
}

Plan assemble_plan(Procedure procedure, Codegen& codegen) {
  const std::vector<TileRun> tile_runs = codegen.shares_tiles() ? find_tile_runs(procedure) : std::vector<TileRun>();
  Plan plan{std::move(procedure.buffers), std::move(procedure.final_buffers), {}, {}};
  for (Loop& loop : procedure.loops) plan.loops.push_back({std::move(loop)});
  plan.kept_whole = std::move(procedure.kept_whole);
  plan.steps.reserve(procedure.steps.size());
  std::set<int> called;
  for (Step& step : procedure.steps) {
    std::vector<BufferUse> uses = uses_of(step);
    if (auto* kernel = std::get_if<te::Kernel>(&step)) {
      const auto* before = plan.steps.empty() ? nullptr : std::get_if<CallStep>(&plan.steps.back().action);
      const bool is_epilogue = before != nullptr && before->has_epilogue;
      plan.steps.push_back(
          {call_of(std::move(*kernel), is_epilogue, procedure.must_repeat_bits, codegen, plan.scalar_table),
           std::move(uses),
           {}});
    } else {
      auto& call = std::get<CallStep>(step);
      called.insert(call.position);
      if (call.prologue) call.prologue = generated(*call.prologue, procedure.scalar_hints, codegen, plan.scalar_table);
      plan.steps.push_back({std::move(call), std::move(uses), {}});
    }
  }
  plan.builtin_ops = std::ssize(called);
  if (!tile_runs.empty()) join_tile_runs(plan, tile_runs, codegen);
  if (codegen.combines_kernels()) combine_waves(plan, codegen);
  finish_loops(plan);
  plan.lifetimes = lifetimes_in(plan);
  plan_releases(plan);
  return plan;
}

int64_t runs_of_step(const Plan& plan, size_t step, c10::IntArrayRef values) {
  int64_t runs = 1;
  if (!plan.steps[step].outermost_loop) return runs;
  for (const PlanLoop& loop : plan.loops) runs *= loop.contains(step) ? loop.count.in(values) : 1;
  return runs;
}

int64_t launches_in_a_run(const Plan& plan, c10::IntArrayRef values) {
  if (plan.loops.empty()) return plan.kernels;
  int64_t launches = 0;
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    if (const auto* kernel = std::get_if<KernelCall>(&plan.steps[step].action))
      launches += kernel->executable->launches() * runs_of_step(plan, step, values);
  }
  return launches;
}

int64_t blocks_in_a_run(const Plan& plan, c10::IntArrayRef values) {
  int64_t blocks = 0;
  for (size_t index = 0; index < plan.loops.size(); ++index) {
    const Loop& loop = plan.loops[index];
    int64_t runs = 1;
    for (const Loop& around : std::span(plan.loops).subspan(index))
      runs *= around.contains(loop.begin) ? around.count.in(values) : 1;
    blocks += runs;
  }
  return blocks;
}

int64_t peak_bytes(const Plan& plan, c10::IntArrayRef values) {
  return peak_of(plan.buffers, plan.lifetimes, [&](size_t buffer) { return plan.buffers[buffer].bytes.in(values); })
      .bytes;
}

Plan make_plan(const Graph& graph, Procedure procedure, Codegen& codegen) {
  Plan plan = assemble_plan(std::move(procedure), codegen);
  attribute_ops(plan, graph);
  std::vector<Executable*> executables;
  for (PlanStep& step : plan.steps) {
    if (const Prologue* prologue = prologue_of(step)) executables.push_back(prologue->executable.get());
    auto* call = std::get_if<KernelCall>(&step.action);
    if (call == nullptr) continue;
    executables.push_back(call->executable.get());
    plan.kernels += call->executable->launches();
  }
  count_compiled(codegen.build(executables));
  ++stats().graphs_lowered;
  return plan;
}

}  // namespace braid
