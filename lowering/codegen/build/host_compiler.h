#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#include "lowering/codegen/build/idle_kernels.h"

namespace braid {

/// The machine has no compiler. That is not an error, and causes no warning.
struct NoCompiler : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Builds generated C++ with the system compiler ($CXX, or c++) and loads it, through the kernel cache.
class HostCompiler {
 public:
  /// Of the kernels that no plan holds, the `most_idle_kernels` most recently requested stay loaded.
  HostCompiler(std::string prelude, std::vector<std::string> flags, size_t most_idle_kernels = kMostIdleKernels);

  struct Job {
    /// Defines the extern "C" function that the macro KERNEL names.
    const std::string* source;
    void** entry;
    /// Gets what keeps the entry loaded.
    std::shared_ptr<void>* hold;
  };
  /// Fills in every job's entry, and returns how many sources were compiled. Throws if the compiler fails. One that
  /// has hung, or could not print its version, is not started again. Unless it may compile, it fills in only the
  /// entries that a cache has.
  size_t build(const std::vector<Job>& jobs, bool may_compile = true);

 private:
  struct Loaded {
    void* entry = nullptr;
    std::shared_ptr<void> library;
    uint64_t last_build = 0;
  };
  using Sources = std::vector<std::pair<std::string, const std::string*>>;

  static Loaded load(const std::string& path, const std::string& key);
  void identify_toolchain();
  std::vector<Loaded> compile(const Sources& sources) const;
  void compile_all(const Sources& sources);

  std::string prelude_, toolchain_, why_given_up_;
  std::vector<std::string> flags_;
  size_t most_idle_kernels_;
  uint64_t builds_ = 0;
  std::unordered_map<std::string, Loaded> loaded_;
};

}  // namespace braid
