#include "lowering/codegen/cuda/cuda_launcher.h"

#include <c10/util/StringUtil.h>

#include <algorithm>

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

/// The same for a batch, in which each block first finds the member that it belongs to.
std::string batch_call(const CudaSource& source) {
  const std::vector<std::string>& types = source.parameter_types;
  std::string arguments;
  for (size_t k = 0; k < types.size(); ++k)
    arguments += c10::str(", (", types[k], ")batch.members[member][", kPlaceWords + k, ']');
  return c10::str("(const __grid_constant__ Batch<", types.size(), ", ", batch_capacity(source), "> batch) {\n",
                  "  const int member = batch.member_of(blockIdx.x);\n  BODY(batch.place_of(member, blockIdx.x)",
                  arguments, ");\n}\n");
}

CudaEntry entry_of(const CudaSource& source, bool is_batch) {
  const std::string call = is_batch ? batch_call(source) : single_call(source);
  return {c10::str(source.body, "extern \"C\" __global__ void __launch_bounds__(", source.threads, ") KERNEL", call),
          source.has_barriers};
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

/// Launches, each of one kernel or of several with the same body.
struct CudaExecutable final : Executable {
  struct Member {
    CudaSource source;
    size_t first_pointer, pointer_count, first_scalar;
  };
  struct Group {
    std::vector<Member> members;
    CudaEntry entry = {};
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
    for (const Group& group : groups) {
      Workspace workspace(launcher);
      CudaLaunch launch{0, 1, static_cast<unsigned>(group.members[0].source.threads), {}, group.members.size() > 1};
      if (launch.is_batch) launch.words.push_back(std::ssize(group.members));
      for (const Member& member : group.members) {
        const size_t place = launch.words.size();
        if (launch.is_batch) launch.words.append(kPlaceWords, launch.blocks);
        const Launch own{all.pointers.slice(member.first_pointer, member.pointer_count), all.values,
                         all.scalars + member.first_scalar};
        const auto [blocks, splits] = workspace.bind(member.source, own, launch.words);
        if (launch.is_batch) std::tie(launch.words[place + 1], launch.words[place + 2]) = std::pair(blocks, splits);
        launch.blocks += static_cast<unsigned>(launch.is_batch ? blocks * splits : blocks);
        launch.splits = static_cast<unsigned>(launch.is_batch ? 1 : splits);
      }
      if (launch.is_batch) launch.words.resize(kParameterWords);
      launcher.launch(group.entry, launch);
    }
  }

  const CudaLauncher& launcher;
  std::vector<Group> groups;
};

}  // namespace

std::unique_ptr<Executable> CudaLauncher::generate(const te::Kernel& kernel) {
  return generate_with(kernel, choose_cuda_schedule(kernel, model().costs));
}

std::unique_ptr<Executable> CudaLauncher::generate_with(const te::Kernel& kernel, const CudaSchedule& schedule) const {
  if (dumping(DumpTopic::Schedule)) dump("cuda schedule", c10::str(schedule, '\n', kernel));
  auto executable = std::make_unique<CudaExecutable>(*this);
  const auto pointers =
      std::ranges::count_if(kernel.accesses, [](const te::Access& access) { return access.buffer >= 0; });
  executable->groups.push_back({{{print_cuda_source(kernel, schedule), 0, static_cast<size_t>(pointers), 0}}});
  return executable;
}

std::unique_ptr<Executable> CudaLauncher::combine(std::vector<WaveMember> members) {
  std::vector<CudaExecutable::Group> alike;
  size_t first_pointer = 0;
  for (WaveMember& member : members) {
    CudaSource& source = static_cast<CudaExecutable&>(*member.executable).groups[0].members[0].source;
    auto group = std::ranges::find_if(alike, [&](const CudaExecutable::Group& candidate) {
      const CudaSource& first = candidate.members[0].source;
      return candidate.members.size() < batch_capacity(source) && first.threads == source.threads &&
             first.body == source.body;
    });
    if (group == alike.end()) group = alike.emplace(group);
    group->members.push_back({std::move(source), first_pointer, member.pointer_count, member.first_scalar});
    first_pointer += member.pointer_count;
  }
  auto executable = std::make_unique<CudaExecutable>(*this);
  for (CudaExecutable::Group& group : alike) {
    if (group.members.size() >= model().costs.cuda_launches.fewest_batch_members) {
      executable->groups.push_back(std::move(group));
      continue;
    }
    for (CudaExecutable::Member& member : group.members) executable->groups.push_back({{std::move(member)}});
  }
  return executable;
}

size_t CudaLauncher::build(c10::ArrayRef<Executable*> executables) {
  std::vector<CudaEntry*> entries;
  for (Executable* executable : executables) {
    for (CudaExecutable::Group& group : static_cast<CudaExecutable*>(executable)->groups) {
      group.entry = entry_of(group.members[0].source, group.members.size() > 1);
      entries.push_back(&group.entry);
    }
  }
  return compile(entries);
}

}  // namespace braid
