#include <bit>

#include "backend/cpu/whole_ops/line_sorters.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// A line needs so many elements for each byte of a key to repay the counters.
constexpr size_t kElementsForEachByte = 48;
/// Wider digits need fewer passes, but more counters, which only a long line repays.
constexpr int kNarrowDigitBits = 8, kWideDigitBits = 11;
constexpr int64_t kShortestLineForWideDigits = 1 << 12;

/// One stable pass. Each thread counts the digits of its own part, and then moves that part.
template <class Key>
void sort_by_digit(std::span<Keyed<Key>> from, Keyed<Key>* to, int shift, int64_t digits, int64_t threads) {
  const auto digit_of = [=](const Keyed<Key>& element) { return element.key >> shift & (digits - 1); };
  const auto part_of = [&](int64_t part) {
    const int64_t begin = std::ssize(from) * part / threads, end = std::ssize(from) * (part + 1) / threads;
    return from.subspan(begin, end - begin);
  };
  std::vector<uint32_t> counters(threads * digits);
  run_parts(threads, [&](int64_t part) {
    uint32_t* const counts = &counters[part * digits];
    for (const Keyed<Key> element : part_of(part)) ++counts[digit_of(element)];
  });
  uint32_t earlier = 0;
  for (int64_t digit = 0; digit < digits; ++digit) {
    for (int64_t part = 0; part < threads; ++part) earlier += std::exchange(counters[part * digits + digit], earlier);
  }
  run_parts(threads, [&, to, digit_of](int64_t part) {
    uint32_t* const next = &counters[part * digits];
    for (const Keyed<Key> element : part_of(part)) to[next[digit_of(element)]++] = element;
  });
}

}  // namespace

template <class Key>
std::span<Keyed<Key>> sort_stably(std::span<Keyed<Key>> line, Keyed<Key>* spare, int64_t threads) {
  if (line.size() < kElementsForEachByte * sizeof(Key)) {
    sort_as_introsort(line, spare, /*threads=*/1);
    for (auto tie = line.begin();
         (tie = std::ranges::adjacent_find(tie, line.end(), {}, &Keyed<Key>::key)) != line.end();) {
      const auto after = std::find_if(tie, line.end(), [&](const Keyed<Key>& other) { return other.key != tie->key; });
      std::ranges::sort(std::exchange(tie, after), after, {}, &Keyed<Key>::position);
    }
    return line;
  }
  const int64_t digits = 1 << (std::ssize(line) < kShortestLineForWideDigits ? kNarrowDigitBits : kWideDigitBits);
  // Bits that all keys share need no pass.
  Key unsorted = 0;
  for (const Keyed<Key>& element : line) unsorted |= element.key ^ line[0].key;
  while (unsorted != 0) {
    const int shift = std::countr_zero(unsorted);
    sort_by_digit(line, spare, shift, digits, threads);
    line = {std::exchange(spare, line.data()), line.size()};
    unsorted &= ~(static_cast<Key>(digits - 1) << shift);
  }
  return line;
}

template std::span<Keyed<uint32_t>> sort_stably(std::span<Keyed<uint32_t>>, Keyed<uint32_t>*, int64_t);
template std::span<Keyed<uint64_t>> sort_stably(std::span<Keyed<uint64_t>>, Keyed<uint64_t>*, int64_t);

}  // namespace braid
