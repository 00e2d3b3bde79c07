#pragma once

#include <c10/util/ArrayRef.h>

#include "lowering/codegen/cpu/kernel_code.h"

/// Decides when the cpu codegen's kernels go to the system's compiler. The interpreter gives the same bits, so by
/// default nothing waits for the compiler, and its failure costs only speed.
namespace braid::cpu_compiler {

using Codes = std::vector<std::shared_ptr<CodeToCompile>>;

/// Builds those that are still interpreted, on this thread, and returns how many no cache had. It throws only
/// BuildInterrupted.
size_t compile_now(Codes codes);

/// Adds to the time that the code has lost by being interpreted. Once that is large enough, a background thread looks
/// for it in the kernel cache, and later compiles it.
void note_loss(const std::shared_ptr<CodeToCompile>& code, int64_t nanoseconds);

/// Assumes: builds have been cancelled.
void stop();
/// The thread is gone in a forked child. If a build was under way it may have left locks taken, and the child compiles
/// nothing.
void reset_after_fork();

}  // namespace braid::cpu_compiler
