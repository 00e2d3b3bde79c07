#pragma once

#include <c10/util/flat_hash_map.h>

#include <bit>
#include <deque>
#include <map>
#include <memory>
#include <unordered_map>

#include "ops/call.h"

namespace braid {

/// What a real run showed about an op's shape rule, for one structure of arguments.
struct RuleCheck {
  bool holds = false;
  /// Of each return value; Undefined for an undefined tensor.
  std::vector<c10::ScalarType> dtypes;
};

/// The calls and nodes seen so far. Their addresses are stable for as long as the table lives.
class CallTable {
 public:
  const Call* find(c10::IntArrayRef words) const {
    const auto found = by_hash_.find(hash_words(words));
    return found != by_hash_.end() && words == c10::IntArrayRef(found->second->words) ? found->second : nullptr;
  }
  /// Gives the call its node, which is shared with every call of the same structure.
  const Call* add(Call call, c10::IntArrayRef words);
  /// A measure of its memory: a call with a long list of tensors counts as many.
  size_t size() const { return size_; }

  std::map<std::vector<int64_t>, RuleCheck> rule_checks;

 private:
  static uint64_t hash_words(c10::IntArrayRef words) {
    uint64_t hash = 0;
    for (const int64_t word : words) hash = (std::rotl(hash, 23) ^ static_cast<uint64_t>(word)) * 0x9e3779b97f4a7c15;
    return hash;
  }
  const Node* intern_node(const Call& call);

  size_t size_ = 0;
  std::deque<Call> calls_;
  ska::flat_hash_map<uint64_t, const Call*> by_hash_;
  std::unordered_multimap<uint64_t, std::unique_ptr<Node>> nodes_;
};

}  // namespace braid
