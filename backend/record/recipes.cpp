#include "backend/record/recipes.h"

#include <map>
#include <set>

namespace braid {
namespace {

struct Ingredients {
  void add(const Ingredients& other) {
    positions.insert(other.positions.begin(), other.positions.end());
    sources.insert(other.sources.begin(), other.sources.end());
  }

  std::set<int> positions, sources;
};

class RecipeFinder {
 public:
  RecipeFinder(const Trace& trace, const CostModel::Recomputing& costs)
      : trace_(trace), costs_(costs), is_stored_anyway_(trace.slots.size()) {
    for (const Trace::Entry& entry : trace.entries) {
      if (entry.call->op->declared.is_fusible) continue;
      for (const Trace::Operand& operand : trace.operands_of(entry)) is_stored_anyway_[operand.slot] = true;
    }
  }

  /// Decides whether the op's result can be recomputed. One whose sources are larger than itself, such as the sum of
  /// two tensors, is stored instead, and may be a source for later results.
  void consider(int position) {
    const Trace::Entry& entry = trace_.entries[position];
    const int result = entry.first_result;
    if (is_stored_anyway_[result] || trace_.slots[result].last_write != position) return;
    Ingredients own{{position}, {}};
    for (const Trace::Operand& operand : trace_.operands_of(entry)) {
      const Trace::Slot& slot = trace_.slots[operand.slot];
      const bool has_values = slot.is_input || slot.last_write != Trace::kBeforeTrace;
      if (!has_values || slot.last_write != operand.last_write) return;
      const auto known = by_result_.find(operand.slot);
      own.add(known != by_result_.end() ? known->second : Ingredients{{}, {operand.slot}});
    }
    if (own.positions.size() <= costs_.most_ops_across_a_cut && can_keep(own.sources, trace_.slots[result].bytes))
      by_result_.emplace(result, std::move(own));
  }

  std::vector<Recipe> recipes() const {
    std::vector<Ingredients> groups;
    for (const auto& [result, ingredients] : by_result_) {
      if (!trace_.slots[result].is_live) continue;
      Ingredients joint = ingredients;
      const auto overlapping = std::partition(groups.begin(), groups.end(),
                                              [&](const Ingredients& group) { return !overlap(group, joint); });
      std::for_each(overlapping, groups.end(), [&](const Ingredients& group) { joint.add(group); });
      groups.erase(overlapping, groups.end());
      groups.push_back(std::move(joint));
    }
    std::vector<Recipe> found;
    for (const Ingredients& group : groups) {
      if (pays(group))
        found.push_back(
            {{group.positions.begin(), group.positions.end()}, {group.sources.begin(), group.sources.end()}});
    }
    return found;
  }

 private:
  bool can_keep(const std::set<int>& sources, int64_t spared_bytes) const {
    int64_t bytes = 0;
    for (const int slot : sources) bytes += trace_.slots[slot].bytes;
    return static_cast<double>(bytes) <= costs_.most_source_bytes * static_cast<double>(spared_bytes);
  }

  /// Whether two recipes must be joined. Sharing a small source, such as a gain that every layer has, does not join
  /// them.
  bool overlap(const Ingredients& a, const Ingredients& b) const {
    const auto is_shared = [&](int slot) {
      return b.sources.contains(slot) && trace_.slots[slot].bytes >= costs_.smallest_activation_bytes;
    };
    return std::ranges::any_of(a.sources, is_shared) ||
           std::ranges::any_of(a.positions, [&](int position) { return b.positions.contains(position); });
  }

  bool pays(const Ingredients& group) const {
    int64_t spared_bytes = 0, added_bytes = 0;
    for (const int position : group.positions) {
      const Trace::Slot& result = trace_.slots[trace_.entries[position].first_result];
      spared_bytes += result.is_live ? result.bytes : 0;
    }
    for (const int slot : group.sources) added_bytes += trace_.slots[slot].is_live ? 0 : trace_.slots[slot].bytes;
    return group.positions.size() <= costs_.most_ops_across_a_cut && can_keep(group.sources, spared_bytes) &&
           static_cast<double>(added_bytes) <= costs_.most_share_kept_instead * static_cast<double>(spared_bytes);
  }

  const Trace& trace_;
  const CostModel::Recomputing& costs_;
  /// By slot: a builtin reads it.
  std::vector<bool> is_stored_anyway_;
  std::map<int, Ingredients> by_result_;
};

}  // namespace

std::vector<Recipe> find_recipes(const Trace& trace, c10::ArrayRef<int> candidates,
                                 const CostModel::Recomputing& costs) {
  RecipeFinder finder(trace, costs);
  for (const int position : candidates) finder.consider(position);
  return finder.recipes();
}

}  // namespace braid
