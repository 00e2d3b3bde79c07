#include <algorithm>
#include <map>
#include <set>

#include "lowering/passes/merge_kernels.h"
#include "lowering/passes/passes.h"

namespace braid {
namespace {

using te::Kernel;

/// Fractions of the largest kernel. If a loop's body has up to half of that size, one of its iterations ends between
/// these two.
constexpr size_t kExprsOfAFewStages = CostModel::Merging().most_exprs / 8;
constexpr size_t kExprsBeforeAGoodEnd = CostModel::Merging().most_exprs * 5 / 8;

/// A kernel stays open to later stages until a step that it cannot absorb has to come after it. Open kernels never
/// depend on each other, so merging any of them cannot close a cycle.
class Fuser {
 public:
  Fuser(const Procedure& procedure, const CostModel& costs)
      : buffers_(procedure.buffers),
        costs_(costs),
        all_users_(procedure),
        users_(buffers_.size()),
        writers_(buffers_.size()) {}

  void add(Step step, size_t index) {
    const std::vector<size_t> before = predecessors(step);
    if (std::holds_alternative<CallStep>(step)) {
      for (const size_t id : before) close(id);
      closed_.emplace_back(index, std::move(step));
      ++builtins_;
      return;
    }
    Open current{std::get<Kernel>(std::move(step)), builtins_, {index}};
    const std::vector<size_t> beside = siblings(current.kernel);
    for (const size_t id : before) {
      if (!absorb(id, current)) close(id);
    }
    for (const size_t id : beside) {
      if (open_.contains(id)) absorb(id, current);
    }
    if (current.kernel.exprs.size() >= kExprsOfAFewStages) {
      current.fewest_stores = std::min(current.fewest_stores, current.kernel.stores.size());
      current.most_stores = std::max(current.most_stores, current.kernel.stores.size());
    }
    for (const te::Access& access : current.kernel.accesses) {
      if (access.buffer >= 0) users_[access.buffer].insert(index);
    }
    for (const te::Store& store : current.kernel.stores)
      writers_[current.kernel.accesses[store.access].buffer].insert(index);
    open_.emplace(index, std::move(current));
  }

  /// Each kernel runs where its last stage stood, which respects every dependency and frees its inputs early.
  std::vector<Step> finish() {
    while (!open_.empty()) close(open_.begin()->first);
    std::ranges::stable_sort(closed_, {}, &std::pair<size_t, Step>::first);
    std::vector<Step> steps;
    steps.reserve(closed_.size());
    for (auto& entry : closed_) steps.push_back(std::move(entry.second));
    return steps;
  }

 private:
  struct Open {
    Kernel kernel;
    int builtins_at_start;
    /// The indices of the stages in it, sorted.
    std::vector<size_t> stages;
    /// The fewest and the most stores that it has had, since it grew past its first few stages.
    size_t fewest_stores = SIZE_MAX, most_stores = 0;
  };

  /// A chain that is too long for one kernel is best split where the fewest values cross. In an unrolled loop that is
  /// the same place in each iteration, so the kernels are equal and share their code.
  bool is_at_a_good_end(const Open& open) const {
    const size_t stores = open.kernel.stores.size();
    return open.kernel.exprs.size() >= kExprsBeforeAGoodEnd && stores == open.fewest_stores &&
           stores < open.most_stores;
  }

  /// The open kernels that must not run after the step, latest first.
  std::vector<size_t> predecessors(const Step& step) const {
    std::set<size_t, std::greater<>> found;
    for (const BufferUse& use : uses_of(step)) {
      if (use.is_piece) continue;  // only other pieces came before it
      const std::set<size_t>& earlier = (use.writes ? users_ : writers_)[use.buffer];
      found.insert(earlier.begin(), earlier.end());
    }
    return {found.begin(), found.end()};
  }

  /// Open kernels that read one of the stage's large inputs, or fill the gaps between the rows of its piece. Latest
  /// first.
  std::vector<size_t> siblings(const Kernel& stage) const {
    std::vector<size_t> found;
    for (const te::Expr& expr : stage.exprs) {
      if (expr.op != te::Op::Load) continue;
      const te::Access& access = stage.accesses[expr.payload];
      if (stage.footprint(access) < stage.points()) continue;
      const std::set<size_t>& users = users_[access.buffer];
      std::copy_n(users.rbegin(), std::min(users.size(), costs_.fusion.most_siblings_tried), std::back_inserter(found));
    }
    const te::Store& store = stage.stores[0];
    const std::set<size_t>& fillers = users_[stage.accesses[store.access].buffer];
    if (store.is_piece && stage.axes.size() > 1 && stage.points() > costs_.fusion.small_kernel_points &&
        !fillers.empty())
      found.push_back(*fillers.rbegin());
    std::ranges::sort(found, std::greater());
    found.erase(std::unique(found.begin(), found.end()), found.end());
    found.resize(std::min(found.size(), costs_.fusion.most_siblings_tried));
    return found;
  }

  bool may_wait_longer(const Open& earlier) const {
    // A store that outlasts the run is not delayed past a call. If that call ran out of memory, the store would be lost
    // too, though it never depended on the call. The previous iteration's weight update is an example.
    const auto outlasts_run = [&](const te::Store& store) {
      const Buffer& buffer = buffers_[earlier.kernel.accesses[store.access].buffer];
      return buffer.is_kept || buffer.is_live;
    };
    if (builtins_ > earlier.builtins_at_start && std::ranges::any_of(earlier.kernel.stores, outlasts_run)) return false;
    if (earlier.kernel.points() <= costs_.fusion.small_kernel_points) return true;
    return builtins_ - earlier.builtins_at_start <= costs_.fusion.most_builtins_crossed;
  }

  bool absorb(size_t id, Open& current) {
    const Open& earlier = open_.at(id);
    if (!may_wait_longer(earlier) || is_at_a_good_end(earlier)) return false;
    std::vector<size_t> stages;
    std::ranges::merge(earlier.stages, current.stages, std::back_inserter(stages));
    const auto is_read_elsewhere = [&](int buffer) {
      return buffers_[buffer].is_live || !std::ranges::includes(stages, all_users_.readers[buffer]);
    };
    std::optional<Kernel> merged = merge_kernels(earlier.kernel, current.kernel, is_read_elsewhere, costs_);
    if (!merged) return false;
    current = {std::move(*merged), std::min(earlier.builtins_at_start, current.builtins_at_start), std::move(stages),
               std::min(earlier.fewest_stores, current.fewest_stores),
               std::max(earlier.most_stores, current.most_stores)};
    take(id);
    return true;
  }

  Kernel take(size_t id) {
    Kernel kernel = std::move(open_.extract(id).mapped().kernel);
    for (const te::Access& access : kernel.accesses) {
      if (access.buffer < 0) continue;
      users_[access.buffer].erase(id);
      writers_[access.buffer].erase(id);
    }
    return kernel;
  }

  void close(size_t id) { closed_.emplace_back(id, take(id)); }

  const std::vector<Buffer>& buffers_;
  const CostModel& costs_;
  const BufferUsers all_users_;
  int builtins_ = 0;
  /// Keyed by the index of the kernel's last stage.
  std::map<size_t, Open> open_;
  /// By buffer, the open kernels that use it, and those of them that store to it.
  std::vector<std::set<size_t>> users_, writers_;
  std::vector<std::pair<size_t, Step>> closed_;
};

}  // namespace

void fuse_stages(Procedure& procedure, const CostModel& costs) {
  Fuser fuser(procedure, costs);
  for (size_t index = 0; index < procedure.steps.size(); ++index) fuser.add(std::move(procedure.steps[index]), index);
  procedure.steps = fuser.finish();
}

}  // namespace braid
