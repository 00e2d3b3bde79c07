#pragma once

#include <c10/util/FunctionRef.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "lowering/codegen/cuda/cuda_source.h"

/// Autotuning. The cost model's numbers cannot be right for every GPU, so a heavy kernel also gets *rival* schedules
/// from other numbers. Its first run times them all, and the kernel cache keeps the outcome.
namespace braid {

class CudaTrials;

/// A timed comparison of one kernel's schedules. The cost model's own choice is number 0.
class CudaTrial {
 public:
  CudaTrial(CudaTrials& owner, std::string name, size_t entrants, std::optional<size_t> winner)
      : owner_(owner), name_(std::move(name)), entrants_(entrants), winner_(winner) {}

  std::optional<size_t> known_winner() const;
  /// The first call times the schedules. Later calls return the same winner.
  size_t winner(c10::function_ref<double(size_t)> seconds_of_a_run);

 private:
  CudaTrials& owner_;
  std::string name_;
  size_t entrants_;
  std::optional<size_t> winner_;
};

/// The trials of a process, and its budget for them.
class CudaTrials {
 public:
  explicit CudaTrials(const CostModel::CudaTrials& limits) : limits_(limits) {}

  /// Other schedules to time. None unless the kernel is heavy, has fixed sizes, and can be run twice.
  std::vector<CudaSource> rivals_of(const te::Kernel& kernel, const CudaSource& chosen, const CostModel& costs) const;
  /// Finds or adds a trial by its name in the kernel cache. Returns null if the cache has no outcome for it, and either
  /// the budget is spent or there is only one core to compile on.
  std::shared_ptr<CudaTrial> find(const std::string& name, size_t entrants);

 private:
  friend class CudaTrial;

  const CostModel::CudaTrials limits_;
  /// The planner's thread calls `find` while another thread runs a trial. This guards the trials' winners too.
  std::mutex mutex_;
  /// The trials whose outcome was not in the kernel cache.
  std::map<std::string, std::shared_ptr<CudaTrial>> trials_;
  double seconds_spent_ = 0;
};

}  // namespace braid
