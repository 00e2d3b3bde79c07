#include "lowering/codegen/cpu/cpu_compiler.h"

#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <thread>

#include "lowering/codegen/build/host_compiler.h"
#include "lowering/codegen/build/parallel_build.h"
#include "lowering/cores.h"
#include "lowering/stats.h"

namespace braid::cpu_compiler {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using std::chrono::nanoseconds;

/// What GCC takes for a batch, for each kernel in it, and for each of their expressions.
constexpr nanoseconds kTimeOfABatch = 60ms, kTimeOfAKernel = 12ms, kTimeOfAnExpression = 1ms;
/// Printing a kernel and loading it from the cache takes about this long.
constexpr nanoseconds kLossWorthALook = 1ms;
/// A kernel that has lost less than this is not compiled, however much time there is.
constexpr nanoseconds kLossWorthACompile = 2ms;
/// Where the program's threads fill every core, a compile stalls them at their barriers, and costs them this many times
/// its own time. A batch is then compiled once it has lost as much.
constexpr int kCostOfStalling = 3;
/// A program that has run for longer than this is likely to go on, so a share of its further time may go to compiling.
constexpr nanoseconds kShortProgram = 4s;
constexpr double kShareOfALongProgram = 0.25;
constexpr nanoseconds kTimeBetweenDecisions = 100ms;

std::vector<std::string> compiler_flags() {
  // Reading the symbols of the C++ library would take the linker as long as compiling a kernel does.
  std::vector<std::string> flags{"-O2",
                                 "-fno-tree-vectorize",
                                 "-fno-math-errno",
                                 "-fno-trapping-math",
                                 "-fno-exceptions",
                                 "-nodefaultlibs",
                                 "-lm",
                                 "-lmvec",
                                 "-lc",
                                 "-lgcc_s",
                                 c10::str("-DGLIBC_RELEASE=", __GLIBC__ * 100 + __GLIBC_MINOR__)};
  if (instruction_set() >= InstructionSet::Avx2) flags.insert(flags.end(), {"-march=haswell"});
  if (instruction_set() == InstructionSet::Avx512)
    flags.insert(flags.end(), {"-march=skylake-avx512", "-mprefer-vector-width=512"});
  return flags;
}

nanoseconds time_to_compile(const CodeToCompile& code) {
  return kTimeOfAKernel + kTimeOfAnExpression * code.statements();
}

void drop_repeats(Codes& codes) {
  std::ranges::sort(codes);
  codes.erase(std::unique(codes.begin(), codes.end()), codes.end());
}

class Compiler {
 public:
  enum class Sources : uint8_t { CacheOnly, CacheOrCompiler };

  /// One thread builds at a time. Ctrl-C and exit end the wait for its turn.
  size_t build(Codes codes, Sources sources) {
    const auto is_compiled = [](const auto& code) { return code->compiled() != nullptr; };
    if (has_given_up_ || std::ranges::all_of(codes, is_compiled)) return 0;
    while (is_building_.exchange(true)) {
      wait_for_build_event([&] { return !is_building_ || build_is_interrupted(); });
      if (build_is_interrupted()) throw BuildInterrupted();
    }
    const auto let_others = c10::make_scope_exit([&] {
      is_building_ = false;
      announce_build_event();
    });
    std::erase_if(codes, is_compiled);
    drop_repeats(codes);
    try {
      return build_in_turn(codes, sources);
    } catch (const NoCompiler&) {
      give_up();
    } catch (const BuildInterrupted&) {
      throw;
    } catch (const std::exception& error) {
      const auto* own = dynamic_cast<const c10::Error*>(&error);
      const std::string cause = own != nullptr ? own->msg() : error.what();
      if (builds_are_cancelled()) return 0;
      TORCH_WARN_ONCE("braid: some kernels could not be compiled and stay interpreted, with the same results: ", cause);
    }
    return 0;
  }

  void ask_for(const std::shared_ptr<CodeToCompile>& code, bool is_worth_compiling) {
    const std::lock_guard lock(mutex_);
    if (has_given_up_ || is_stopped_) return;
    has_spare_cores_ = at::get_num_threads() < usable_cores();
    (is_worth_compiling ? to_compile_ : to_look_up_).push_back(code);
    if (!thread_.joinable()) thread_ = std::thread([this] { work(); });
    changed_.notify_all();
  }

  void give_up() { has_given_up_ = true; }
  bool is_building() const { return is_building_; }

  void stop() {
    {
      const std::lock_guard lock(mutex_);
      is_stopped_ = true;
    }
    changed_.notify_all();
    if (thread_.joinable()) thread_.join();
  }

 private:
  using Wanted = std::vector<std::weak_ptr<CodeToCompile>>;

  size_t build_in_turn(Codes& codes, Sources sources) {
    std::vector<CodeToCompile::Printed> printed;
    for (const std::shared_ptr<CodeToCompile>& code : codes) printed.push_back(code->print());
    std::vector<HostCompiler::Job> jobs;
    for (CodeToCompile::Printed& each : printed) jobs.push_back({&each.source.text, &each.entry, &each.library});
    const size_t compiled = host_.build(jobs, /*may_compile=*/sources == Sources::CacheOrCompiler);
    for (size_t k = 0; k < codes.size(); ++k) {
      if (printed[k].entry != nullptr) codes[k]->take_compiled(std::move(printed[k]));
    }
    return compiled;
  }

  static Codes still_interpreted(const Wanted& wanted) {
    Codes codes;
    for (const std::weak_ptr<CodeToCompile>& entry : wanted) {
      std::shared_ptr<CodeToCompile> code = entry.lock();
      if (code && code->compiled() == nullptr) codes.push_back(std::move(code));
    }
    drop_repeats(codes);
    return codes;
  }

  /// Takes from the waiting codes as many of the most rewarding as there is time for.
  Codes take_batch() {
    std::vector<std::pair<double, std::shared_ptr<CodeToCompile>>> by_reward;
    for (std::shared_ptr<CodeToCompile>& code : still_interpreted(std::exchange(to_compile_, {})))
      by_reward.emplace_back(nanoseconds(code->loss) / (1.0 * time_to_compile(*code)), std::move(code));
    std::ranges::sort(by_reward, std::greater());
    const auto allowance = kShareOfALongProgram * (Clock::now() - start_ - kShortProgram) - time_spent_;
    nanoseconds time = kTimeOfABatch, loss{};
    size_t count = 0;
    for (size_t k = 0; k < by_reward.size(); ++k) {
      time += time_to_compile(*by_reward[k].second);
      loss += nanoseconds(by_reward[k].second->loss);
      if (has_spare_cores_ || loss >= kCostOfStalling * time || time <= allowance) count = k + 1;
    }
    Codes batch;
    for (auto& [reward, code] : by_reward) batch.size() < count ? batch.push_back(code) : to_compile_.push_back(code);
    return batch;
  }

  void work() {
    become_background_thread("braid-compiler");
    std::unique_lock lock(mutex_);
    while (!is_stopped_ && !has_given_up_) {
      Codes looked_up = still_interpreted(std::exchange(to_look_up_, {}));
      Codes batch = looked_up.empty() ? take_batch() : Codes();
      if (looked_up.empty() && batch.empty()) {
        if (to_compile_.empty()) changed_.wait(lock);
        // Kernels that run together become due together, and share a batch.
        changed_.wait_for(lock, kTimeBetweenDecisions, [&] { return is_stopped_; });
        continue;
      }
      lock.unlock();
      const Clock::time_point began = Clock::now();
      try {
        build(std::move(looked_up), Sources::CacheOnly);
        count_compiled(build(std::move(batch), Sources::CacheOrCompiler));
      } catch (const BuildInterrupted&) {  // NOLINT(bugprone-empty-catch): the process is exiting
      }
      lock.lock();
      time_spent_ += Clock::now() - began;
    }
  }

  /// Only the thread that has set `is_building_` uses it.
  HostCompiler host_{kCpuPrelude, compiler_flags()};
  std::atomic<bool> is_building_ = false, has_given_up_ = false;

  /// It guards all that follows.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::thread thread_;
  Wanted to_look_up_, to_compile_;
  bool is_stopped_ = false, has_spare_cores_ = false;
  const Clock::time_point start_ = Clock::now();
  nanoseconds time_spent_{};
};

/// Null until the first kernel needs it. Leaked, since tensors may flush during exit.
std::atomic<Compiler*> instance = nullptr;

Compiler& compiler() {
  if (instance == nullptr) {
    auto made = std::make_unique<Compiler>();
    if (Compiler* none = nullptr; instance.compare_exchange_strong(none, made.get())) return *made.release();
  }
  return *instance;
}

}  // namespace

size_t compile_now(Codes codes) { return compiler().build(std::move(codes), Compiler::Sources::CacheOrCompiler); }

void note_loss(const std::shared_ptr<CodeToCompile>& code, int64_t lost) {
  const nanoseconds before(code->loss.fetch_add(lost, std::memory_order_relaxed)), after = before + nanoseconds(lost);
  if (after < kLossWorthALook) return;
  // The request is repeated whenever the loss doubles, since one can be lost to a fork, a failed compile, or a thread
  // that cannot start.
  const auto doublings = [](nanoseconds loss) { return std::bit_width<uint64_t>(loss / kLossWorthACompile); };
  try {
    if (before < kLossWorthALook) compiler().ask_for(code, /*is_worth_compiling=*/false);
    if (doublings(after) > doublings(before)) compiler().ask_for(code, /*is_worth_compiling=*/true);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

void stop() {
  if (instance != nullptr) compiler().stop();
}

void reset_after_fork() {
  const Compiler* const parents = instance.exchange(nullptr);
  if (parents != nullptr && parents->is_building()) compiler().give_up();
}

}  // namespace braid::cpu_compiler
