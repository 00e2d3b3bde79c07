#include "lowering/codegen/cuda/cuda_trials.h"

#include <algorithm>
#include <cmath>

#include "lowering/codegen/build/kernel_cache.h"
#include "lowering/codegen/build/parallel_build.h"
#include "lowering/options.h"

namespace braid {
namespace {

/// How far the rivals' numbers lie from the cost model's.
constexpr int kSpread = 4;

CostModel with_fewer_threads(CostModel costs) {
  CostModel::CudaBlocks& blocks = costs.cuda_blocks;
  blocks.units_per_thread *= kSpread;
  blocks.units_per_split *= kSpread;
  blocks.large_block = blocks.block;
  blocks.narrow_columns = blocks.wide_columns;
  costs.cuda_patches.height = costs.cuda_patches.short_height;
  return costs;
}

CostModel with_more_threads(CostModel costs) {
  costs.cuda_blocks.units_per_thread /= kSpread;
  costs.cuda_blocks.busy_threads *= kSpread;
  costs.cuda_lanes.count_if_narrow = costs.cuda_lanes.count;
  return costs;
}

bool can_run_again(const te::Kernel& kernel) {
  return std::ranges::none_of(kernel.exprs, [&](const te::Expr& expr) {
    return expr.reads_memory() && std::ranges::any_of(kernel.stores, [&](const te::Store& store) {
             return kernel.accesses[store.access].buffer == kernel.accesses[expr.payload].buffer;
           });
  });
}

}  // namespace

std::optional<size_t> CudaTrial::known_winner() const {
  const std::lock_guard lock(owner_.mutex_);
  return winner_;
}

size_t CudaTrial::winner(c10::function_ref<double(size_t)> seconds_of_a_run) {
  const CostModel::CudaTrials& limits = owner_.limits_;
  const std::lock_guard lock(owner_.mutex_);
  if (winner_) return *winner_;
  winner_ = 0;
  std::vector<double> best(entrants_, HUGE_VAL);
  // The schedules take turns, so that a rising GPU clock favours none.
  for (size_t run = 0; run < limits.runs * entrants_; ++run) {
    if (owner_.seconds_spent_ > limits.most_seconds) return 0;
    const double seconds = seconds_of_a_run(run % entrants_);
    owner_.seconds_spent_ += seconds;
    best[run % entrants_] = std::min(best[run % entrants_], seconds);
  }
  if (dumping(DumpTopic::Schedule)) dump("cuda trial", c10::str(name_, ": ", c10::Join(", ", best), " s"));
  best[0] *= limits.winning_share;
  winner_ = std::ranges::min_element(best) - best.begin();
  kernel_cache::publish(std::to_string(*winner_), {name_});
  return *winner_;
}

std::vector<CudaSource> CudaTrials::rivals_of(const te::Kernel& kernel, const CudaSource& chosen,
                                              const CostModel& costs) const {
  const bool has_fixed_sizes = std::ranges::all_of(kernel.axes, &Sym::is_constant, &te::Axis::size);
  if (!has_fixed_sizes || kernel.points() < limits_.fewest_points || !can_run_again(kernel)) return {};
  std::vector<CudaSource> rivals;
  for (const CostModel& other : {with_fewer_threads(costs), with_more_threads(costs)}) {
    CudaSource source = print_cuda_source(kernel, choose_cuda_schedule(kernel, other));
    if (source.body != chosen.body && std::ranges::count(rivals, source.body, &CudaSource::body) == 0)
      rivals.push_back(std::move(source));
  }
  return rivals;
}

std::shared_ptr<CudaTrial> CudaTrials::find(const std::string& name, size_t entrants) {
  const std::lock_guard lock(mutex_);
  if (const auto known = trials_.find(name); known != trials_.end()) return known->second;
  if (const std::optional<std::string> outcome = kernel_cache::read(name))
    return std::make_shared<CudaTrial>(*this, name, entrants, std::stoul(*outcome));
  if (build_threads() == 1) return nullptr;  // the rivals would delay every later plan
  if (std::ssize(trials_) >= limits_.most_kernels || seconds_spent_ > limits_.most_seconds) return nullptr;
  return trials_[name] = std::make_shared<CudaTrial>(*this, name, entrants, std::nullopt);
}

}  // namespace braid
