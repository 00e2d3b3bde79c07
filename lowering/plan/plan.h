#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "lowering/codegen/codegen.h"
#include "lowering/passes/passes.h"
#include "lowering/plan/rewrites.h"

namespace braid {

struct KernelCall {
  struct Pointer {
    int buffer;
    Sym byte_offset;
  };
  /// One load or store. Its bytes stay a list of factors, because their product would cost tape time in every run.
  struct Traffic {
    int buffer;
    c10::ScalarType dtype;
    bool writes;
    Syms byte_factors;
  };
  /// An entry of the scalar table that stays 0 unless the kernel meets a bad index.
  struct Check {
    te::IndexSource source;
    size_t entry;
  };
  std::unique_ptr<Executable> executable;
  /// In the order of the executable's parameters.
  std::vector<Pointer> pointers;
  /// Where its scalars start in the plan's table.
  size_t first_scalar = 0;
  std::vector<int> positions;
  /// For profilers: made of the names of its ops.
  std::string name;
  std::vector<Traffic> traffic;
  std::vector<Check> checks;
};

struct PlanStep {
  std::variant<KernelCall, CallStep> action;
  std::vector<BufferUse> uses;
  /// Buffers that neither a later step nor a tensor needs.
  std::vector<int> releases;
};

/// A flat list of calls. It serves every run of its graph for which the guards on its tape hold.
struct Plan {
  std::vector<Buffer> buffers;
  std::vector<int> final_buffers;
  std::vector<PlanStep> steps;
  /// What goes into each entry of the table that kernels read. A check's entry has none, and starts as 0.
  std::vector<std::optional<te::ScalarSource>> scalar_table;
  /// By an op's position, the other ops whose work it does.
  std::map<int, std::vector<int>> absorbed = {};
  int64_t fused_ops = 0, builtin_ops = 0, kernels = 0;
};

/// Fuses the graph and builds its kernels. The caller's Tape::Scope collects the guards.
Plan make_plan(const Graph& graph, const BuiltinMaker& make_builtin, c10::ArrayRef<Pass> targets_passes,
               Codegen& codegen);

/// Turns a procedure into a plan, with no further optimisation. Only a procedure with kernels needs a codegen.
Plan assemble_plan(Procedure procedure, Codegen* codegen);

}  // namespace braid
