#include "lowering/streaming/savings.h"

#include <algorithm>

#include "lowering/passes/substitute.h"

namespace braid {
namespace {

/// In simple instructions. Nothing if another run of the step might give other bits.
std::optional<int64_t> work_to_repeat(const Step& step, const CostModel& costs) {
  if (const auto* kernel = std::get_if<te::Kernel>(&step))
    return kernel->points() * ProducerCost(*kernel, costs).compute;
  const auto& call = std::get<CallStep>(step);
  const std::optional<int64_t> work = call.routine->work_to_repeat(call);
  if (!work) return std::nullopt;
  return product(call.results[0].sizes).hint() * *work / costs.recomputing.multiplications_per_instruction;
}

class SavingsFinder {
 public:
  SavingsFinder(const Chain& chain, const PendingSteps& pending, int64_t bytes_worth_repeating, const CostModel& costs)
      : chain_(chain), pending_(pending), bytes_worth_repeating_(bytes_worth_repeating), costs_(costs) {}

  Savings find() {
    // In the order of their writers, so that the fate of its sources is known for each.
    std::set<int> seen;
    for (const auto& [index, member] : chain_.members) {
      for (const Touch& touch : member->touches()) {
        if (touch.writes && pending_.is_private(touch.buffer) && seen.insert(touch.buffer).second) decide(touch.buffer);
      }
    }
    for (const int buffer : sources_) savings_.narrowed.erase(buffer);
    for (const int buffer : savings_.narrowed) {
      if (!pending_.is_wide(buffer)) continue;
      savings_.bytes += pending_.bytes_of(buffer);
      savings_.widest_bytes = std::max(savings_.widest_bytes, pending_.bytes_of(buffer));
    }
    return std::move(savings_);
  }

 private:
  /// The members that compute a wide value from buffers that stay whole, and those buffers.
  struct Recipe {
    std::set<size_t> steps;
    std::set<int> made, sources;
  };

  bool is_member(size_t step) const { return chain_.members.contains(step); }

  void decide(int buffer) {
    const std::string refusal = why_whole(buffer);
    if (refusal.empty()) {
      savings_.narrowed.insert(buffer);
    } else if (pending_.is_wide(buffer)) {
      savings_.refusals.emplace(buffer, refusal);
    }
  }

  /// Empty if it can be narrowed. If that takes repeating it, this arranges for that.
  std::string why_whole(int buffer) {
    const std::optional<RowLayout>& layout = chain_.uses.at(buffer).layout;
    if (!layout || !layout->origin.is(0)) return "it is a sum over all the rows, or its rows overlap";
    const Sym row_bytes = layout->stride * static_cast<int64_t>(c10::elementSize(layout->dtype));
    if (!divides(row_bytes * chain_.rows, pending_.procedure.buffers[buffer].bytes)) return "its rows are uneven";
    if (!std::ranges::all_of(pending_.users.writers[buffer], [&](size_t step) { return is_member(step); }))
      return "it is written again later";
    std::vector<size_t> late = pending_.users.readers[buffer];
    std::erase_if(late, [&](size_t step) { return is_member(step); });
    if (late.empty()) return {};
    if (std::optional<std::string> obstacle = pending_.indivisible_user(buffer)) return *obstacle;
    return pending_.bytes_of(buffer) >= bytes_worth_repeating_ ? arrange_repetition(buffer, late, layout->dtype)
                                                               : "it is small";
  }

  void extend(Recipe& recipe, int buffer) const {
    if (!recipe.made.insert(buffer).second) return;
    for (const size_t writer : pending_.users.writers[buffer]) {
      recipe.steps.insert(writer);
      for (const Touch& touch : chain_.members.at(writer)->touches()) {
        if (touch.buffer == buffer) continue;
        if (savings_.narrowed.contains(touch.buffer) && pending_.is_wide(touch.buffer)) {
          extend(recipe, touch.buffer);
        } else {
          recipe.sources.insert(touch.buffer);
        }
      }
    }
  }

  std::string arrange_repetition(int buffer, const std::vector<size_t>& late, c10::ScalarType dtype) {
    Recipe recipe;
    extend(recipe, buffer);
    std::set<size_t> repeated = savings_.repeated;
    repeated.insert(recipe.steps.begin(), recipe.steps.end());
    // If every member were repeated, the loop would have no result, and the same chain would be found again. So the
    // narrowest buffer stays whole, as its result.
    const bool leaves_no_result = std::ranges::all_of(chain_.members, [&](const auto& member) {
      const int result = member.second->result().buffer;
      const bool is_undecided = member.first > pending_.users.writers[buffer].back() && pending_.is_private(result);
      return repeated.contains(member.first) || (is_undecided && pending_.bytes_of(result) > pending_.bytes_of(buffer));
    });
    if (leaves_no_result) return "its readers need its elements in another order";
    if (sources_change(recipe, std::max(late.back(), chain_.members.rbegin()->first)))
      return "it is read later, when what it was computed from has changed";
    const int64_t elements = pending_.bytes_of(buffer) / static_cast<int64_t>(c10::elementSize(dtype));
    if (!pays(recipe, buffer, elements, late)) return "it is read later, and would cost too much to compute again";
    savings_.repeated = std::move(repeated);
    savings_.first_late_reader = std::min(late.front(), savings_.first_late_reader);
    sources_.insert(recipe.sources.begin(), recipe.sources.end());
    return {};
  }

  bool sources_change(const Recipe& recipe, size_t until) const {
    return std::ranges::any_of(recipe.steps, [&](size_t step) {
      return std::ranges::any_of(chain_.members.at(step)->touches(), [&](const Touch& touch) {
        const std::vector<size_t>& writers = pending_.users.writers[touch.buffer];
        const auto next = std::ranges::lower_bound(writers, step);
        return recipe.sources.contains(touch.buffer) && next != writers.end() && *next <= until;
      });
    });
  }

  bool pays(const Recipe& recipe, int buffer, int64_t elements, const std::vector<size_t>& late) const {
    const CostModel::Recomputing& limits = costs_.recomputing;
    int64_t work = 0;
    for (const size_t step : recipe.steps) {
      const std::optional<int64_t> own = work_to_repeat(pending_.steps[step], costs_);
      if (!own) return false;
      work += *own;
    }
    int64_t kept_instead = 0;
    for (const int source : recipe.sources) {
      if (pending_.is_private(source) && pending_.users_of(source).back() < late.front())
        kept_instead += pending_.bytes_of(source);
    }
    const int64_t saved = pending_.bytes_of(buffer);
    if (static_cast<double>(kept_instead) > limits.most_share_kept_instead * static_cast<double>(saved)) return false;
    if (saved >= limits.huge_bytes) return work / elements <= limits.heavy_compute;
    return work / elements <= (late.size() <= limits.few_readers ? limits.modest_compute : limits.free_compute);
  }

  const Chain& chain_;
  const PendingSteps& pending_;
  int64_t bytes_worth_repeating_;
  const CostModel& costs_;
  Savings savings_;
  /// What the repeated steps read.
  std::set<int> sources_;
};

}  // namespace

Savings savings_of(const Chain& chain, const PendingSteps& pending, int64_t bytes_worth_repeating,
                   const CostModel& costs) {
  return SavingsFinder(chain, pending, bytes_worth_repeating, costs).find();
}

}  // namespace braid
