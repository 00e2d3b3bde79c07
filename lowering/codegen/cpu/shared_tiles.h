#pragma once

#include "lowering/codegen/codegen.h"

namespace braid {

/// Kernels that run as one: each thread takes a tile of their common loop through them all. A time loop with a
/// pointwise body then keeps its state in the first-level cache, and its threads never wait for each other.
class SharedTiles final : public Executable {
 public:
  /// `compute_per_point` is that of all the members together.
  SharedTiles(std::vector<TileMember> members, Sym length, int64_t compute_per_point, const CostModel& costs);

  const std::vector<TileMember>& members() const { return members_; }

  void run(const Launch& launch) const override;
  bool run_slice(const Launch& launch, Progress& progress) const override;
  Threading threading(c10::IntArrayRef values) const override;
  bool is_interpreted() const override;
  std::string source() const override;

 private:
  int64_t threads_for_length(int64_t length) const;
  void run_tile(const Launch& launch, int64_t first, int64_t end, char* scratch) const;

  std::vector<TileMember> members_;
  Sym length_;
  int64_t compute_per_point_;
  CostModel::CpuThreads costs_;
  int64_t most_points_of_a_tile_;
  /// Where each scratch tile starts in a thread's memory, and last where they end.
  std::vector<int64_t> scratch_offsets_;
};

}  // namespace braid
