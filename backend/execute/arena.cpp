#include "backend/execute/arena.h"

#include <ATen/ceil_div.h>

#include <algorithm>

#include "lowering/cores.h"

namespace braid {
namespace {

/// From about this size on, malloc maps fresh pages for every block. The page faults would cost more than the
/// allocations that the arena saves.
constexpr int64_t kLargestArena = 30 << 20;
/// What an arena may add to the peak of a run: these bytes, or this share.
constexpr int64_t kNegligibleBytes = 2 << 20, kPeakBytesForEachAdded = 16;
/// Each time that the arena is too large, the buffers within this factor of its largest are moved outside.
constexpr int64_t kFactorLeftOut = 2;

/// Buffers start on cache lines, with a spare line between them, so that buffers of round sizes use different cache
/// sets.
int64_t room_for(int64_t bytes) { return at::round_up(bytes, kCacheLineBytes) + kCacheLineBytes; }

/// By step, the first and the last of those with which it may run together: a call with its epilogue, or a chain of
/// them.
std::vector<std::pair<size_t, size_t>> spans_of_steps(const Plan& plan) {
  std::vector<std::pair<size_t, size_t>> spans;
  for (size_t first = 0, next = 0; first < plan.steps.size(); first = next) {
    for (bool goes_on = true; goes_on;) {
      const auto* call = std::get_if<CallStep>(&plan.steps[next].action);
      next += call != nullptr && call->has_epilogue ? 2 : 1;
      goes_on = call != nullptr && call->feeds_next_call;
    }
    spans.resize(next, {first, next - 1});
  }
  return spans;
}

/// The free stretches of a block that grows at its end.
class Holes {
 public:
  int64_t end() const { return end_; }

  /// From the smallest hole that fits.
  int64_t take(int64_t bytes) {
    auto best = holes_.end();
    for (auto hole = holes_.begin(); hole != holes_.end(); ++hole) {
      if (hole->bytes >= bytes && (best == holes_.end() || hole->bytes < best->bytes)) best = hole;
    }
    if (best == holes_.end()) {
      if (holes_.empty() || holes_.back().end() != end_) holes_.push_back({end_, 0});
      best = holes_.end() - 1;
      best->bytes = bytes;
      end_ = best->end();
    }
    const int64_t offset = best->offset;
    *best = {offset + bytes, best->bytes - bytes};
    if (best->bytes == 0) holes_.erase(best);
    return offset;
  }

  void give(int64_t offset, int64_t bytes) {
    auto hole = holes_.insert(std::ranges::lower_bound(holes_, offset, {}, &Hole::offset), {offset, bytes});
    if (hole != holes_.begin() && hole[-1].end() == offset) --hole;
    while (hole + 1 != holes_.end() && hole->end() == hole[1].offset) {
      hole->bytes += hole[1].bytes;
      holes_.erase(hole + 1);
    }
  }

 private:
  struct Hole {
    int64_t offset, bytes;
    int64_t end() const { return offset + bytes; }
  };

  /// In the order of their offsets. None touches another.
  std::vector<Hole> holes_;
  int64_t end_ = 0;
};

}  // namespace

ArenaPlanner::ArenaPlanner(const Plan& plan) : plan_(plan) {
  const std::vector<std::pair<size_t, size_t>> spans = spans_of_steps(plan);
  std::vector<bool> is_seen(plan.buffers.size());
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    for (const BufferUse& use : plan.steps[step].uses) {
      const Buffer& buffer = plan.buffers[use.buffer];
      if (is_seen[use.buffer] || buffer.predates_run() || buffer.is_live) continue;
      is_seen[use.buffer] = true;
      const Lifetime& lifetime = plan.lifetimes[use.buffer];
      by_first_.push_back({use.buffer, step, spans[lifetime.first].first, spans[lifetime.last].second});
    }
  }
  by_last_ = by_first_;
  std::ranges::stable_sort(by_first_, {}, &Temporary::first);
  std::ranges::stable_sort(by_last_, {}, &Temporary::last);
}

Arena ArenaPlanner::place(c10::IntArrayRef bytes) const {
  Arena arena{0, std::vector<int64_t>(bytes.size(), Arena::kOutside)};
  Holes holes;
  auto ended = by_last_.begin();
  for (const Temporary& next : by_first_) {
    for (; ended->last < next.first; ++ended) {
      if (bytes[ended->buffer] > 0) holes.give(arena.offsets[ended->buffer], room_for(bytes[ended->buffer]));
    }
    if (bytes[next.buffer] > 0) arena.offsets[next.buffer] = holes.take(room_for(bytes[next.buffer]));
  }
  arena.bytes = holes.end();
  return arena;
}

int64_t ArenaPlanner::peak_outside(c10::IntArrayRef buffer_bytes, const Arena& arena) const {
  const auto bytes_of = [&](size_t buffer) {
    return arena.offsets.empty() || arena.offsets[buffer] == Arena::kOutside ? buffer_bytes[buffer] : 0;
  };
  return peak_of(plan_.buffers, plan_.lifetimes, bytes_of).bytes;
}

Arena ArenaPlanner::lay_out(c10::IntArrayRef buffer_bytes, c10::function_ref<bool(size_t)> needs_no_place) const {
  std::vector<int64_t> inside(buffer_bytes.size());
  for (const Temporary& temporary : by_first_)
    inside[temporary.buffer] = needs_no_place(temporary.writer) ? 0 : buffer_bytes[temporary.buffer];
  Arena arena = place(inside);
  if (arena.bytes <= kNegligibleBytes) return arena;
  const int64_t peak = peak_outside(buffer_bytes, {});
  const int64_t allowed = peak + std::max(kNegligibleBytes, peak / kPeakBytesForEachAdded);
  while (arena.bytes > kLargestArena || arena.bytes + peak_outside(buffer_bytes, arena) > allowed) {
    const int64_t most = std::ranges::max(inside) / kFactorLeftOut;
    std::ranges::replace_if(
        inside, [&](int64_t bytes) { return bytes > most; }, 0);
    arena = place(inside);
  }
  return arena;
}

}  // namespace braid
