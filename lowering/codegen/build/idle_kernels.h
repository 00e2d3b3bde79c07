#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace braid {

constexpr size_t kMostIdleKernels = 512;

/// Of the kernels that no plan holds, erases all but the `most_idle` most recently requested. A kernel has a shared
/// pointer `library`, which plans copy, and a number `last_build`.
template <class KernelsByKey>
void erase_idle_kernels(KernelsByKey& kernels, size_t most_idle) {
  std::vector<typename KernelsByKey::iterator> idle;
  for (auto kernel = kernels.begin(); kernel != kernels.end(); ++kernel) {
    if (kernel->second.library.use_count() == 1) idle.push_back(kernel);
  }
  if (idle.size() <= most_idle) return;
  std::ranges::sort(idle, std::greater(), [](const auto& kernel) { return kernel->second.last_build; });
  for (size_t k = most_idle; k < idle.size(); ++k) kernels.erase(idle[k]);
}

}  // namespace braid
