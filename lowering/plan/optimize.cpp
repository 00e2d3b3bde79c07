#include "lowering/plan/optimize.h"

#include "lowering/passes/lifetimes.h"
#include "lowering/passes/verify.h"
#include "lowering/streaming/streaming.h"

namespace braid {
namespace {

// The passes, in order. The target's own come before them.
constexpr std::array kStagePasses{
    Pass{"rename overwrites", rename_overwrites},   Pass{"look up in formulas", look_up_in_formulas},
    Pass{"drop dead stages", drop_dead_stores},  // before inlining, which counts readers
    Pass{"inline producers", inline_producers},     Pass{"drop inlined stages", drop_dead_stores},
    Pass{"inline pieces", inline_pieces},  // after inlining, so that each reader is cut once and for all its ops
    Pass{"drop inlined pieces", drop_dead_stores},  Pass{"recompute activations", recompute_activations},
    Pass{"drop repeated stages", drop_dead_stores},
};
constexpr std::array kLoopPasses{
    Pass{"separate overlaps", separate_overlaps},    // after inlining, which creates most of them
    Pass{"stream wide values", stream_wide_values},  // before fusion, which would tie stages to their neighbours' rows
};
// These take each stretch between the borders of loops on its own.
constexpr std::array kKernelPasses{
    Pass{"separate fields", separate_fields},  // after inlining, which leaves few of those temporaries
    Pass{"fuse stages", fuse_stages}, Pass{"drop forwarded stores", drop_dead_stores},
    Pass{"repack operands", repack_operands},  // only now is each kernel's lane axis known
};
constexpr Pass kEpiloguePass{"attach epilogues", attach_epilogues};
constexpr std::array kLastPasses{
    Pass{"overwrite operands", overwrite_operands},
    Pass{"look up one-hots", look_up_one_hots},  // late, since no pass sees through a look-up
    Pass{"chain calls", chain_calls},
};
constexpr Pass kColumnSumsPass{"share reads with column sums", share_reads_with_column_sums};

struct Economy {
  const char* name;
  void (*apply)(CostModel&);
};

/// Fusion moves work to later steps, and so keeps its operands alive. Each of these gives up more of it.
constexpr std::array kEconomies{
    Economy{"nothing waits for a call",
            [](CostModel& costs) {
              costs.inlining.most_builtins_crossed = costs.inlining.most_builtins_crossed_if_heavy = 0;
              costs.fusion.most_builtins_crossed = costs.epilogues.most_calls_crossed = 0;
              costs.fusion.small_kernel_points = costs.memory.bytes_worth_overwriting = 0;
            }},
    Economy{"no kernel has two results",
            [](CostModel& costs) { costs.merging.most_exprs = costs.pieces.most_pieces = 0; }},
    Economy{"nothing is inlined or copied",
            [](CostModel& costs) {
              costs.inlining.most_exprs = 0;
              costs.repacking.fewest_points = INT64_MAX;
            }},
};

Graph with_nothing_fused(Graph graph) {
  for (Operation& operation : graph.operations) operation.refusal = "its graph would need more memory if it were fused";
  return graph;
}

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

void run_on_stretches(c10::ArrayRef<Pass> passes, Procedure& procedure, const CostModel& costs) {
  for (const Pass& pass : passes) {
    for_each_stretch(procedure, [&](Procedure& stretch) { pass.run(stretch, costs); });
    inspect(procedure, pass.name, KernelForm::Separated);
  }
}

Procedure fuse(Procedure procedure, const CostModel& costs, bool makes_epilogues) {
  run_passes(kStagePasses, procedure, costs, KernelForm::Stage);
  run_passes(kLoopPasses, procedure, costs, KernelForm::Separated);
  run_on_stretches(kKernelPasses, procedure, costs);
  if (makes_epilogues) run_on_stretches(kEpiloguePass, procedure, costs);
  run_passes(kLastPasses, procedure, costs, KernelForm::Separated);
  return procedure;
}

int64_t allowance_beside(int64_t bytes, const CostModel::Memory& costs) {
  return std::max(static_cast<int64_t>(costs.most_peak_ratio * static_cast<double>(bytes)),
                  bytes + costs.negligible_bytes);
}

}  // namespace

Procedure optimize(const Graph& graph, c10::ArrayRef<Pass> targets_passes, const Codegen& codegen) {
  CostModel costs = codegen.model().costs;
  const auto stages_of = [&](const Graph& operations) {
    Procedure stages = decompose(operations, codegen.model());
    inspect(stages, "decompose", KernelForm::Stage);
    run_passes(targets_passes, stages, costs, KernelForm::Stage);
    return stages;
  };
  const Procedure stages = stages_of(graph);
  const int64_t allowed = allowance_beside(peak_of(graph).bytes, costs.memory);
  Procedure best = fuse(stages, costs, codegen.makes_epilogues());
  int64_t best_peak = peak_of(best).bytes;
  const auto consider = [&](Procedure leaner, const char* economy) {
    const int64_t peak = peak_of(leaner).bytes;
    if (dumping(DumpTopic::Fallback))
      dump("memory", c10::str(best_peak, " bytes where ", allowed, " are allowed, and ", peak, " if ", economy));
    // Where fusion is not what takes the memory, giving it up would only cost time.
    if (peak <= allowed || allowance_beside(peak, costs.memory) < best_peak)
      std::tie(best, best_peak) = std::pair(std::move(leaner), peak);
  };
  for (size_t k = 0; k < kEconomies.size() && best_peak > allowed; ++k) {
    kEconomies[k].apply(costs);
    consider(fuse(stages, costs, codegen.makes_epilogues()), kEconomies[k].name);
  }
  if (best_peak > allowed) consider(stages_of(with_nothing_fused(graph)), "nothing is fused");
  if (!codegen.sums_bands()) return best;
  // Partial sums take a little memory, which is no reason to give up any other fusion.
  Procedure with_shared_reads = best;
  run_on_stretches(kColumnSumsPass, with_shared_reads, costs);
  if (peak_of(with_shared_reads).bytes > std::max(allowed, best_peak)) return best;
  return with_shared_reads;
}

}  // namespace braid
