#include "backend/cuda/replay/replay.h"

#include <ATen/core/functional.h>
#include <c10/util/accumulate.h>

#include <map>
#include <set>

#include "backend/cuda/replay/section_replay.h"
#include "backend/cuda/replay/step_hashes.h"
#include "backend/target/backing.h"

namespace braid {
namespace {

const char* capture_obstacle(const PlanStep& step) {
  const auto* call = std::get_if<CallStep>(&step.action);
  const char* obstacle = call != nullptr ? call->routine->capture_obstacle() : nullptr;
  if (obstacle != nullptr && dumping(DumpTopic::Fallback))
    dump("not captured", c10::str(call->routine->name(), ", since ", obstacle));
  return obstacle;
}

/// A plan's sections without the steps whose sizes keep changing, such as attention over a growing KV cache. Those
/// steps allocate different amounts in each run, which would shift all later addresses. So the buffers that they
/// exchange with CUDA graphs are allocated before the run.
struct SectionsAroundChanges {
  /// Empty if no section is worth a graph.
  std::vector<SectionReplay> sections;
  std::vector<int> exchanged;
  /// By a hash of those buffers' sizes.
  std::unordered_map<uint64_t, Placements> placements;
};

class ReplayingLauncher final : public Launcher {
 public:
  ReplayingLauncher(Gpu& gpu, const Plan& plan) : gpu_(gpu), obstacles_(c10::fmap(plan.steps, capture_obstacle)) {
    for (Section& section : split_into_sections(plan, obstacles_))
      whole_.emplace_back(gpu_, windows_, std::move(section));
  }

  void run(Execution& execution, StepObserver* observer) override {
    execution.read_scalars_at(upload(execution.scalars()));
    windows_.find(execution);
    hashes_.find(execution, windows_);
    const bool has_settled = sizes_.observe(hashes_.of_steps(0, obstacles_.size()), hashes_.have_changed());
    SectionsAroundChanges* around = has_settled ? nullptr : &sections_around_changes(execution.plan());
    const bool is_around_changes = around != nullptr && place(*around, execution);
    const bool have_recurred = is_around_changes || (has_settled && !hashes_.changing_steps().empty());
    for (SectionReplay& replay : is_around_changes ? around->sections : whole_)
      replay.run(execution, {hashes_.of_steps(replay.section().begin, replay.section().end), have_recurred}, observer);
  }

 private:
  /// A plan sees few patterns of change: of its length, of its batch, or of both.
  static constexpr size_t kMostPatterns = 8;
  static constexpr size_t kMostSizesPlaced = 64;
  /// The exchanged buffers all exist at once. With larger ones, launches are a small part of the time.
  static constexpr int64_t kMostExchangedBytes = int64_t{64} << 20;

  /// Scalars reach kernels through device memory, so a graph serves all their values.
  const int64_t* upload(const std::vector<int64_t>& scalars) {
    if (scalars.empty()) return nullptr;
    const size_t bytes = scalars.size() * sizeof(int64_t);
    if (!scalar_table_) scalar_table_ = target().allocate(static_cast<int64_t>(bytes));
    if (scalars != uploaded_) gpu_.copy(scalar_table_.mutable_data(), scalars.data(), bytes);
    uploaded_ = scalars;
    return static_cast<const int64_t*>(scalar_table_.data());
  }

  SectionsAroundChanges& sections_around_changes(const Plan& plan) {
    const std::vector<bool>& is_changing = hashes_.changing_steps();
    if (const auto known = around_changes_.find(is_changing); known != around_changes_.end()) return known->second;
    if (around_changes_.size() == kMostPatterns) around_changes_.clear();
    SectionsAroundChanges& made = around_changes_[is_changing];
    std::vector<const char*> obstacles = obstacles_;
    for (size_t step = 0; step < obstacles.size(); ++step) {
      if (is_changing[step]) obstacles[step] = "its sizes, or the numbers passed to it, keep changing";
    }
    std::vector<Section> sections = split_into_sections(plan, obstacles);
    if (std::ranges::all_of(sections, &Section::obstacle)) return made;
    std::set<int> exchanged;
    for (Section& section : sections) {
      for (Section::External& external : section.externals) {
        external.is_placed_beforehand = !plan.buffers[external.buffer].is_input;
        if (external.is_placed_beforehand) exchanged.insert(external.buffer);
      }
      made.sections.emplace_back(gpu_, windows_, std::move(section));
    }
    // The graphs of the next segment read some of these.
    for (int buffer = 0; buffer < std::ssize(plan.buffers); ++buffer) {
      const Buffer& facts = plan.buffers[buffer];
      if (facts.is_live && !facts.predates_run() && plan.lifetimes[buffer].is_used() &&
          windows_.keeps_its_length(buffer))
        exchanged.insert(buffer);
    }
    made.exchanged.assign(exchanged.begin(), exchanged.end());
    return made;
  }

  /// Returns false, having done nothing, if these sections should not be used.
  bool place(SectionsAroundChanges& around, Execution& execution) {
    const std::vector<int64_t> bytes = c10::fmap(around.exchanged, [&](int buffer) { return windows_.length(buffer); });
    if (around.sections.empty() || !gpu_.can_capture() || c10::sum_integers(bytes) > kMostExchangedBytes) return false;
    if (around.placements.size() > kMostSizesPlaced) around.placements.clear();
    try {
      std::vector<c10::Storage> places = around.placements[Node::hash_of(bytes)].allocate(bytes);
      for (size_t k = 0; k < places.size(); ++k) execution.storage(around.exchanged[k]) = std::move(places[k]);
      return true;
    } catch (const c10::OutOfMemoryError&) {
      return false;
    }
  }

  Gpu& gpu_;
  /// By step.
  const std::vector<const char*> obstacles_;
  Windows windows_;
  StepHashes hashes_;
  SizeWatch sizes_;
  std::vector<SectionReplay> whole_;
  std::map<std::vector<bool>, SectionsAroundChanges> around_changes_;
  c10::Storage scalar_table_;
  std::vector<int64_t> uploaded_;
};

}  // namespace

std::unique_ptr<Launcher> make_replaying_launcher(Gpu& gpu, const Plan& plan) {
  return std::make_unique<ReplayingLauncher>(gpu, plan);
}

}  // namespace braid
