#pragma once

#if BRAID_WITH_CUDA
#include <nvtx3/nvToolsExt.h>
#endif

namespace braid {

/// An NVTX range, which costs a branch unless a profiler is attached.
class ProfilerRange {
 public:
#if BRAID_WITH_CUDA
  explicit ProfilerRange(const char* name) { nvtxRangePushA(name); }
  ~ProfilerRange() { nvtxRangePop(); }
#else
  explicit ProfilerRange(const char* /*name*/) {}
#endif
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
};

}  // namespace braid
