#include <algorithm>
#include <map>
#include <set>

#include "lowering/passes/merge_kernels.h"
#include "lowering/passes/passes.h"

namespace braid {
namespace {

using te::Kernel;

/// Joining a kernel delays it, and keeps what it reads alive. This many builtins bound the delay.
constexpr int kMaxBuiltinsCrossed = 6;
constexpr int64_t kSmallKernelPoints = 1 << 14;
constexpr size_t kMaxSiblingsTried = 4;

/// A kernel stays open to later stages until a step that it cannot absorb has to come after it. Open kernels never
/// depend on each other, so merging any of them cannot close a cycle.
class Fuser {
 public:
  Fuser(size_t buffers, TargetKind target) : target_(target), users_(buffers) {}

  void add(Step step, size_t index) {
    const std::vector<size_t> before = predecessors(step);
    if (std::holds_alternative<CallStep>(step)) {
      for (const size_t id : before) close(id);
      closed_.emplace_back(index, std::move(step));
      ++builtins_;
      return;
    }
    Open current{std::get<Kernel>(std::move(step)), builtins_};
    const std::vector<size_t> beside = siblings(current.kernel);
    for (const size_t id : before) {
      if (!absorb(id, current)) close(id);
    }
    for (const size_t id : beside) {
      if (open_.contains(id)) absorb(id, current);
    }
    for (const te::Access& access : current.kernel.accesses) {
      if (access.buffer >= 0) users_[access.buffer].insert(index);
    }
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
  };

  static bool stores_to(const Kernel& kernel, int buffer) {
    return std::ranges::any_of(kernel.stores,
                               [&](const te::Store& s) { return kernel.accesses[s.access].buffer == buffer; });
  }

  /// The open kernels that must not run after the step, latest first.
  std::vector<size_t> predecessors(const Step& step) const {
    std::set<size_t, std::greater<>> found;
    for (const BufferUse& use : uses_of(step)) {
      if (use.is_piece) continue;  // only other pieces came before it
      for (const size_t id : users_[use.buffer]) {
        if (use.writes || stores_to(open_.at(id).kernel, use.buffer)) found.insert(id);
      }
    }
    return {found.begin(), found.end()};
  }

  /// Open kernels that read one of the stage's large inputs, latest first.
  std::vector<size_t> siblings(const Kernel& stage) const {
    std::vector<size_t> found;
    for (const te::Expr& expr : stage.exprs) {
      if (expr.op != te::Op::Load) continue;
      const te::Access& access = stage.accesses[expr.payload];
      if (stage.footprint(access) < stage.points()) continue;
      const std::set<size_t>& users = users_[access.buffer];
      std::copy_n(users.rbegin(), std::min(users.size(), kMaxSiblingsTried), std::back_inserter(found));
    }
    std::ranges::sort(found, std::greater());
    found.erase(std::unique(found.begin(), found.end()), found.end());
    found.resize(std::min(found.size(), kMaxSiblingsTried));
    return found;
  }

  bool absorb(size_t id, Open& current) {
    const Open& earlier = open_.at(id);
    if (builtins_ - earlier.builtins_at_start > kMaxBuiltinsCrossed && earlier.kernel.points() > kSmallKernelPoints)
      return false;
    std::optional<Kernel> merged = merge_kernels(earlier.kernel, current.kernel, target_);
    if (!merged) return false;
    current = {std::move(*merged), std::min(earlier.builtins_at_start, current.builtins_at_start)};
    take(id);
    return true;
  }

  Kernel take(size_t id) {
    Kernel kernel = std::move(open_.extract(id).mapped().kernel);
    for (const te::Access& access : kernel.accesses) {
      if (access.buffer >= 0) users_[access.buffer].erase(id);
    }
    return kernel;
  }

  void close(size_t id) { closed_.emplace_back(id, take(id)); }

  TargetKind target_;
  int builtins_ = 0;
  /// Keyed by the index of the kernel's last stage.
  std::map<size_t, Open> open_;
  std::vector<std::set<size_t>> users_;
  std::vector<std::pair<size_t, Step>> closed_;
};

}  // namespace

void fuse_stages(Procedure& procedure, TargetKind target) {
  Fuser fuser(procedure.buffers.size(), target);
  for (size_t index = 0; index < procedure.steps.size(); ++index) fuser.add(std::move(procedure.steps[index]), index);
  procedure.steps = fuser.finish();
}

}  // namespace braid
