#pragma once

#include <atomic>
#include <cstdint>

namespace braid {

#define BRAID_FOR_EACH_COUNTER(_) \
  _(ops_recorded)                 \
  _(ops_fused)                    \
  _(ops_builtin)                  \
  _(ops_immediate)                \
  _(ops_to_recompute)             \
  _(graphs_run)                   \
  _(graphs_unplanned)             \
  _(graphs_overlapped)            \
  _(graphs_lowered)               \
  _(graphs_failed)                \
  _(graphs_compiled)              \
  _(kernels_compiled)             \
  _(kernels_loaded)               \
  _(kernels_launched)             \
  _(kernels_interpreted)          \
  _(cuda_graphs_captured)         \
  _(cuda_graphs_replayed)         \
  _(cublaslt_calls)               \
  _(dropout_masks_drawn)          \
  _(cpu_kernel_calls)             \
  _(calls_prepared)               \
  _(calls_chained)                \
  _(epilogues_applied)            \
  _(prologues_applied)            \
  _(appends_in_place)             \
  _(weights_packed)               \
  _(blocks_streamed)              \
  _(checks_passed)                \
  _(checks_failed)

/// The running totals of torch.braid.stats(); docs/guide/reference.md says what each counts.
struct Stats {
#define BRAID_DECLARE_COUNTER(name) std::atomic<int64_t> name{0};
  BRAID_FOR_EACH_COUNTER(BRAID_DECLARE_COUNTER)
#undef BRAID_DECLARE_COUNTER
};

Stats& stats();

/// For kernels that have been compiled together.
inline void count_compiled(size_t kernels) {
  stats().graphs_compiled += kernels > 0 ? 1 : 0;
  stats().kernels_compiled += static_cast<int64_t>(kernels);
}

}  // namespace braid
