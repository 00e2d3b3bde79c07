#include "lowering/codegen/cuda/cuda_launcher.h"

#include <c10/util/StringUtil.h>

#include <algorithm>

#include "lowering/codegen/build/kernel_cache.h"

namespace braid {
namespace {

constexpr int64_t kCounters = 4096;
constexpr int64_t kCounterBytes = kCounters * sizeof(unsigned);
/// A kernel's parameters may take 4096 bytes, and Batch::member_of searches 64 members.
constexpr size_t kParameterWords = 512;
constexpr size_t kMostMembers = 64;
constexpr size_t kPlaceWords = 3;

size_t batch_capacity(const CudaSource& source) {
  return std::min((kParameterWords - 1) / (kPlaceWords + source.parameter_types.size()), kMostMembers);
}

/// What follows the name of a kernel that runs one body: its parameters, and the call.
std::string single_call(const CudaSource& source) {
  const std::vector<std::string>& types = source.parameter_types;
  std::string parameters;
  std::string arguments;
  for (size_t k = 0; k < types.size(); ++k) {
    const bool is_private = types[k].ends_with('*') && k + 2 < types.size();
    if (k > 0) parameters += ", ";
    parameters += c10::str(types[k], is_private ? " __restrict__ a" : " a", k);
    arguments += c10::str(", a", k);
  }
  return c10::str('(', parameters, ") {\n  BODY({blockIdx.x, gridDim.x, blockIdx.y, gridDim.y}", arguments, ");\n}\n");
}

/// The call of a body for the member of a batch that a block has found itself to belong to.
std::string member_call(const CudaSource& source) {
  const std::vector<std::string>& types = source.parameter_types;
  std::string call = "BODY(batch.place_of(member, blockIdx.x)";
  for (size_t k = 0; k < types.size(); ++k)
    call += c10::str(", (", types[k], ")batch.members[member][", kPlaceWords + k, ']');
  return call + ");\n";
}

std::string batch_opening(size_t parameters, size_t capacity) {
  return c10::str("(const __grid_constant__ Batch<", parameters, ", ", capacity, "> batch) {\n",
                  "  const int member = batch.member_of(blockIdx.x);\n");
}

std::string kernel_header(int64_t threads) {
  return c10::str("extern \"C\" __global__ void __launch_bounds__(", threads, ") KERNEL");
}

CudaEntry entry_of(const CudaSource& source, bool is_batch) {
  const std::string call = is_batch ? c10::str(batch_opening(source.parameter_types.size(), batch_capacity(source)),
                                               "  ", member_call(source), "}\n")
                                    : single_call(source);
  return {source.body + kernel_header(source.threads) + call, source.has_barriers};
}

/// Hands out the workspace to the kernels of one launch.
class Workspace {
 public:
  explicit Workspace(const CudaLauncher& launcher) : launcher_(launcher), memory_(launcher.workspace()) {}

  /// Appends the body's parameters, and returns the blocks and splits.
  std::pair<int64_t, int64_t> bind(const CudaSource& source, const Launch& launch,
                                   c10::SmallVectorImpl<int64_t>& words) {
    const int64_t blocks = source.blocks.in(launch.values);
    const int64_t splits = choose_splits(source, blocks, source.max_splits.in(launch.values));
    for (void* pointer : launch.pointers) words.push_back(reinterpret_cast<int64_t>(pointer));
    for (const Sym& size : source.sizes) words.push_back(size.in(launch.values));
    words.append({reinterpret_cast<int64_t>(launch.scalars),
                  reinterpret_cast<int64_t>(memory_ + counters_ * sizeof(unsigned)),
                  reinterpret_cast<int64_t>(memory_ + bytes_)});
    if (splits > 1) {
      counters_ += blocks;
      bytes_ += blocks * splits * source.partial_bytes;
    }
    return {blocks, splits};
  }

 private:
  /// As many as fill the GPU, if the kernel has the work and the workspace has the room.
  int64_t choose_splits(const CudaSource& source, int64_t blocks, int64_t with_work) const {
    if (source.partial_bytes == 0 || counters_ + blocks > kCounters) return 1;
    const int64_t busy_threads =
        launcher_.multiprocessors() * launcher_.model().costs.cuda_launches.threads_per_multiprocessor;
    const int64_t to_fill = busy_threads / source.threads / blocks;
    const int64_t that_fit = (kCudaWorkspaceBytes - bytes_) / source.partial_bytes / blocks;
    return std::max<int64_t>(std::min({with_work, to_fill, that_fit}), 1);
  }

  const CudaLauncher& launcher_;
  char* memory_;
  int64_t counters_ = 0, bytes_ = kCounterBytes;
};

/// Launches, each of one kernel or of several.
struct CudaExecutable final : Executable {
  struct Member {
    CudaSource source;
    /// With the sizes that it was planned for, which the source leaves open.
    int64_t points;
    size_t first_pointer, pointer_count, first_scalar;
    /// Other schedules that are worth a trial.
    std::vector<CudaSource> rivals = {};
  };
  struct Group {
    std::vector<Member> members;
    /// Its members have different bodies.
    bool is_mixed = false;
    CudaEntry entry = {};
    /// A kernel that is launched alone may have other schedules, which wait for a trial.
    std::vector<Group> rivals = {};
    std::shared_ptr<CudaTrial> trial = nullptr;

    /// Each member of a batch has room for so many.
    size_t most_parameters() const {
      size_t most = 0;
      for (const Member& member : members) most = std::max(most, member.source.parameter_types.size());
      return most;
    }
  };

  explicit CudaExecutable(const CudaLauncher& owner) : launcher(owner) {}

  int64_t launches() const override { return std::ssize(groups); }

  std::string source() const override {
    std::string text;
    for (const Group& group : groups) {
      if (text.find(group.entry.text) == std::string::npos) text += group.entry.text;
    }
    return text;
  }

  void run(const Launch& all) const override {
    for (const Group& group : groups) launch(group.trial ? winner_of_trial(group, all) : group, all);
  }

  /// The outputs serve as scratch, since the kernel reads none of them and the winner writes them once more.
  const Group& winner_of_trial(const Group& group, const Launch& all) const {
    const auto entrant = [&](size_t k) -> const Group& { return k == 0 ? group : group.rivals[k - 1]; };
    return entrant(
        group.trial->winner([&](size_t k) { return launcher.seconds_of([&] { launch(entrant(k), all); }); }));
  }

  void launch(const Group& group, const Launch& all) const {
    Workspace workspace(launcher);
    CudaLaunch grid{0, 1, static_cast<unsigned>(group.members[0].source.threads), {}, group.members.size() > 1};
    if (grid.is_batch) grid.words.push_back(std::ssize(group.members));
    for (const Member& member : group.members) {
      const size_t place = grid.words.size();
      if (grid.is_batch) grid.words.append(kPlaceWords, grid.blocks);
      const Launch own{all.pointers.slice(member.first_pointer, member.pointer_count), all.values,
                       all.scalars + member.first_scalar};
      const auto [blocks, splits] = workspace.bind(member.source, own, grid.words);
      if (group.is_mixed) grid.words.resize(place + kPlaceWords + group.most_parameters());
      if (grid.is_batch) std::tie(grid.words[place + 1], grid.words[place + 2]) = std::pair(blocks, splits);
      grid.blocks += static_cast<unsigned>(grid.is_batch ? blocks * splits : blocks);
      grid.splits = static_cast<unsigned>(grid.is_batch ? 1 : splits);
    }
    if (grid.is_batch) grid.words.resize(kParameterWords);
    launcher.launch(group.entry, grid);
  }

  const CudaLauncher& launcher;
  std::vector<Group> groups;
};

CudaEntry mixed_entry_of(const CudaExecutable::Group& group) {
  std::string bodies, calls;
  for (size_t k = 0; k < group.members.size(); ++k) {
    const CudaSource& source = group.members[k].source;
    bodies += c10::str("namespace member", k, " {\n", source.body, "}\n");
    calls += c10::str("  if (member == ", k, ") member", k, "::", member_call(source));
  }
  return {bodies + kernel_header(group.members[0].source.threads) +
          batch_opening(group.most_parameters(), group.members.size()) + calls + "}\n"};
}

/// Puts a kernel that would be launched alone into the launch of other small ones, or else into one of its own.
void add_to_mixed_launch(CudaExecutable::Member member, std::vector<CudaExecutable::Group>& groups,
                         const CostModel::CudaLaunches& limits) {
  const auto is_small = [&](const CudaExecutable::Member& some) {
    return !some.source.has_barriers && some.points <= limits.most_points_if_mixed &&
           batch_capacity(some.source) >= limits.most_mixed_members;
  };
  const auto open = std::ranges::find_if(groups, [&](const CudaExecutable::Group& group) {
    const CudaExecutable::Member& first = group.members[0];
    return (group.is_mixed || group.members.size() == 1) && group.members.size() < limits.most_mixed_members &&
           is_small(first) && is_small(member) && first.source.threads == member.source.threads;
  });
  if (open == groups.end()) return groups.push_back({{std::move(member)}});
  open->is_mixed = true;
  open->members.push_back(std::move(member));
}

/// Where the winner is known already, only that is compiled.
void enter_trial(CudaExecutable::Group& group, CudaTrials& trials, const std::string& machine) {
  CudaExecutable::Member& member = group.members[0];
  std::vector<CudaSource> rivals = std::exchange(member.rivals, {});
  std::string entrants = c10::str(member.points, member.source.body);
  for (const CudaSource& rival : rivals) entrants += rival.body;
  std::shared_ptr<CudaTrial> trial = trials.find(kernel_cache::key(machine, entrants), rivals.size() + 1);
  if (const std::optional<size_t> winner = trial ? trial->known_winner() : 0) {
    if (*winner > 0) member.source = std::move(rivals[*winner - 1]);
    return;
  }
  group.trial = std::move(trial);
  for (const CudaSource& source : rivals) {
    group.rivals.push_back({.members = {member}, .entry = entry_of(source, /*is_batch=*/false)});
    group.rivals.back().members[0].source = source;
  }
}

}  // namespace

std::unique_ptr<Executable> CudaLauncher::generate(const te::Kernel& kernel) {
  return generate_with(kernel, choose_cuda_schedule(kernel, model().costs));
}

std::unique_ptr<Executable> CudaLauncher::generate_tunable(const te::Kernel& kernel) {
  std::unique_ptr<Executable> executable = generate(kernel);
  CudaExecutable::Member& member = static_cast<CudaExecutable&>(*executable).groups[0].members[0];
  member.rivals = trials_.rivals_of(kernel, member.source, model().costs);
  return executable;
}

std::unique_ptr<Executable> CudaLauncher::generate_with(const te::Kernel& kernel, const CudaSchedule& schedule) const {
  if (dumping(DumpTopic::Schedule)) dump("cuda schedule", c10::str(schedule, '\n', kernel));
  auto executable = std::make_unique<CudaExecutable>(*this);
  const auto pointers =
      std::ranges::count_if(kernel.accesses, [](const te::Access& access) { return access.buffer >= 0; });
  executable->groups.push_back(
      {{{print_cuda_source(kernel, schedule), kernel.points(), 0, static_cast<size_t>(pointers), 0}}});
  return executable;
}

std::unique_ptr<Executable> CudaLauncher::combine(std::vector<WaveMember> members) {
  std::vector<CudaExecutable::Group> alike;
  size_t first_pointer = 0;
  for (WaveMember& member : members) {
    CudaExecutable::Member& own = static_cast<CudaExecutable&>(*member.executable).groups[0].members[0];
    const CudaSource& source = own.source;
    auto group = std::ranges::find_if(alike, [&](const CudaExecutable::Group& candidate) {
      const CudaSource& first = candidate.members[0].source;
      return candidate.members.size() < batch_capacity(source) && first.threads == source.threads &&
             first.body == source.body;
    });
    if (group == alike.end()) group = alike.emplace(group);
    own.first_pointer = first_pointer;
    own.first_scalar = member.first_scalar;
    group->members.push_back(std::move(own));
    first_pointer += member.pointer_count;
  }
  auto executable = std::make_unique<CudaExecutable>(*this);
  for (CudaExecutable::Group& group : alike) {
    if (group.members.size() >= model().costs.cuda_launches.fewest_batch_members) {
      executable->groups.push_back(std::move(group));
      continue;
    }
    for (CudaExecutable::Member& member : group.members)
      add_to_mixed_launch(std::move(member), executable->groups, model().costs.cuda_launches);
  }
  return executable;
}

size_t CudaLauncher::build(c10::ArrayRef<Executable*> executables) {
  std::vector<CudaEntry*> entries;
  for (Executable* executable : executables) {
    for (CudaExecutable::Group& group : static_cast<CudaExecutable*>(executable)->groups) {
      if (group.members.size() == 1 && !group.members[0].rivals.empty()) enter_trial(group, trials_, machine());
      group.entry =
          group.is_mixed ? mixed_entry_of(group) : entry_of(group.members[0].source, group.members.size() > 1);
      entries.push_back(&group.entry);
      for (CudaExecutable::Group& rival : group.rivals) entries.push_back(&rival.entry);
    }
  }
  return compile(entries);
}

}  // namespace braid
