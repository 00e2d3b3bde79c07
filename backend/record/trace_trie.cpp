#include "backend/record/trace_trie.h"

#include <c10/util/hash.h>

#include <numeric>

namespace braid {
namespace {

uint64_t continued(uint64_t hash, uint64_t word) { return c10::twang_mix64(c10::twang_mix64(hash) ^ word); }

}  // namespace

TraceTrie::Vertex* TraceTrie::find_or_add(Vertex* from, const Node* node, const Wiring& wiring) {
  uint64_t hash = continued(from->hash, node->hash());
  for (const int32_t wire : wiring) hash = continued(hash, wire);
  Vertex*& child = edges_[hash];
  if (child == nullptr || child->parent != from || child->node != node || child->wiring != wiring) {
    child = &vertices_.emplace_back(Vertex{from, node, wiring, hash});
  }
  return from->last_child = child;
}

TraceTrie::Vertex* TraceTrie::follow(const Trace& trace) {
  Vertex* vertex = root();
  for (const Trace::Entry& entry : trace.entries) vertex = step(vertex, entry.call->node, wiring_of(trace, entry));
  return vertex;
}

uint64_t TraceTrie::identity_of(const Vertex& end, const Liveness& liveness) {
  return std::accumulate(liveness.begin(), liveness.end(), end.hash, continued);
}

}  // namespace braid
