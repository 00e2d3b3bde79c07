// Eager's unstable sort is std::sort, so the order of its ties depends on the details of that algorithm. This makes the
// same pivots and the same swaps, but finds them without branching on each comparison, and gives the parts to several
// threads.

#include <algorithm>
#include <array>
#include <bit>

#include "backend/cpu/whole_ops/line_sorters.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// libstdc++ leaves parts of up to this length to an insertion sort, which is stable.
constexpr int64_t kLongestInsertedPart = 16;
/// Parts are uneven, so the threads need several each.
constexpr size_t kPartsOfAThread = 8;

/// A stable sort for short lines: it counts, for each element, the others that go before it. No branch depends on the
/// keys. Assumes: the line is no longer than kLongestInsertedPart.
template <class Key>
void sort_by_counting(std::span<Keyed<Key>> line) {
  std::array<Key, kLongestInsertedPart> keys;            // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::array<uint32_t, kLongestInsertedPart> positions;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  keys.fill(~Key{0});
  for (size_t k = 0; k < line.size(); ++k) {
    keys[k] = line[k].key;
    positions[k] = line[k].position;
  }
  for (Key k = 0; k < line.size(); ++k) {
    Key before = 0;
#pragma omp simd reduction(+ : before)
    for (Key other = 0; other < kLongestInsertedPart; ++other)
      before += static_cast<Key>((keys[other] < keys[k]) | ((keys[other] == keys[k]) & (other < k)));
    line[before] = {keys[k], positions[k]};
  }
}

template <class Key>
struct Part {
  bool is_to_be_cut() const { return std::ssize(elements) > kLongestInsertedPart && cuts_left > 0; }

  /// Leaves this part the low side, and returns the high side.
  Part cut() {
    move_median_to_front();
    const size_t seam = partition();
    const Part high{elements.subspan(seam), spare + 2 * seam, --cuts_left};
    elements = elements.first(seam);
    return high;
  }

  void sort() {
    while (is_to_be_cut()) cut().sort();
    if (std::ssize(elements) <= kLongestInsertedPart) return sort_by_counting(elements);
    std::partial_sort(elements.begin(), elements.end(), elements.end(),
                      [](const Keyed<Key>& a, const Keyed<Key>& b) { return a.key < b.key; });
  }

  /// Of the second, the middle and the last element. Which of two equal ones it takes bears on the order of ties.
  void move_median_to_front() const {
    const std::array<size_t, 3> places{1, elements.size() / 2, elements.size() - 1};
    const auto [a, b, c] = std::tuple(elements[places[0]].key, elements[places[1]].key, elements[places[2]].key);
    const size_t if_rising = b < c ? 1 : (a < c ? 2 : 0), otherwise = a < c ? 0 : (b < c ? 2 : 1);
    std::swap(elements[0], elements[places[a < b ? if_rising : otherwise]]);
  }

  /// Hoare's scheme, around the front element. It swaps the k-th element from the left that is not below the pivot with
  /// the k-th from the right that is not above it, until they cross. Returns where the high side starts.
  size_t partition() const {
    Keyed<Key>* const line = elements.data();
    const auto length = static_cast<uint32_t>(elements.size());
    const Key pivot = line[0].key;
    // The median's two neighbours see to it that neither list is empty.
    uint32_t *const highs = spare, *const lows = spare + length;
    size_t high_count = 0, low_count = 0;
    for (uint32_t k = 1; k < length; ++k) {
      const Key key = line[k].key;
      highs[high_count] = lows[low_count] = k;
      high_count += static_cast<size_t>(key >= pivot);
      low_count += static_cast<size_t>(key <= pivot);
    }
    highs[high_count] = length;
    uint32_t last_swapped = length;
    size_t swaps = 0;
    for (; swaps < low_count && highs[swaps] < lows[low_count - 1 - swaps]; ++swaps) {
      last_swapped = lows[low_count - 1 - swaps];
      std::swap(line[highs[swaps]], line[last_swapped]);
    }
    return std::min(highs[swaps], last_swapped);
  }

  std::span<Keyed<Key>> elements;
  /// Two numbers for each element.
  uint32_t* spare;
  /// When they have run out, the part is sorted as a heap.
  int cuts_left;
};

template <class Key>
void sort_on_threads(const Part<Key>& whole, int64_t threads) {
  std::vector parts{whole};
  const auto for_each_of = [&](int64_t count, const auto& work) {
    TaskQueue::run(count, threads, [&](const auto& next) {
      while (const std::optional<int64_t> task = next()) work(*task);
    });
  };
  while (parts.size() < kPartsOfAThread * threads) {
    const int64_t count = std::ssize(parts);
    parts.resize(2 * count);
    for_each_of(count, [&](int64_t k) {
      if (parts[k].is_to_be_cut()) parts[count + k] = parts[k].cut();
    });
  }
  for_each_of(std::ssize(parts), [&](int64_t k) { parts[k].sort(); });
}

}  // namespace

template <class Key>
void sort_as_introsort(std::span<Keyed<Key>> line, Keyed<Key>* spare, int64_t threads) {
  const int most_cuts = 2 * (static_cast<int>(std::bit_width(line.size())) - 1);
  Part<Key> whole{line, reinterpret_cast<uint32_t*>(spare), most_cuts};
  threads == 1 ? whole.sort() : sort_on_threads(whole, threads);
}

template void sort_as_introsort(std::span<Keyed<uint32_t>>, Keyed<uint32_t>*, int64_t);
template void sort_as_introsort(std::span<Keyed<uint64_t>>, Keyed<uint64_t>*, int64_t);

}  // namespace braid
