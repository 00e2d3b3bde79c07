#pragma once

#include <array>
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

/// A stable sort for short lines: it counts, for each element, the others that go before it. No branch depends on the
/// keys. Assumes: the line is no longer than kLongest.
template <int64_t kLongest, class Key>
void sort_by_counting(std::span<Keyed<Key>> line) {
  std::array<Key, kLongest> keys;            // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::array<uint32_t, kLongest> positions;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  keys.fill(~Key{0});
  for (size_t k = 0; k < line.size(); ++k) {
    keys[k] = line[k].key;
    positions[k] = line[k].position;
  }
  for (Key k = 0; k < line.size(); ++k) {
    Key before = 0;
#pragma omp simd reduction(+ : before)
    for (Key other = 0; other < kLongest; ++other)
      before += static_cast<Key>((keys[other] < keys[k]) | ((keys[other] == keys[k]) & (other < k)));
    line[before] = {keys[k], positions[k]};
  }
}

}  // namespace braid
