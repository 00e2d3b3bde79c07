#pragma once

#include <cstdint>
#include <span>

/// Two ways to sort one line by its keys, which differ in the order that they give to ties. The keys are uint32_t or
/// uint64_t. Up to `threads` share the line. `spare` is scratch memory with room for as many elements as the line.
namespace braid {

template <class Key>
struct Keyed {
  Key key;
  uint32_t position;
};

/// Ties keep their order. Returns the one of the two memories that has the result.
template <class Key>
std::span<Keyed<Key>> sort_stably(std::span<Keyed<Key>> line, Keyed<Key>* spare, int64_t threads);

/// Ties get the order that libstdc++'s std::sort gives them.
template <class Key>
void sort_as_introsort(std::span<Keyed<Key>> line, Keyed<Key>* spare, int64_t threads);

}  // namespace braid
