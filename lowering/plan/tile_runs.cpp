#include "lowering/plan/tile_runs.h"

#include <algorithm>
#include <set>

#include "lowering/passes/lifetimes.h"

namespace braid {
namespace {

using te::Access;
using te::Kernel;

/// Null unless the step is a kernel that could run on any part of its one loop, given pointers to that part.
const Kernel* as_flat_kernel(const Procedure& procedure, size_t index) {
  const auto* kernel = std::get_if<Kernel>(&procedure.steps[index]);
  const auto* before = index > 0 ? std::get_if<CallStep>(&procedure.steps[index - 1]) : nullptr;
  if (kernel == nullptr || kernel->axes.size() != 1 || kernel->reduces() || (before != nullptr && before->has_epilogue))
    return nullptr;
  return std::ranges::count(kernel->exprs, te::Op::Index, &te::Expr::op) == 0 ? kernel : nullptr;
}

class TileRunGrower {
 public:
  /// Returns false, having changed nothing, if the kernel cannot come next.
  bool add(const Kernel& kernel) {
    if (length_ && !same(*length_, kernel.axes[0].size)) return false;
    for (int index = 0; index < std::ssize(kernel.accesses); ++index) {
      if (!may_follow(kernel.accesses[index], kernel.is_stored(index))) return false;
    }
    length_ = length_.value_or(kernel.axes[0].size);
    for (int index = 0; index < std::ssize(kernel.accesses); ++index) {
      Uses& uses = uses_[kernel.accesses[index].buffer];
      (kernel.is_stored(index) ? uses.stores : uses.loads).push_back(&kernel.accesses[index]);
    }
    return true;
  }

  /// Gives scratch tiles to the dense buffers whose lifetimes lie inside the steps.
  TileRun finish(size_t begin, size_t end, const Procedure& procedure, const std::vector<Lifetime>& lifetimes) const {
    TileRun run{begin, end, length_.value()};
    // By tile, the last step that needs it.
    std::vector<size_t> needed_until;
    for (size_t index = begin; index < end; ++index) {
      const auto& kernel = std::get<Kernel>(procedure.steps[index]);
      for (const te::Store& store : kernel.stores) {
        const int buffer = kernel.accesses[store.access].buffer;
        const Lifetime& lifetime = lifetimes[buffer];
        if (procedure.buffers[buffer].predates_run() || procedure.buffers[buffer].is_live || lifetime.first != index ||
            lifetime.last >= end || lifetime.ends_with_loop || !is_one_array(buffer))
          continue;
        auto tile = std::ranges::find_if(needed_until, [&](size_t last) { return last < index; });
        if (tile == needed_until.end()) tile = needed_until.insert(tile, 0);
        *tile = lifetime.last;
        run.scratch_tiles.emplace(buffer, tile - needed_until.begin());
      }
    }
    return run;
  }

 private:
  struct Uses {
    std::vector<const Access*> loads, stores;
  };

  bool may_follow(const Access& access, bool is_stored) const {
    const auto uses = uses_.find(access.buffer);
    if (uses == uses_.end()) return true;
    const auto needs_no_other_index = [&](const Access* earlier) {
      return same(*earlier, access) || te::take_turns(*earlier, access);
    };
    return std::ranges::all_of(uses->second.stores, needs_no_other_index) &&
           (!is_stored || std::ranges::all_of(uses->second.loads, needs_no_other_index));
  }

  bool is_one_array(int buffer) const {
    const auto is_adjacent = [](const Access* access) { return access->strides[0].is(1); };
    return std::ranges::all_of(uses_.at(buffer).stores, is_adjacent) &&
           std::ranges::all_of(uses_.at(buffer).loads, is_adjacent);
  }

  std::optional<Sym> length_;
  /// By buffer.
  std::map<int, Uses> uses_;
};

}  // namespace

std::vector<TileRun> find_tile_runs(const Procedure& procedure) {
  const std::set<size_t> borders = borders_of(procedure.loops);
  std::vector<Lifetime> lifetimes;
  std::vector<TileRun> runs;
  for (size_t begin = 0, end = 0; begin < procedure.steps.size(); begin = std::max(end, begin + 1)) {
    TileRunGrower grower;
    for (end = begin; end < procedure.steps.size() && (end == begin || !borders.contains(end)); ++end) {
      const Kernel* kernel = as_flat_kernel(procedure, end);
      if (kernel == nullptr || !grower.add(*kernel)) break;
    }
    if (end - begin < 2) continue;
    if (lifetimes.empty()) lifetimes = lifetimes_of(procedure);
    if (TileRun run = grower.finish(begin, end, procedure, lifetimes); !run.scratch_tiles.empty())
      runs.push_back(std::move(run));
  }
  return runs;
}

}  // namespace braid
