#include <algorithm>

#include "lowering/streaming/block_size.h"
#include "lowering/streaming/streaming.h"
#include "lowering/streaming/twins.h"

namespace braid {
namespace {

/// A plan is guarded against a temporary that grows past this many times its planned size, or the threshold for
/// streaming if that is larger.
constexpr int64_t kMostGrowth = 4;

struct Candidate {
  /// It saves more, or as much with less work.
  bool is_better_than(const Candidate& other) const {
    return std::pair(savings.bytes, other.savings.repeated.size()) >
           std::pair(other.savings.bytes, savings.repeated.size());
  }

  Chain chain;
  Savings savings;
  int64_t block_rows;
};

/// The sizes that count at one depth of loops.
struct Level {
  int64_t wide_bytes, bytes_worth_repeating;
};

void mark_uses(const std::vector<Step>& steps, std::vector<bool>& is_used) {
  for (const Step& step : steps) {
    for (const BufferUse& use : uses_of(step)) {
      if (use.buffer >= std::ssize(is_used)) is_used.resize(use.buffer + 1);
      is_used[use.buffer] = true;
    }
  }
}

/// Takes attention with one head, in forward and in a backward that comes much later:
///
///     s = q @ k.T;  m = s.amax(1);  p = exp(s - m);  o = p @ v;  ...  dv = p.T @ do
///
/// 1. From the wide s, a chain grows to m, p and o. It stops at dv, since too many steps lie between.
/// 2. s and p are narrowed to a block. dv still reads p, so the steps of s and p are copied to just before it, and m is
///    kept whole for them.
/// 3. The first four steps become a loop. Its body is streamed in turn, if a block is still wide in another direction.
/// 4. Among the steps that are left, the copies and dv form the next chain. There the rows are summed over, so each
///    block adds to dv.
class Streamer {
 public:
  Streamer(Procedure& procedure, const CostModel& costs) : procedure_(procedure), costs_(costs) {}

  /// Appends the steps to the procedure, some of them in loops.
  void place(std::vector<Step> steps, std::vector<bool> is_needed_outside, const Level& level) {
    while (true) {
      PendingSteps pending(std::move(steps), procedure_, is_needed_outside, level.wide_bytes);
      std::optional<Candidate> found = first_candidate(pending, level);
      if (!found) {
        for (Step& step : pending.steps) twins_.note_unstreamed(procedure_.steps.emplace_back(std::move(step)));
        return;
      }
      Parts parts = divide(pending, *found);
      std::vector<bool> is_needed_later = is_needed_outside;
      mark_uses(parts.members, is_needed_later);
      mark_uses(parts.after, is_needed_later);
      mark_uses(parts.members, is_needed_outside);
      mark_uses(parts.before, is_needed_outside);
      place(std::move(parts.before), std::move(is_needed_later), level);
      place_loop(parts.members, *found);
      steps = std::move(parts.after);
    }
  }

  /// By buffer.
  const std::map<int, std::string>& refusals() const { return refusals_; }

 private:
  struct Parts {
    std::vector<Step> before, members, after;
  };

  std::optional<Candidate> first_candidate(const PendingSteps& pending, const Level& level) {
    for (size_t index = 0; index < pending.steps.size(); ++index) {
      const std::optional<Twins::Blocks> fixed = twins_.blocks_of(pending.steps[index]);
      for (const BufferUse& use : uses_of(pending.steps[index])) {
        if (!use.writes || pending.users.writers[use.buffer][0] != index) continue;
        if (!fixed && !pending.is_wide(use.buffer)) continue;
        const std::vector<Cut> cuts = fixed ? std::vector{fixed->cut} : cuts_for(pending, use.buffer, costs_.streaming);
        if (std::optional<Candidate> best = best_candidate(pending, index, use.buffer, cuts, level))
          return fixed ? best : or_a_wider_one(std::move(*best), use.buffer, pending, level);
      }
    }
    return std::nullopt;
  }

  /// A step can be in only one loop, and the cuts that suit a small buffer may all be wrong for a larger one in its
  /// chain. So the chain competes with those that start from the larger buffers that it leaves whole, and from the
  /// largest that it narrows.
  Candidate or_a_wider_one(Candidate found, int grown_from, const PendingSteps& pending, const Level& level) {
    std::vector<int> rivals;
    for (const auto& [buffer, reason] : found.savings.refusals) rivals.push_back(buffer);
    const std::set<int>& narrowed = found.savings.narrowed;  // may be empty, if a twin demands the loop
    const auto widest = std::ranges::max_element(narrowed, {}, [&](int buffer) { return pending.bytes_of(buffer); });
    if (widest != narrowed.end()) rivals.push_back(*widest);
    for (const int buffer : rivals) {
      if (pending.bytes_of(buffer) <= std::min(pending.bytes_of(grown_from), found.savings.bytes)) continue;
      std::optional<Candidate> wider = best_candidate(pending, pending.users.writers[buffer][0], buffer,
                                                      cuts_for(pending, buffer, costs_.streaming), level);
      if (wider && wider->is_better_than(found)) found = std::move(*wider);
    }
    return found;
  }

  std::optional<Candidate> best_candidate(const PendingSteps& pending, size_t writer, int buffer,
                                          const std::vector<Cut>& cuts, const Level& level) {
    const auto may_join = [&](const Step& step, const SlicedStep& sliced, Sym rows) {
      // A run that fails half way must leave what existed before it.
      const auto changes_an_input = [&](const Touch& touch) {
        return touch.writes && !touch.is_whole && procedure_.buffers[touch.buffer].predates_run();
      };
      return std::ranges::none_of(sliced.touches(), changes_an_input) && twins_.allow(step, sliced, rows);
    };
    std::optional<Candidate> best;
    std::optional<std::string> refusal = pending.indivisible_user(buffer);
    for (const Cut& cut : cuts) {
      std::optional<Chain> chain = grow_chain(pending, writer, buffer, cut, may_join, costs_.streaming);
      if (!chain) continue;
      Savings savings = savings_of(*chain, pending, level.bytes_worth_repeating, costs_);
      if (!refusal && savings.refusals.contains(buffer)) refusal = savings.refusals.at(buffer);
      const std::set<int64_t> fixed = twins_.block_rows_in(*chain, pending);
      const std::optional<int64_t> block_rows =
          fixed.empty() ? rows_in_a_block(*chain, savings, costs_.streaming) : *fixed.begin();
      if (!block_rows || fixed.size() > 1) continue;
      Candidate candidate{std::move(*chain), std::move(savings), *block_rows};
      if (!best || candidate.is_better_than(*best)) best = std::move(candidate);
    }
    if (best) refusals_.insert(best->savings.refusals.begin(), best->savings.refusals.end());
    if (refusal) refusals_.emplace(buffer, *refusal);
    return best;
  }

  /// The loop runs as early as it can. What it does not need waits until after it.
  Parts divide(PendingSteps& pending, const Candidate& found) {
    const std::vector<size_t> members = found.chain.indices();
    const std::vector<bool> leads = pending.leading_to(members);
    std::vector<Step> copies;
    std::map<int, int> second_buffers;
    for (const size_t index : found.savings.repeated) {
      twins_.pair(pending.steps[index]);
      copies.push_back(pending.steps[index]);
      const int buffer = found.chain.members.at(index)->result().buffer;
      if (!second_buffers.contains(buffer))
        second_buffers[buffer] = procedure_.add_buffer_like(buffer, procedure_.buffers[buffer].bytes);
    }
    Parts parts;
    for (size_t index = 0; index < pending.steps.size(); ++index) {
      if (index == found.savings.first_late_reader) parts.after.insert(parts.after.end(), copies.begin(), copies.end());
      std::vector<Step>& others = index < members.front() || leads[index] ? parts.before : parts.after;
      (found.chain.members.contains(index) ? parts.members : others).push_back(std::move(pending.steps[index]));
    }
    for (Step& step : parts.after) {
      for (const auto& [first, second] : second_buffers) replace_buffer(step, first, second);
    }
    return parts;
  }

  void place_loop(const std::vector<Step>& steps, const Candidate& found) {
    const Sym rows = found.chain.rows;
    const int64_t block = found.block_rows;
    std::vector<SlicedStep> members;
    std::vector<Step> closing;
    for (const auto& [index, sliced] : found.chain.members) {
      const Step& step = steps[members.size()];
      SlicedStep& member = members.emplace_back(*sliced);
      member.set_twin(twin_of(step));
      twins_.note_streamed(step, member, rows, block);
      SlicedStep::Brackets brackets = member.start_totals(procedure_);
      std::ranges::move(brackets.before, std::back_inserter(procedure_.steps));
      std::ranges::move(brackets.after, std::back_inserter(closing));
    }

    // A last block of another size has at least half as many rows, so that one schedule suits it as sizes change.
    const bool is_even = block == 1 || is_constant_multiple(rows, block);
    const Sym count = is_even ? rows / block : (rows - (block + 1) / 2) / block;
    TORCH_INTERNAL_ASSERT(at_most(1, count));
    Loop loop{procedure_.steps.size(), 0, count, Tape::new_counter(count), {}};
    place_block(members, {loop.counter * block, block}, found);
    loop.end = procedure_.steps.size();
    std::ranges::copy_if(found.savings.narrowed, std::back_inserter(loop.streamed), [&](int buffer) {
      return procedure_.buffers[buffer].bytes.hint() >= costs_.streaming.wide_bytes;
    });
    procedure_.loops.push_back(std::move(loop));
    if (!is_even) place_block(members, {count * block, rows - count * block}, found);
    std::ranges::move(closing, std::back_inserter(procedure_.steps));
  }

  void place_block(const std::vector<SlicedStep>& members, RowBlock block, const Candidate& found) {
    std::vector<bool> is_needed_outside(procedure_.buffers.size(), true);
    for (const int buffer : found.savings.narrowed) {
      const Sym bytes = procedure_.buffers[buffer].bytes / found.chain.rows * block.length;
      block.buffers[buffer] = procedure_.add_buffer_like(buffer, bytes);
      procedure_.buffers.back().is_block = true;
    }
    std::vector<Step> body;
    for (const SlicedStep& member : members)
      std::ranges::move(member.steps_for(block, procedure_), std::back_inserter(body));
    // A block is streamed again if that helps it fit the cache. Values are recomputed only if that saves much memory.
    place(std::move(body), std::move(is_needed_outside),
          {2 * costs_.streaming.block_bytes, costs_.streaming.largest_block_bytes});
  }

  Procedure& procedure_;
  const CostModel& costs_;
  Twins twins_;
  std::map<int, std::string> refusals_;
};

void explain_whole_values(Procedure& procedure, const std::map<int, std::string>& refusals, int64_t wide_bytes) {
  const BufferUsers users(procedure);
  for (int index = 0; index < std::ssize(procedure.buffers); ++index) {
    const Buffer& buffer = procedure.buffers[index];
    if (buffer.is_input || buffer.is_block || buffer.bytes.hint() < wide_bytes || users.readers[index].empty())
      continue;
    const auto refusal = refusals.find(index);
    procedure.kept_whole[index] = buffer.is_live ? "a tensor still refers to it when the graph ends"
                                  : refusal != refusals.end()
                                      ? refusal->second
                                      : "its blocks would be little smaller than their operands";
  }
}

}  // namespace

void stream_wide_values(Procedure& procedure, const CostModel& costs) {
  const int64_t wide_bytes = costs.streaming.wide_bytes;
  bool has_wide_values = false;
  for (const Step& step : procedure.steps) {
    for (const BufferUse& use : uses_of(step)) {
      const Buffer& buffer = procedure.buffers[use.buffer];
      if (!use.writes || buffer.is_input) continue;
      has_wide_values = has_wide_values || buffer.bytes.hint() >= wide_bytes;
      if (!buffer.is_live) at_most(buffer.bytes, kMostGrowth * std::max(buffer.bytes.hint(), wide_bytes));
    }
  }
  if (!has_wide_values) return;
  Streamer streamer(procedure, costs);
  streamer.place(std::exchange(procedure.steps, {}), {}, {wide_bytes, wide_bytes});
  explain_whole_values(procedure, streamer.refusals(), wide_bytes);
}

}  // namespace braid
