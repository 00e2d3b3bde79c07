#include "lowering/codegen/cpu/shared_tiles.h"

#include <ATen/ceil_div.h>
#include <c10/core/CPUAllocator.h>

#include <numeric>
#include <set>

#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// Tiles start at multiples of this, and none is shorter unless the whole loop is. No vector has more lanes, so the
/// tail that a kernel chose for the whole loop is right for each tile.
constexpr int64_t kUnitOfTiles = 64;

}  // namespace

SharedTiles::SharedTiles(std::vector<TileMember> members, Sym length, int64_t compute_per_point, const CostModel& costs)
    : members_(std::move(members)), length_(length), compute_per_point_(compute_per_point), costs_(costs.cpu_threads) {
  std::vector<int64_t> element_bytes;
  for (const TileMember& member : members_) {
    for (const TileMember::Pointer& pointer : member.pointers) {
      if (!pointer.is_scratch) continue;
      element_bytes.resize(std::max(element_bytes.size(), pointer.number + 1));
      element_bytes[pointer.number] = std::max(element_bytes[pointer.number], pointer.byte_stride.hint());
    }
  }
  const int64_t fitting =
      costs_.bytes_of_a_shared_tile / std::max<int64_t>(std::reduce(element_bytes.begin(), element_bytes.end()), 1);
  // The last tile also gets what is left of a unit, and must still be one work item of each member.
  const int64_t points =
      std::clamp(fitting, costs_.fewest_points_of_a_shared_tile, costs.cpu_loops.tile - kUnitOfTiles);
  most_points_of_a_tile_ = points / kUnitOfTiles * kUnitOfTiles;
  scratch_offsets_.push_back(0);
  for (const int64_t bytes : element_bytes)
    scratch_offsets_.push_back(scratch_offsets_.back() + (most_points_of_a_tile_ + kUnitOfTiles) * bytes);
}

int64_t SharedTiles::threads_for_length(int64_t length) const {
  return std::clamp<int64_t>(length / kUnitOfTiles, 1,
                             threads_for(length * compute_per_point_, costs_.compute_per_thread));
}

Threading SharedTiles::threading(c10::IntArrayRef values) const {
  return threading_of(threads_for_length(length_.in(values)));
}

void SharedTiles::run(const Launch& launch) const {
  for (Progress progress; !run_slice(launch, progress);) continue;
}

bool SharedTiles::run_slice(const Launch& launch, Progress& progress) const {
  const int64_t length = length_.in(launch.values), threads = threads_for_length(length);
  const int64_t units = std::max<int64_t>(length / kUnitOfTiles, 1);
  const int64_t tiles =
      std::min(at::round_up(at::ceil_div(units * kUnitOfTiles, most_points_of_a_tile_), threads), units);
  const auto start_of = [&](int64_t tile) { return tile == tiles ? length : units * tile / tiles * kUnitOfTiles; };
  const int64_t tiles_of_a_slice =
      threads * std::max<int64_t>(costs_.compute_between_pauses / (most_points_of_a_tile_ * compute_per_point_), 1);
  if (progress.slices_done == 0) progress.memory = c10::GetCPUAllocator()->allocate(threads * scratch_offsets_.back());

  const int64_t first = tiles_of_a_slice * progress.slices_done++, count = std::min(tiles_of_a_slice, tiles - first);
  std::atomic<int64_t> threads_started = 0;
  TaskQueue::run(count, threads, [&](const auto& next_task) {
    char* const scratch = static_cast<char*>(progress.memory.get()) + threads_started++ * scratch_offsets_.back();
    while (const std::optional<int64_t> task = next_task())
      run_tile(launch, start_of(first + *task), start_of(first + *task + 1), scratch);
  });
  return first + count == tiles;
}

void SharedTiles::run_tile(const Launch& launch, int64_t first, int64_t end, char* scratch) const {
  c10::SmallVector<void*, 64> pointers;
  for (const TileMember& member : members_) {
    pointers.clear();
    for (const auto& [number, is_scratch, byte_stride] : member.pointers) {
      pointers.push_back(is_scratch
                             ? scratch + scratch_offsets_[number]
                             : static_cast<char*>(launch.pointers[number]) + first * byte_stride.in(launch.values));
    }
    member.executable->run_part({pointers, launch.values, launch.scalars + member.first_scalar},
                                {0, 1, 0, end - first});
  }
}

bool SharedTiles::is_interpreted() const {
  return std::ranges::any_of(members_, [](const TileMember& member) { return member.executable->is_interpreted(); });
}

std::string SharedTiles::source() const {
  std::set<std::string> seen;
  std::string text = c10::str("// ", members_.size(), " calls of these take turns on each tile.\n");
  for (const TileMember& member : members_) {
    if (const auto [source, is_new] = seen.insert(member.executable->source()); is_new) text += *source;
  }
  return text;
}

}  // namespace braid
