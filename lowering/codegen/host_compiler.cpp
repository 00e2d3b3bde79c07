#include "lowering/codegen/host_compiler.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/env.h>
#include <c10/util/error.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>
#include <unordered_set>

#include "lowering/codegen/kernel_cache.h"
#include "lowering/codegen/parallel_build.h"
#include "lowering/options.h"
#include "lowering/stats.h"

namespace braid {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr auto kCompilerTimeout = std::chrono::seconds(120);
/// Starting a compiler costs about as much as this many kernels.
constexpr size_t kFewestKernelsPerProcess = 4;
constexpr size_t kMostKernelsPerProcess = 32;

/// Runs the compiler, with no shell in between, and returns what it printed.
std::string run_compiler(std::vector<std::string> arguments) {
  const std::string compiler = c10::utils::get_env("CXX").value_or("c++");
  arguments.insert(arguments.begin(), compiler);
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  const fs::path log = kernel_cache::scratch_path(".log");
  const auto remove_log = c10::make_scope_exit([&] { std::remove(log.c_str()); });

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  // Its own process group keeps the user's Ctrl-C away from it, and lets a timeout reach its children.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t process = 0;
  const int error = posix_spawnp(&process, argv[0], &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  TORCH_CHECK(error == 0, "cannot start the C++ compiler '", compiler, "' (", c10::utils::str_error(error),
              "); install one or set CXX");

  const Clock::time_point deadline = Clock::now() + kCompilerTimeout;
  int status = 0;
  while (waitpid(process, &status, WNOHANG) == 0) {
    if (Clock::now() > deadline || builds_are_cancelled()) kill(-process, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  std::string output = kernel_cache::read_file(log);
  TORCH_CHECK(status == 0, "the C++ compiler '", compiler, WIFSIGNALED(status) ? "' hung or was killed" : "' failed",
              " on ", arguments.back(), '\n', output.substr(0, 4000));
  return output;
}

}  // namespace

HostCompiler::HostCompiler(std::string prelude, std::vector<std::string> flags)
    : prelude_(std::move(prelude)), flags_(std::move(flags)) {}

bool HostCompiler::load(const std::string& key) {
  if (!kernel_cache::read(key)) return false;
  void* library = dlopen((kernel_cache::directory() / key).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, key.c_str()) : nullptr;
  if (entry != nullptr) loaded_[key] = entry;
  return entry != nullptr;
}

void HostCompiler::compile(const Sources& sources) const {
  std::string text = prelude_;
  std::vector<std::string> keys;
  for (const auto& [key, source] : sources) {
    text += c10::str("\n#define KERNEL ", key, '\n', *source, "#undef KERNEL\n");
    keys.push_back(key);
  }
  // The source of a failed build stays, for the error message to point at.
  const fs::path input = kernel_cache::scratch_path(".cpp");
  const fs::path output = kernel_cache::scratch_path(".so");
  kernel_cache::write_file(input, text);
  std::vector<std::string> arguments{
      "-std=c++17",         "-shared", "-fPIC", "-pipe", "-w", "-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing",
      "-Wl,--no-as-needed", "-o",      output};
  arguments.insert(arguments.end(), flags_.begin(), flags_.end());
  arguments.push_back(input);
  run_compiler(std::move(arguments));
  kernel_cache::publish(kernel_cache::read_file(output), keys);
  fs::remove(input);
  fs::remove(output);
}

size_t HostCompiler::build(const std::vector<Job>& jobs) {
  if (jobs.empty()) return 0;
  if (toolchain_.empty())
    toolchain_ = kernel_cache::key(run_compiler({"--version"}) + c10::Join(" ", flags_), prelude_);
  std::vector<std::string> keys;
  std::unordered_set<std::string> seen;
  Sources missing;
  for (const Job& job : jobs) {
    const std::string& key = keys.emplace_back(kernel_cache::key(toolchain_, *job.source));
    if (loaded_.contains(key) || !seen.insert(key).second) continue;
    if (dumping(DumpTopic::Kernel)) dump(key, '\n' + *job.source);
    if (load(key)) {
      ++stats().kernels_loaded;
    } else {
      missing.emplace_back(key, job.source);
    }
  }
  const size_t batch_size = std::clamp((missing.size() + build_threads() - 1) / build_threads(),
                                       kFewestKernelsPerProcess, kMostKernelsPerProcess);
  std::vector<Sources> batches((missing.size() + batch_size - 1) / batch_size);
  for (size_t k = 0; k < missing.size(); ++k) batches[k % batches.size()].push_back(missing[k]);
  build_in_parallel(batches.size(), [&](size_t k) { compile(batches[k]); });
  for (const auto& entry : missing)
    TORCH_CHECK(load(entry.first), "cannot load the compiled kernel ", kernel_cache::directory() / entry.first);
  for (size_t k = 0; k < jobs.size(); ++k) *jobs[k].entry = loaded_.at(keys[k]);
  return missing.size();
}

}  // namespace braid
