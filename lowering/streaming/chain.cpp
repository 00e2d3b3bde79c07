#include "lowering/streaming/chain.h"

#include <algorithm>
#include <set>
#include <unordered_map>

namespace braid {
namespace {

/// The search for cuts looks at this many buffers, since a pointwise step shows none of a tensor's dimensions.
constexpr size_t kMostBuffersSearched = 8;

std::vector<std::vector<size_t>> predecessors_of(const std::vector<Step>& steps) {
  constexpr int kGenerators = -1;
  struct History {
    std::optional<size_t> last_writer;
    std::vector<size_t> readers_since;
  };
  std::unordered_map<int, History> histories;
  std::vector<std::vector<size_t>> predecessors(steps.size());
  for (size_t index = 0; index < steps.size(); ++index) {
    std::vector<BufferUse> uses = uses_of(steps[index]);
    const auto* call = std::get_if<CallStep>(&steps[index]);
    if (call != nullptr && call->routine->draws_random_numbers()) uses.push_back({kGenerators, true});
    for (const BufferUse& use : uses) {
      History& history = histories[use.buffer];
      if (history.last_writer) predecessors[index].push_back(*history.last_writer);
      if (use.writes) {
        std::ranges::copy(history.readers_since, std::back_inserter(predecessors[index]));
        history = {index, {}};
      } else {
        history.readers_since.push_back(index);
      }
    }
  }
  return predecessors;
}

class ChainGrower {
 public:
  ChainGrower(const PendingSteps& pending, MayJoin may_join, const CostModel::Streaming& costs)
      : pending_(pending), may_join_(may_join), costs_(costs) {}

  std::optional<Chain> grow(size_t writer, int buffer, const Cut& cut) {
    first_writer_ = writer;
    Chain chain{cut.rows};
    if (!add_along(chain, writer, buffer, cut.stride)) return std::nullopt;
    std::set<size_t> tried;
    while (const std::optional<size_t> next = first_neighbour(chain, tried)) {
      tried.insert(*next);
      if (std::optional<Chain> longer = with_step(chain, *next)) chain = std::move(*longer);
    }
    return chain;
  }

 private:
  /// The earliest step that shares a wide value with the chain, and has not been tried.
  std::optional<size_t> first_neighbour(const Chain& chain, const std::set<size_t>& tried) const {
    if (chain.members.size() >= costs_.most_steps) return std::nullopt;
    int64_t widest = 0;
    for (const auto& [buffer, use] : chain.uses)
      widest = std::max(widest, pending_.is_wide(buffer) ? pending_.bytes_of(buffer) : 0);
    std::optional<size_t> first;
    for (const auto& [buffer, use] : chain.uses) {
      if (!use.layout || !pending_.is_wide(buffer) || pending_.bytes_of(buffer) * costs_.most_width_ratio < widest)
        continue;
      for (const size_t user : use.is_written ? pending_.users_of(buffer) : pending_.users.writers[buffer]) {
        if (!chain.members.contains(user) && !tried.contains(user)) first = std::min(first.value_or(user), user);
      }
    }
    return first;
  }

  std::optional<Chain> with_step(const Chain& chain, size_t index) const {
    std::vector<size_t> all = chain.indices();
    all.insert(std::ranges::upper_bound(all, index), index);
    std::vector<size_t> joining = pending_.between(all);
    if (joining.size() > costs_.most_steps_bridged) return std::nullopt;
    const std::vector<bool> leads = pending_.leading_to(all);
    const auto delay = std::count(leads.begin() + static_cast<int64_t>(first_writer_), leads.end(), true);
    if (std::cmp_greater(delay, all.size() + joining.size() + costs_.most_steps_awaited)) return std::nullopt;
    joining.insert(std::ranges::upper_bound(joining, index), index);
    // Each takes its rows from a buffer that the chain already divides, so one may have to wait for another.
    Chain longer = chain;
    while (std::erase_if(joining, [&](size_t step) { return add(longer, step); }) > 0) {
    }
    return joining.empty() ? std::optional(std::move(longer)) : std::nullopt;
  }

  bool add(Chain& chain, size_t index) const {
    return std::ranges::any_of(uses_of(pending_.steps[index]), [&](const BufferUse& use) {
      const auto known = chain.uses.find(use.buffer);
      if (known == chain.uses.end() || !(use.writes || known->second.is_written)) return false;
      const std::optional<RowLayout> layout = known->second.layout;
      return layout && add_along(chain, index, use.buffer, layout->stride);
    });
  }

  /// Leaves the chain as it is on a failure.
  bool add_along(Chain& chain, size_t index, int buffer, Sym stride) const {
    const Step& step = pending_.steps[index];
    std::optional<SlicedStep> sliced = SlicedStep::along(step, buffer, stride, chain.rows);
    if (!sliced || !may_join_(step, *sliced, chain.rows)) return false;
    std::map<int, Chain::Use> changed;
    for (const Touch& touch : sliced->touches()) {
      const auto known = chain.uses.find(touch.buffer);
      const auto [entry, is_first] =
          changed.try_emplace(touch.buffer, known != chain.uses.end() ? known->second : Chain::Use{touch.layout});
      Chain::Use& use = entry->second;
      use.members += is_first ? 1 : 0;
      use.is_written = use.is_written || touch.writes;
      if (use.layout && !(touch.layout && same(*use.layout, *touch.layout))) use.layout.reset();
      if (use.is_written && use.members > 1 && !use.layout) return false;
    }
    for (auto& [own, use] : changed) chain.uses.insert_or_assign(own, use);
    chain.members.emplace(index, std::make_shared<SlicedStep>(std::move(*sliced)));
    return true;
  }

  const PendingSteps& pending_;
  MayJoin may_join_;
  const CostModel::Streaming& costs_;
  size_t first_writer_ = 0;
};

}  // namespace

PendingSteps::PendingSteps(std::vector<Step> given, const Procedure& procedure,
                           const std::vector<bool>& is_needed_outside, int64_t wide_bytes)
    : steps(std::move(given)),
      procedure(procedure),
      users(steps, procedure.buffers.size()),
      is_needed_outside_(is_needed_outside),
      wide_bytes_(wide_bytes),
      predecessors_(predecessors_of(steps)) {}

bool PendingSteps::is_private(int buffer) const {
  const bool is_needed_outside = buffer < std::ssize(is_needed_outside_) && is_needed_outside_[buffer];
  return !is_needed_outside && !procedure.buffers[buffer].is_input && !procedure.buffers[buffer].is_live;
}

std::vector<size_t> PendingSteps::users_of(int buffer) const {
  std::vector<size_t> all;
  std::ranges::set_union(users.writers[buffer], users.readers[buffer], std::back_inserter(all));
  return all;
}

std::optional<std::string> PendingSteps::indivisible_user(int buffer) const {
  for (const size_t user : users_of(buffer)) {
    const auto* call = std::get_if<CallStep>(&steps[user]);
    if (call != nullptr && call->routine->axes(*call).empty())
      return c10::str(call->routine->name(), " needs all of it at once");
  }
  return std::nullopt;
}

std::vector<bool> PendingSteps::leading_to(const std::vector<size_t>& sorted) const {
  std::vector<bool> leads(steps.size());
  for (const size_t index : sorted) leads[index] = true;
  for (size_t index = sorted.back(); index > sorted.front(); --index) {
    for (size_t k = 0; leads[index] && k < predecessors_[index].size(); ++k) {
      if (predecessors_[index][k] >= sorted.front()) leads[predecessors_[index][k]] = true;
    }
  }
  return leads;
}

std::vector<size_t> PendingSteps::between(const std::vector<size_t>& sorted) const {
  const std::vector<bool> leads = leading_to(sorted);
  std::vector<bool> follows(steps.size());
  for (const size_t index : sorted) follows[index] = true;
  std::vector<size_t> found;
  for (size_t index = sorted.front(); index < sorted.back(); ++index) {
    if (follows[index] || !leads[index]) continue;
    follows[index] =
        std::ranges::any_of(predecessors_[index], [&](size_t earlier) -> bool { return follows[earlier]; });
    if (follows[index]) found.push_back(index);
  }
  return found;
}

std::vector<size_t> Chain::indices() const {
  std::vector<size_t> sorted;
  sorted.reserve(members.size());
  for (const auto& member : members) sorted.push_back(member.first);
  return sorted;
}

std::vector<Cut> cuts_for(const PendingSteps& pending, int buffer, const CostModel::Streaming& costs) {
  std::vector<Cut> cuts;
  std::vector<int> near{buffer};
  for (size_t k = 0; k < std::min(near.size(), kMostBuffersSearched); ++k) {
    for (const size_t user : pending.users_of(near[k])) {
      for (const auto& [size, stride] : walks_through(pending.steps[user], near[k])) {
        const Cut cut{stride, size};
        const auto is_known = [&](const Cut& other) {
          return other.stride.hint() == cut.stride.hint() && other.rows.hint() == cut.rows.hint();
        };
        if (std::ranges::none_of(cuts, is_known)) cuts.push_back(cut);
      }
      for (const BufferUse& use : uses_of(pending.steps[user])) {
        if (pending.is_wide(use.buffer) && std::ranges::count(near, use.buffer) == 0) near.push_back(use.buffer);
      }
    }
  }
  std::erase_if(cuts,
                [&](const Cut& cut) { return pending.bytes_of(buffer) % (cut.stride.hint() * cut.rows.hint()) != 0; });
  cuts.resize(std::min(cuts.size(), costs.most_cuts_tried));
  std::ranges::stable_sort(cuts, std::greater(), [](const Cut& cut) { return cut.stride.hint(); });
  return cuts;
}

std::optional<Chain> grow_chain(const PendingSteps& pending, size_t writer, int buffer, const Cut& cut,
                                MayJoin may_join, const CostModel::Streaming& costs) {
  return ChainGrower(pending, may_join, costs).grow(writer, buffer, cut);
}

}  // namespace braid
