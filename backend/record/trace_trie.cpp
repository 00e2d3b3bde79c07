#include "backend/record/trace_trie.h"

#include <c10/util/hash.h>

namespace braid {

TraceTrie::Vertex* TraceTrie::find_or_add(Vertex* from, const Node* node, const Wiring& wiring) {
  size_t hash = c10::hash_combine(std::hash<Vertex*>()(from) * 0x9e3779b97f4a7c15, node->hash());
  for (const int32_t wire : wiring) hash = (hash ^ static_cast<size_t>(wire)) * 0x100000001b3;
  Vertex*& child = edges_[hash];
  if (child == nullptr || child->parent != from || child->node != node || child->wiring != wiring) {
    child = &vertices_.emplace_back(Vertex{from, node, wiring});
  }
  return from->last_child = child;
}

}  // namespace braid
