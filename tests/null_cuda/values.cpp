#include "values.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "memory.h"

namespace null_cuda {
namespace {

/// By page number.
std::map<uintptr_t, std::array<char, kPage>>& pages() {
  static auto& known = *new std::map<uintptr_t, std::array<char, kPage>>;
  return known;
}

/// Calls visit(page number, offset in the page, offset in the range, bytes).
template <class Visit>
void visit_pages(const void* address, size_t bytes, const Visit& visit) {
  for (size_t done = 0; done < bytes;) {
    const uintptr_t at = reinterpret_cast<uintptr_t>(address) + done;
    const size_t part = std::min(kPage - at % kPage, bytes - done);
    visit(at / kPage, at % kPage, done, part);
    done += part;
  }
}

void read_bytes(char* to, const void* from, size_t bytes) {
  if (!is_device_address(from)) {
    std::memmove(to, from, bytes);
    return;
  }
  visit_pages(from, bytes, [&](uintptr_t number, size_t offset, size_t done, size_t part) {
    const auto page = pages().find(number);
    page == pages().end() ? std::memset(to + done, 0, part) : std::memcpy(to + done, &page->second[offset], part);
  });
}

}  // namespace

void move_bytes(void* to, const void* from, size_t bytes) {
  if (!is_device_address(to)) {
    read_bytes(static_cast<char*>(to), from, bytes);
    if (is_device_address(from) && answers().contains(bytes)) std::memcpy(to, &answers()[bytes], bytes);
    return;
  }
  if (bytes > kMostKeptBytes) return forget_values_at(to, bytes);
  visit_pages(to, bytes, [&](uintptr_t number, size_t offset, size_t done, size_t part) {
    read_bytes(&pages()[number][offset], static_cast<const char*>(from) + done, part);
  });
}

void forget_values_at(const void* address, size_t bytes) {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  auto page = pages().lower_bound(begin / kPage);
  while (page != pages().end() && page->first * kPage < begin + bytes) {
    const uintptr_t base = page->first * kPage;
    const uintptr_t from = std::max(begin, base);
    const uintptr_t to = std::min(begin + bytes, base + kPage);
    std::memset(page->second.data() + (from - base), 0, to - from);
    page = to - from == kPage ? pages().erase(page) : std::next(page);
  }
}

void forget_values() { pages().clear(); }

std::map<size_t, long>& answers() {
  static auto& chosen = *[] {
    auto* initial = new std::map<size_t, long>;
    const char* variable = std::getenv("NULL_CUDA_ANSWERS");
    std::istringstream pairs(variable != nullptr ? variable : "");
    size_t bytes = 0;
    char separator = 0;
    for (long value = 0; pairs >> bytes >> separator >> value; pairs >> separator)
      (*initial)[std::min(bytes, sizeof(long))] = value;
    return initial;
  }();
  return chosen;
}

}  // namespace null_cuda
