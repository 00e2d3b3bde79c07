#pragma once

#include <c10/util/FunctionRef.h>

#include <string>
#include <vector>

#include "lowering/codegen/codegen.h"
#include "lowering/codegen/cuda/cuda_source.h"
#include "lowering/codegen/cuda/cuda_trials.h"

/// All of the CUDA codegen but the calls to CUDA, so that it is tested on any machine.
namespace braid {

/// The blocks of a split reduction meet in a workspace: zeroed counters, then partial results.
constexpr int64_t kCudaWorkspaceBytes = 4 << 20;

/// A kernel's whole source, but for the prelude, and what the compiler made of it.
struct CudaEntry {
  /// Defines the __global__ function that the macro KERNEL names, and needs a unique name in the macro BODY.
  std::string text;
  bool has_barriers = false;
  void* binary = nullptr;
  /// Keeps the binary loaded.
  std::shared_ptr<void> hold = nullptr;
};

struct CudaLaunch {
  unsigned blocks = 1, splits = 1, threads = 1;
  /// One for each parameter, or together the one parameter of a batch.
  c10::SmallVector<int64_t, 32> words;
  bool is_batch = false;
};

class CudaLauncher : public Codegen {
 public:
  explicit CudaLauncher(const CostModel::CudaTrials& limits = cuda_costs().cuda_trials) : trials_(limits) {}

  /// The CUDA model, even where a test runs the kernels on the host.
  const TargetModel& model() const final { return cuda_model(); }
  te::Kernel prepare(te::Kernel kernel) final { return prepare_for_cuda(std::move(kernel)); }
  std::unique_ptr<Executable> generate(const te::Kernel& kernel) final;
  std::unique_ptr<Executable> generate_tunable(const te::Kernel& kernel) final;
  /// As `generate`, but with any valid schedule.
  std::unique_ptr<Executable> generate_with(const te::Kernel& kernel, const CudaSchedule& schedule) const;
  bool sums_bands() const final { return true; }
  bool combines_kernels() const final { return true; }
  /// Members with the same body share a launch, and so do small ones with different bodies.
  std::unique_ptr<Executable> combine(std::vector<WaveMember> members) final;
  size_t build(c10::ArrayRef<Executable*> executables) final;

  /// Fills in each entry's binary, and returns how many it compiled.
  virtual size_t compile(const std::vector<CudaEntry*>& entries) = 0;
  virtual void launch(const CudaEntry& entry, CudaLaunch& launch) const = 0;
  virtual int64_t multiprocessors() const = 0;
  /// Kernels run one after another on one stream, so they share it.
  virtual char* workspace() const = 0;
  /// Names the GPU's model and the compiler's version. The outcome of a CudaTrial holds only for these.
  virtual std::string machine() const = 0;
  /// Waits for the launches. Assumes: no capture is under way.
  virtual double seconds_of(c10::function_ref<void()> launches) const = 0;

 private:
  CudaTrials trials_;
};

}  // namespace braid
