#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "lowering/codegen/codegen.h"
#include "lowering/passes/lifetimes.h"
#include "lowering/passes/passes.h"
#include "lowering/plan/rewrites.h"

namespace braid {

struct KernelCall {
  struct Pointer {
    int buffer;
    Sym byte_offset;
    /// Along the kernel's last axis, in elements.
    Sym last_stride = 0;
    int64_t element_bytes = 0;
  };
  /// One load or store. Its bytes stay a list of factors, because their product would cost tape time in every run.
  struct Traffic {
    int buffer;
    c10::ScalarType dtype;
    bool writes;
    Syms byte_factors;
  };

  std::unique_ptr<Executable> executable;
  /// In the order of the executable's parameters.
  std::vector<Pointer> pointers;
  /// All but the constants among its other sizes, strides and offsets.
  std::vector<Sym> symbols;
  /// Where its scalars start in the plan's table.
  size_t first_scalar = 0;
  std::vector<int> positions;
  /// For profilers: made of the names of its ops.
  std::string name;
  std::vector<Traffic> traffic;
};

struct PlanStep {
  std::variant<KernelCall, CallStep> action;
  std::vector<BufferUse> uses;
  /// Buffers that neither a later step nor a tensor needs.
  std::vector<int> releases;
  /// The loops that end with this step, innermost first, and the outermost loop around it. Both index Plan::loops.
  std::vector<size_t> loops_ended = {};
  std::optional<size_t> outermost_loop = std::nullopt;
};

/// Null unless the step is a call that has one.
inline const Prologue* prologue_of(const PlanStep& step) {
  const auto* call = std::get_if<CallStep>(&step.action);
  return call != nullptr ? call->prologue.get() : nullptr;
}

struct PlanLoop : Loop {
  Tape::Counter block = {};
  /// Buffers that nothing needs after its last block.
  std::vector<int> releases = {};
};

/// A flat list of calls, some runs of which are repeated. It serves every run of its graph for which the guards on its
/// tape hold.
struct Plan {
  /// The first later step that shares no loop with this one.
  size_t end_of_loops_around(size_t step) const {
    const std::optional<size_t>& loop = steps[step].outermost_loop;
    return loop ? loops[*loop].end : step + 1;
  }

  std::vector<Buffer> buffers;
  std::vector<int> final_buffers;
  std::vector<PlanStep> steps;
  /// What goes into each entry of the table that kernels read.
  std::vector<te::ScalarSource> scalar_table;
  /// By an op's position, the other ops whose work it does.
  std::map<int, std::vector<int>> absorbed = {};
  /// These two are as in Procedure.
  std::vector<PlanLoop> loops = {};
  std::map<int, std::string> kept_whole = {};
  /// By buffer.
  std::vector<Lifetime> lifetimes = {};
  int64_t fused_ops = 0, builtin_ops = 0, kernels = 0;
};

/// Builds the kernels of the graph's procedure. The caller's Tape::Scope collects the guards.
Plan make_plan(const Graph& graph, Procedure procedure, Codegen& codegen);

/// Turns a procedure into a plan, with no further optimisation.
Plan assemble_plan(Procedure procedure, Codegen& codegen);

/// Fills in what each step and loop releases, from the plan's lifetimes.
void plan_releases(Plan& plan);

/// For a run with these tape values: the number of runs of a step, of kernel launches, and of loop iterations.
int64_t runs_of_step(const Plan& plan, size_t step, c10::IntArrayRef values);
int64_t launches_in_a_run(const Plan& plan, c10::IntArrayRef values);
int64_t blocks_in_a_run(const Plan& plan, c10::IntArrayRef values);

/// The peak memory of a run with these tape values, as Peak defines it.
int64_t peak_bytes(const Plan& plan, c10::IntArrayRef values);

}  // namespace braid
