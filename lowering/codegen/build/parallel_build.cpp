#include "lowering/codegen/build/parallel_build.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "lowering/options.h"

namespace braid {
namespace {

std::atomic<bool> cancelled{false};

std::atomic<int> interrupts{0};
/// The count of interrupts when this thread's watch began, or -1.
thread_local int interrupts_before_watch = -1;

thread_local bool may_compile = true;

std::mutex watch_mutex;
int watches = 0;
struct sigaction programs_action {};

void note_interrupt(int number, siginfo_t* info, void* context) {
  ++interrupts;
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
  const size_t cores = std::thread::hardware_concurrency();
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

void cancel_builds() { cancelled = true; }
bool builds_are_cancelled() { return cancelled; }

CachedKernelsOnly::CachedKernelsOnly() { may_compile = false; }
CachedKernelsOnly::~CachedKernelsOnly() { may_compile = true; }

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
