#include "backend/cuda/replay/replay_policy.h"

#include <algorithm>
#include <map>

namespace braid {
namespace {

/// Launching a graph costs about as much as launching this many kernels.
constexpr int64_t kFewestCapturedLaunches = 3;
constexpr const char* kTooShort = "its section has too few steps to gain from a graph";

int64_t launches_in(const Plan& plan, const Section& section) {
  int64_t launches = 0;
  for (size_t index = section.begin; index < section.end; ++index) {
    const auto* kernel = std::get_if<KernelCall>(&plan.steps[index].action);
    launches += kernel != nullptr ? kernel->executable->launches() : 1;
  }
  return launches;
}

}  // namespace

std::vector<Section> split_into_sections(const Plan& plan, c10::ArrayRef<const char*> obstacles) {
  std::vector<Section> sections;
  std::vector<size_t> first_use(plan.buffers.size(), SIZE_MAX);
  std::vector<size_t> last_use(plan.buffers.size());
  const char* obstacle = nullptr;
  for (size_t index = 0, decided = 0; index < plan.steps.size(); ++index) {
    // A section holds a loop whole.
    if (index == decided) {
      decided = plan.end_of_loops_around(index);
      obstacle = nullptr;
      for (size_t step = index; step < decided && obstacle == nullptr; ++step) obstacle = obstacles[step];
    }
    if (sections.empty() || sections.back().obstacle != obstacle) sections.push_back({index, index, obstacle, {}});
    ++sections.back().end;
    for (const BufferUse& use : plan.steps[index].uses) {
      first_use[use.buffer] = std::min(first_use[use.buffer], index);
      last_use[use.buffer] = index;
    }
  }
  for (Section& section : sections) {
    if (section.obstacle == nullptr && launches_in(plan, section) < kFewestCapturedLaunches)
      section.obstacle = kTooShort;
    std::map<int, size_t> places;
    for (size_t index = section.begin; section.obstacle == nullptr && index < section.end; ++index) {
      for (const BufferUse& use : plan.steps[index].uses) {
        const Buffer& buffer = plan.buffers[use.buffer];
        const bool has_contents = buffer.is_input || first_use[use.buffer] < section.begin;
        if (!has_contents && !buffer.is_live && last_use[use.buffer] < section.end) continue;
        const auto [place, is_new] = places.try_emplace(use.buffer, section.externals.size());
        if (is_new) section.externals.push_back({use.buffer, has_contents, false});
        if (use.writes) section.externals[place->second].is_written = true;
      }
    }
    // A section has no externals if it holds only random ops whose results are unused.
    if (section.obstacle == nullptr && section.externals.empty()) section.obstacle = kTooShort;
  }
  return sections;
}

bool is_worth_places(const Section& section, c10::IntArrayRef bytes, size_t shapes, size_t sightings) {
  constexpr size_t kSightingsForEachShape = 3;
  // A step that writes this much, and reads a few times more, takes about as long as its launch.
  constexpr int64_t kBytesThatHideALaunch = int64_t{2} << 20;
  if (sightings > kSightingsForEachShape * shapes) return true;
  int64_t new_bytes = 0;
  for (size_t k = 0; k < bytes.size(); ++k) new_bytes += section.externals[k].has_contents ? 0 : bytes[k];
  return new_bytes < kBytesThatHideALaunch * static_cast<int64_t>(section.end - section.begin);
}

bool SizeWatch::observe(uint64_t sizes, bool have_changed) {
  runs_in_a_row_ = have_changed ? 1 : std::min(runs_in_a_row_ + 1, kRunsUntilSettled);
  if (runs_in_a_row_ == kRunsUntilSettled) return true;
  if (runs_.size() > kFewSizes) return false;
  int& runs = runs_[sizes];
  runs = std::min(runs + (have_changed ? kRunsForAReturn : 1), kRunsUntilSettled);
  return runs == kRunsUntilSettled;
}

bool AddressWatch::observe(c10::IntArrayRef addresses, c10::IntArrayRef bytes, bool were_seen, size_t steps) {
  misses_ = were_seen ? 0 : misses_ + 1;
  if (were_seen) return false;
  if (misses_ == 1) moves_.assign(addresses.size(), 0);
  for (size_t k = 0; misses_ > 1 && k < addresses.size(); ++k) moves_[k] += addresses[k] != last_addresses_[k] ? 1 : 0;
  last_addresses_.assign(addresses.begin(), addresses.end());
  if (misses_ < kMissesBeforeStaging) return false;
  misses_ = 0;
  // Stage only the externals that nearly always move. The others mostly move because those displace them.
  const int most_moves = *std::ranges::max_element(moves_);
  std::vector<bool> wanted(addresses.size());
  int64_t staged_bytes = 0;
  for (size_t k = 0; k < addresses.size(); ++k) {
    wanted[k] = is_staged(k) || 4 * moves_[k] > 3 * most_moves;
    staged_bytes += wanted[k] ? bytes[k] : 0;
  }
  if (staged_bytes > kMaxStagedBytes || std::cmp_greater(std::ranges::count(wanted, true), steps)) return false;
  is_staged_ = std::move(wanted);
  return true;
}

}  // namespace braid
