#include "backend/plan/earlier_plans.h"

#include "lowering/codegen/build/kernel_cache.h"

namespace braid {
namespace {

std::string name_of_mark(const Trace& trace, const SizePattern& pattern, const Codegen& codegen) {
  std::vector<int64_t> words = pattern.encode();
  words.push_back(static_cast<int64_t>(trace.graph));
  return kernel_cache::key(typeid(codegen).name(), std::to_string(Node::hash_of(words)));
}

}  // namespace

void mark_as_planned(const Trace& trace, const SizePattern& pattern, const Codegen& codegen) {
  const std::string name = name_of_mark(trace, pattern, codegen);
  if (!kernel_cache::is_kept(name)) kernel_cache::publish("planned", {name});
}

bool was_planned_before(const Trace& trace, const SizePattern& pattern, const Codegen& codegen) {
  return kernel_cache::is_kept(name_of_mark(trace, pattern, codegen));
}

}  // namespace braid
