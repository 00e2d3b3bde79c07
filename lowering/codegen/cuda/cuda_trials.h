#pragma once

#include <c10/util/FunctionRef.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "lowering/codegen/cuda/cuda_source.h"

/// The cost model's numbers cannot be right for every GPU. So a heavy kernel is also scheduled under other numbers, its
/// first run times them all, and the kernel cache keeps the outcome.
namespace braid {

class CudaTrials;

/// Between the schedules of one kernel, of which the cost model's is number 0.
class CudaTrial {
 public:
  CudaTrial(CudaTrials& owner, std::string name, size_t entrants, std::optional<size_t> winner)
      : owner_(owner), name_(std::move(name)), entrants_(entrants), winner_(winner) {}

  std::optional<size_t> known_winner() const;
  /// The first call holds the trial, and all give the same answer.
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

  /// None unless the kernel is heavy, has fixed sizes, and gives the same when it runs again.
  std::vector<CudaSource> rivals_of(const te::Kernel& kernel, const CudaSource& chosen, const CostModel& costs) const;
  /// By its name in the kernel cache. Null if that has no outcome, and the budget is spent or compilers have one core.
  std::shared_ptr<CudaTrial> find(const std::string& name, size_t entrants);

 private:
  friend class CudaTrial;

  const CostModel::CudaTrials limits_;
  /// The planner's thread finds trials while another holds one. It guards their winners too.
  std::mutex mutex_;
  /// Those that this process had to hold.
  std::map<std::string, std::shared_ptr<CudaTrial>> trials_;
  double seconds_spent_ = 0;
};

}  // namespace braid
