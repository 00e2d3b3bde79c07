#pragma once

#include "lowering/passes/procedure.h"
#include "lowering/target_model.h"

/// lowering/plan/optimize.cpp lists these in order. Each keeps the final contents of every live buffer.
namespace braid {

/// Turns each operation that has a row in the operator table into stages, and every other into a call.
Procedure decompose(const Graph& graph, const TargetModel& target);

/// Gives a new buffer to each stage that replaces the whole of a buffer made in this graph, so that in-place chains
/// on temporaries can be inlined. Inputs keep their buffers: parameters are updated where they are.
void rename_overwrites(Procedure& procedure, const CostModel& costs);

/// Removes stores that nothing reads, and kernels that are left without any.
void drop_dead_stores(Procedure& procedure, const CostModel& costs);

/// Has a look-up of a few rows in a table that is computed from weights, as a quantized embedding is, compute only
/// those rows. Assumes: one store for each kernel.
void look_up_in_formulas(Procedure& procedure, const CostModel& costs);

/// Computes a pointwise stage inside its readers where that is cheaper than a trip through memory.
/// Assumes: one store for each kernel.
void inline_producers(Procedure& procedure, const CostModel& costs);

/// Does the same for a buffer that is written in pieces, as by cat, roll and pad. Its readers are cut at the seams, so
/// that no kernel needs a mask. Assumes: one store for each kernel.
void inline_pieces(Procedure& procedure, const CostModel& costs);

/// Assumes: one store for each kernel.
/// Guarantees: a kernel reads a buffer that it writes only at the very elements that it writes.
void separate_overlaps(Procedure& procedure, const CostModel& costs);

/// Turns a temporary array of short records, such as points or small matrices, into one buffer for each field, if its
/// users pick the fields one by one. Stages that go through whole records get a store for each field. All those stages
/// then have the same loop, with contiguous accesses.
void separate_fields(Procedure& procedure, const CostModel& costs);

/// Merges stages that can share a loop nest, passing values between them in registers.
void fuse_stages(Procedure& procedure, const CostModel& costs);

/// Copies a small operand that a kernel reads many times with a stride between its lanes, as in pairwise distances, so
/// that the lanes are adjacent.
void repack_operands(Procedure& procedure, const CostModel& costs);

/// Puts a call right before the pointwise kernel that first reads its result, if its routine can apply that kernel to
/// each part of the result while it is in cache. No later pass may come between the two.
void attach_epilogues(Procedure& procedure, const CostModel& costs);

/// Lets a kernel write over a temporary that it is the last to read, element for element. It accepts a procedure with
/// loops.
void overwrite_operands(Procedure& procedure, const CostModel& costs);

/// Replaces a reduction to which only one index contributes, as in nll_loss and its gradient, by the value at that
/// index. Earlier passes need the reduction, so that they can fuse and stream what it reads. It accepts a procedure
/// with loops.
void look_up_one_hots(Procedure& procedure, const CostModel& costs);

/// Saves a sum of columns its own read of a large matrix. A pointwise kernel that makes the matrix takes the whole sum.
/// One that reduces the matrix's rows, as the gradient of a layer norm does, sums bands of rows, and only those partial
/// sums are read again. No later pass may change a kernel's axes.
void share_reads_with_column_sums(Procedure& procedure, const CostModel& costs);

/// Puts calls side by side where each only hands a large image to the next, as the layers of an inverted bottleneck do,
/// and marks them as feeding each other. No later pass may come between them.
void chain_calls(Procedure& procedure, const CostModel& costs);

}  // namespace braid
