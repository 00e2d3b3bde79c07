#include "lowering/plan/joined_steps.h"

#include <algorithm>
#include <set>
#include <span>

namespace braid {
namespace {

/// `join(begin)` returns the next new step, and how many old steps from `begin` on it replaces.
template <class Join>
void replace_steps(Plan& plan, const Join& join) {
  std::vector<PlanStep> steps;
  std::vector<size_t> new_index(plan.steps.size() + 1);
  for (size_t begin = 0; begin < plan.steps.size();) {
    auto [step, count] = join(begin);
    steps.push_back(std::move(step));
    begin += count;
    new_index[begin] = steps.size();
  }
  plan.steps = std::move(steps);
  for (PlanLoop& loop : plan.loops)
    std::tie(loop.begin, loop.end) = std::pair(new_index[loop.begin], new_index[loop.end]);
}

/// A step that combines everything from these kernels' steps except their executables.
PlanStep joint_of(std::span<const PlanStep> steps) {
  KernelCall joint;
  joint.first_scalar = std::get<KernelCall>(steps[0].action).first_scalar;
  std::vector<BufferUse> uses;
  for (const PlanStep& step : steps) {
    const auto& call = std::get<KernelCall>(step.action);
    joint.pointers.insert(joint.pointers.end(), call.pointers.begin(), call.pointers.end());
    joint.symbols.insert(joint.symbols.end(), call.symbols.begin(), call.symbols.end());
    joint.positions.insert(joint.positions.end(), call.positions.begin(), call.positions.end());
    joint.traffic.insert(joint.traffic.end(), call.traffic.begin(), call.traffic.end());
    uses.insert(uses.end(), step.uses.begin(), step.uses.end());
  }
  return {std::move(joint), std::move(uses), {}};
}

/// The end of the run of kernels from `begin` in which none touches what another writes.
size_t end_of_wave(const Plan& plan, size_t begin, const std::vector<size_t>& first_use,
                   const std::set<size_t>& borders, const CostModel& costs) {
  std::set<int> read;
  std::set<int> written;
  int64_t new_bytes = 0;
  size_t end = begin;
  for (; end < plan.steps.size(); ++end) {
    const auto* call = std::get_if<KernelCall>(&plan.steps[end].action);
    if (call == nullptr || (end > begin && borders.contains(end))) break;
    const std::vector<BufferUse>& uses = plan.steps[end].uses;
    for (const BufferUse& use : uses) {
      const bool is_new = first_use[use.buffer] == end && !plan.buffers[use.buffer].is_input;
      new_bytes += is_new ? plan.buffers[use.buffer].bytes.hint() : 0;
      const bool follows = use.writes ? read.contains(use.buffer) || (written.contains(use.buffer) && !use.is_piece)
                                      : written.contains(use.buffer);
      if (follows || new_bytes > costs.cuda_launches.most_new_bytes_in_wave) return end;
    }
    for (const BufferUse& use : uses) (use.writes ? written : read).insert(use.buffer);
  }
  return end;
}

PlanStep joined_as_wave(std::span<PlanStep> steps, Codegen& codegen) {
  PlanStep joint_step = joint_of(steps);
  auto& joint = std::get<KernelCall>(joint_step.action);
  std::vector<WaveMember> members;
  for (PlanStep& step : steps) {
    auto& call = std::get<KernelCall>(step.action);
    members.push_back({std::move(call.executable), call.pointers.size(), call.first_scalar - joint.first_scalar});
  }
  joint.executable = codegen.combine(std::move(members));
  return joint_step;
}

PlanStep joined_on_tiles(std::span<PlanStep> steps, const TileRun& run, Codegen& codegen) {
  PlanStep joint_step = joint_of(steps);
  auto& joint = std::get<KernelCall>(joint_step.action);
  const auto is_scratch = [&](const auto& use) { return run.scratch_tiles.contains(use.buffer); };
  std::erase_if(joint_step.uses, is_scratch);
  std::erase_if(joint.pointers, is_scratch);
  std::erase_if(joint.traffic, is_scratch);
  std::ranges::sort(joint.positions);
  joint.positions.erase(std::unique(joint.positions.begin(), joint.positions.end()), joint.positions.end());

  std::vector<TileMember> members;
  size_t pointers_taken = 0;
  for (PlanStep& step : steps) {
    auto& call = std::get<KernelCall>(step.action);
    TileMember& member =
        members.emplace_back(TileMember{std::move(call.executable), {}, call.first_scalar - joint.first_scalar});
    for (const KernelCall::Pointer& pointer : call.pointers) {
      const size_t number = is_scratch(pointer) ? run.scratch_tiles.at(pointer.buffer) : pointers_taken++;
      member.pointers.push_back({number, is_scratch(pointer), pointer.last_stride * pointer.element_bytes});
    }
  }
  joint.executable = codegen.share_tiles(std::move(members), run.length);
  return joint_step;
}

}  // namespace

void combine_waves(Plan& plan, Codegen& codegen) {
  std::vector<size_t> first_use(plan.buffers.size());
  for (size_t index = plan.steps.size(); index-- > 0;) {
    for (const BufferUse& use : plan.steps[index].uses) first_use[use.buffer] = index;
  }
  const std::set<size_t> borders = borders_of(plan.loops);
  replace_steps(plan, [&](size_t begin) {
    const size_t count = end_of_wave(plan, begin, first_use, borders, codegen.model().costs) - begin;
    if (count < 2) return std::pair(std::move(plan.steps[begin]), size_t{1});
    return std::pair(joined_as_wave(std::span(plan.steps).subspan(begin, count), codegen), count);
  });
}

void join_tile_runs(Plan& plan, c10::ArrayRef<TileRun> runs, Codegen& codegen) {
  replace_steps(plan, [&](size_t begin) {
    const auto* const run = std::ranges::find(runs, begin, &TileRun::begin);
    if (run == runs.end()) return std::pair(std::move(plan.steps[begin]), size_t{1});
    const size_t count = run->end - begin;
    return std::pair(joined_on_tiles(std::span(plan.steps).subspan(begin, count), *run, codegen), count);
  });
}

}  // namespace braid
