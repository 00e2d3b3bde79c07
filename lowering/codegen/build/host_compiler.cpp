#include "lowering/codegen/build/host_compiler.h"

#include <ATen/ceil_div.h>
#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/env.h>
#include <c10/util/error.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <spawn.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>
#include <unordered_set>

#include "lowering/codegen/build/kernel_cache.h"
#include "lowering/codegen/build/parallel_build.h"
#include "lowering/options.h"
#include "lowering/stats.h"

namespace braid {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr auto kCompilerTimeout = std::chrono::seconds(90);
/// Starting a compiler costs about as much as this many kernels.
constexpr size_t kFewestKernelsPerProcess = 4;
constexpr size_t kMostKernelsPerProcess = 32;

struct CompilerHung : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Returns its status. If it hangs, or is no longer wanted, this ends its whole group and throws.
int wait_for_compiler(pid_t process, const std::string& compiler) {
  std::atomic<bool> has_ended = false;
  int status = 0;
  {
    std::thread watcher;
    const auto end_and_reap = c10::make_scope_exit([&] {
      if (!has_ended) kill(-process, SIGKILL);
      if (watcher.joinable()) watcher.join();
      while (waitpid(process, &status, 0) < 0 && errno == EINTR) continue;
    });
    const auto watch = [&] {
      siginfo_t ending{};
      while (waitid(P_PID, process, &ending, WEXITED | WNOWAIT) < 0 && errno == EINTR) continue;
      has_ended = true;
      announce_build_event();
    };
    watcher = std::thread(watch);
    const auto is_over = [&] { return has_ended || builds_are_cancelled() || build_is_interrupted(); };
    if (!wait_for_build_event(is_over, Clock::now() + kCompilerTimeout)) {
      throw CompilerHung(c10::str("the C++ compiler '", compiler, "' hung, and was stopped after ",
                                  kCompilerTimeout.count(), " seconds"));
    }
    if (!has_ended) throw BuildInterrupted();
  }
  return status;
}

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
#if __GLIBC_PREREQ(2, 34)
  // Otherwise it holds the program's pipes and sockets open, and their other ends never learn that the program died.
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
#endif
  // Its own process group keeps the user's Ctrl-C away from it, and lets a timeout reach its children.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t process = 0;
  const int error = posix_spawnp(&process, argv[0], &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error == ENOENT) throw NoCompiler(c10::str("there is no C++ compiler '", compiler, "'"));
  TORCH_CHECK(error == 0, "cannot start the C++ compiler '", compiler, "' (", c10::utils::str_error(error),
              "); install one or set CXX");

  const int status = wait_for_compiler(process, compiler);
  std::string output = kernel_cache::read_file(log);
  TORCH_CHECK(status == 0, "the C++ compiler '", compiler, WIFSIGNALED(status) ? "' was killed" : "' failed", " on ",
              arguments.back(), '\n', output.substr(0, 4000));
  return output;
}

}  // namespace

HostCompiler::HostCompiler(std::string prelude, std::vector<std::string> flags, size_t most_idle_kernels)
    : prelude_(std::move(prelude)), flags_(std::move(flags)), most_idle_kernels_(most_idle_kernels) {
  flags_.insert(flags_.begin(), {"-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-ffp-contract=off", "-fwrapv",
                                 "-fno-strict-aliasing", "-Wl,--no-as-needed"});
}

/// The kernels of a batch share a library, which goes when the last of them has closed it.
HostCompiler::Loaded HostCompiler::load(const std::string& path, const std::string& key) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return {};
  return {dlsym(library, key.c_str()), std::shared_ptr<void>(library, &dlclose)};
}

/// The flags name the instruction set. The C library decides which vector math a kernel can call.
void HostCompiler::identify_toolchain() {
  TORCH_CHECK(why_given_up_.empty(), why_given_up_);
  kernel_cache::directory();  // its failure may pass, and is not the compiler's
  utsname system{};
  uname(&system);
  try {
    toolchain_ = kernel_cache::key(
        c10::str(run_compiler({"--version"}), system.machine, ' ', gnu_get_libc_version(), ' ', c10::Join(" ", flags_)),
        prelude_);
  } catch (const c10::Error& error) {
    why_given_up_ = error.msg();
    throw;
  }
}

std::vector<HostCompiler::Loaded> HostCompiler::compile(const Sources& sources) const {
  std::string text = prelude_;
  std::vector<std::string> keys;
  for (const auto& [key, source] : sources) {
    text += c10::str("\n#define KERNEL ", key, '\n', *source, "#undef KERNEL\n");
    keys.push_back(key);
  }
  const fs::path input = kernel_cache::scratch_path(".cpp");
  const fs::path output = kernel_cache::scratch_path(".so");
  bool keeps_input = false;
  const auto remove_files = c10::make_scope_exit([&] {
    if (!keeps_input) std::remove(input.c_str());
    std::remove(output.c_str());
  });
  kernel_cache::write_file(input, text);
  std::vector<std::string> arguments = flags_;
  arguments.insert(arguments.end(), {"-o", output, input});
  try {
    run_compiler(std::move(arguments));
  } catch (const c10::Error&) {
    keeps_input = true;  // the message points at it
    throw;
  }
  // Loading comes first, so that only what loads is kept, and so that nothing depends on the cache taking it.
  std::vector<Loaded> kernels;
  for (const std::string& key : keys) {
    if (kernels.emplace_back(load(output, key)).entry != nullptr) continue;
    const char* cause = dlerror();
    TORCH_CHECK(false, "cannot load what the C++ compiler made: ", cause != nullptr ? cause : key);
  }
  kernel_cache::publish(kernel_cache::read_file(output), keys);
  return kernels;
}

void HostCompiler::compile_all(const Sources& sources) {
  TORCH_CHECK(why_given_up_.empty(), why_given_up_);
  const size_t batch_size =
      std::clamp(at::ceil_div(sources.size(), build_threads()), kFewestKernelsPerProcess, kMostKernelsPerProcess);
  std::vector<Sources> batches(at::ceil_div(sources.size(), batch_size));
  for (size_t k = 0; k < sources.size(); ++k) batches[k % batches.size()].push_back(sources[k]);
  std::vector<std::vector<Loaded>> kernels(batches.size());
  build_in_parallel(batches.size(), [&](size_t k) { kernels[k] = compile(batches[k]); });
  for (size_t k = 0; k < sources.size(); ++k)
    loaded_[sources[k].first] = std::move(kernels[k % batches.size()][k / batches.size()]);
}

size_t HostCompiler::build(const std::vector<Job>& jobs, bool may_compile) try {
  if (jobs.empty()) return 0;
  if (toolchain_.empty()) identify_toolchain();
  std::vector<std::string> keys;
  std::unordered_set<std::string> seen;
  Sources missing;
  for (const Job& job : jobs) {
    const std::string& key = keys.emplace_back(kernel_cache::key(toolchain_, *job.source));
    if (loaded_.contains(key) || !seen.insert(key).second) continue;
    if (dumping(DumpTopic::Kernel)) dump(key, '\n' + *job.source);
    const std::optional<fs::path> cached = kernel_cache::find(key);
    if (Loaded kernel = cached ? load(*cached, key) : Loaded(); kernel.entry != nullptr) {
      loaded_[key] = std::move(kernel);
      ++stats().kernels_loaded;
    } else if (may_compile) {
      missing.emplace_back(key, job.source);
    }
  }
  if (!missing.empty()) compile_all(missing);
  ++builds_;
  for (size_t k = 0; k < jobs.size(); ++k) {
    if (!loaded_.contains(keys[k])) continue;
    Loaded& kernel = loaded_.at(keys[k]);
    *jobs[k].entry = kernel.entry;
    kernel.last_build = builds_;
    *jobs[k].hold = kernel.library;
  }
  // Unloading happens here alone, so that dropping a plan never takes the dynamic loader's lock.
  erase_idle_kernels(loaded_, most_idle_kernels_);
  return missing.size();
} catch (const CompilerHung& error) {
  why_given_up_ = error.what();
  throw;
}

}  // namespace braid
