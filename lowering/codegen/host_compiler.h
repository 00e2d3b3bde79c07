#pragma once

#include <string>
#include <unordered_map>
#include <vector>

namespace braid {

/// Builds generated C++ with the system compiler ($CXX, or c++) and loads it, through the kernel cache.
class HostCompiler {
 public:
  HostCompiler(std::string prelude, std::vector<std::string> flags);

  struct Job {
    /// Defines the extern "C" function that the macro KERNEL names.
    const std::string* source;
    void** entry;
  };
  /// Fills in every job's entry, and returns how many sources were compiled. Throws if the compiler fails.
  size_t build(const std::vector<Job>& jobs);

 private:
  using Sources = std::vector<std::pair<std::string, const std::string*>>;
  void compile(const Sources& sources) const;
  bool load(const std::string& key);

  std::string prelude_, toolchain_;
  std::vector<std::string> flags_;
  std::unordered_map<std::string, void*> loaded_;
};

}  // namespace braid
