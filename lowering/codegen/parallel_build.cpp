#include "lowering/codegen/parallel_build.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

#include "lowering/options.h"

namespace braid {
namespace {

std::atomic<bool> cancelled{false};

}  // namespace

size_t build_threads() {
  constexpr size_t kMostThreads = 8;
  const size_t cores = std::thread::hardware_concurrency();
  return std::clamp<size_t>(options().compile == CompileMode::Sync ? cores : cores / 2, 1, kMostThreads);
}

void build_in_parallel(size_t count, const std::function<void(size_t)>& build) {
  std::atomic<size_t> next{0};
  const auto work = [&] {
    for (size_t k = next++; k < count; k = next++) {
      TORCH_CHECK(!cancelled, "the process is exiting");
      build(k);
    }
  };
  std::vector<std::future<void>> helpers;
  for (size_t k = 1; k < std::min(count, build_threads()); ++k) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

void cancel_builds() { cancelled = true; }
bool builds_are_cancelled() { return cancelled; }

}  // namespace braid
