#pragma once

#include "lowering/codegen/codegen.h"
#include "lowering/codegen/cpu/tile_program.h"

namespace braid::tiles {

/// Runs a kernel with no compiler, on the calling thread. It gives the bits that the compiled kernel does, since it
/// uses the same vector library and adds the terms of each reduction in the same order.
class Interpreter {
 public:
  /// The kernel and the schedule must outlast it.
  Interpreter(const te::Kernel& kernel, const CpuSchedule& schedule)
      : kernel_(kernel), schedule_(schedule), program_(kernel, schedule) {}

  /// CpuWork explains these.
  struct Items {
    int64_t begin, end, split, splits;
    /// Only the interpreter can merge what it has saved there.
    char* partials;
    int64_t accumulator_bytes;
  };
  void run(const Launch& launch, const Items& items) const;
  /// Assumes: the kernel reduces nothing.
  void run(const Launch& launch, const Part& part) const;

  int64_t loops_per_point() const { return program_.loops_per_point; }

 private:
  const te::Kernel& kernel_;
  const CpuSchedule& schedule_;
  const Program program_;
};

}  // namespace braid::tiles
