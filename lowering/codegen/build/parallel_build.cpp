#include "lowering/codegen/build/parallel_build.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <csignal>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "lowering/cores.h"
#include "lowering/options.h"

namespace braid {
namespace {

std::atomic<bool> cancelled{false};
/// Waiting threads sleep on it, as a futex.
std::atomic<uint32_t> build_events{0};

std::atomic<int> interrupts{0};
/// The count of interrupts when this thread's watch began, or -1.
thread_local int interrupts_before_watch = -1;

thread_local bool may_compile = true;
thread_local int scopes_compiling_at_once = 0;

std::mutex watch_mutex;
int watches = 0;
struct sigaction programs_action {};

void note_interrupt(int number, siginfo_t* info, void* context) {
  ++interrupts;
  announce_build_event();
  if ((programs_action.sa_flags & SA_SIGINFO) != 0) return programs_action.sa_sigaction(number, info, context);
  programs_action.sa_handler(number);
}

struct sigaction interrupt_action() {
  struct sigaction action {};
  sigaction(SIGINT, nullptr, &action);
  return action;
}

}  // namespace

size_t build_threads() {
  constexpr size_t kMostThreads = 8;
  const size_t cores = usable_cores();
  return std::clamp<size_t>(options().compile == CompileMode::Sync ? cores : cores / 2, 1, kMostThreads);
}

void build_in_parallel(size_t count, const std::function<void(size_t)>& build) {
  if (count > 0 && !may_compile) throw BuildInterrupted();
  std::atomic<size_t> next{0};
  const auto work = [&, watch = interrupts_before_watch] {
    interrupts_before_watch = watch;
    const auto start_no_more = c10::make_scope_exit([&] { next = count; });
    for (size_t k = next++; k < count; k = next++) {
      TORCH_CHECK(!cancelled, "the process is exiting");
      if (build_is_interrupted()) throw BuildInterrupted();
      build(k);
    }
  };
  std::vector<std::future<void>> helpers;
  for (size_t k = 1; k < std::min(count, build_threads()); ++k) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

bool wait_for_build_event(const std::function<bool()>& is_over, std::chrono::steady_clock::time_point deadline) {
  const std::chrono::nanoseconds since_boot = deadline.time_since_epoch();
  const timespec until{since_boot.count() / std::nano::den, since_boot.count() % std::nano::den};
  for (uint32_t seen = build_events; !is_over(); seen = build_events) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    syscall(SYS_futex, &build_events, FUTEX_WAIT_BITSET_PRIVATE, seen, &until, nullptr, FUTEX_BITSET_MATCH_ANY);
  }
  return true;
}

void announce_build_event() {
  ++build_events;
  syscall(SYS_futex, &build_events, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void cancel_builds() {
  cancelled = true;
  announce_build_event();
}

bool builds_are_cancelled() { return cancelled; }

CachedKernelsOnly::CachedKernelsOnly() { may_compile = false; }
CachedKernelsOnly::~CachedKernelsOnly() { may_compile = true; }

CompilingAtOnce::CompilingAtOnce() { ++scopes_compiling_at_once; }
CompilingAtOnce::~CompilingAtOnce() { --scopes_compiling_at_once; }
bool CompilingAtOnce::is_wanted() { return scopes_compiling_at_once > 0; }

void become_background_thread(const char* name) {
  // Low enough to favour the program, high enough to get work done beside spinning OpenMP threads.
  constexpr int kNiceness = 3;
  pthread_setname_np(pthread_self(), name);
  setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + kNiceness);
}

InterruptWatch::InterruptWatch() {
  interrupts_before_watch = interrupts;
  const std::lock_guard lock(watch_mutex);
  if (watches++ > 0) return;
  struct sigaction action = interrupt_action();
  // Without a handler, Ctrl-C ends the process or is ignored, and neither needs help.
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN || action.sa_sigaction == &note_interrupt) return;
  programs_action = action;
  action.sa_sigaction = &note_interrupt;
  action.sa_flags |= SA_SIGINFO;
  sigaction(SIGINT, &action, nullptr);
}

InterruptWatch::~InterruptWatch() {
  interrupts_before_watch = -1;
  const std::lock_guard lock(watch_mutex);
  if (--watches == 0 && interrupt_action().sa_sigaction == &note_interrupt)
    sigaction(SIGINT, &programs_action, nullptr);
}

bool build_is_interrupted() { return interrupts_before_watch >= 0 && interrupts != interrupts_before_watch; }

}  // namespace braid
