#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <latch>
#include <thread>

#include "backend/plan/planner.h"
#include "lowering/stats.h"

namespace braid {
namespace {

constexpr int kThreads = 8;

/// The values are small integers, so any order of summation gives the same ones.
at::Tensor thread_step(const at::Tensor& shared, const at::Tensor& own, int thread) {
  own.add_(1);
  const at::Tensor result = shared.narrow(0, thread, own.size(0)) * own;
  return thread % 2 == 0 ? (result - thread).relu() : result.sum() + own;
}

/// Each thread reads a tensor that all share, writes one of its own, and compares every step with the CPU's.
void record_and_read_in_threads(int steps) {
  const at::Tensor shared = at::arange(64, at::kFloat);
  const at::Tensor shared_on_braid = shared.to(at::Device("braid")).neg().neg();  // pending when the threads start
  std::latch start(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      const at::Tensor own = at::zeros({16 + thread});
      const at::Tensor own_on_braid = own.to(at::Device("braid"));
      start.arrive_and_wait();
      for (int step = 0; step < steps; ++step) {
        const at::Tensor actual = thread_step(shared_on_braid, own_on_braid, thread).cpu();
        ASSERT_TRUE(actual.equal(thread_step(shared, own, thread))) << "thread " << thread << ", step " << step;
      }
    });
  }
}

TEST(Threads, EightRecordAndReadWhileThePlannerCompiles) {
  // How the threads' ops interleave decides which graphs there are, so it may take some rounds for plans to be used.
  constexpr int kMostRounds = 200;
  const int64_t fused_before = stats().ops_fused;
  for (int round = 0; round < kMostRounds && stats().ops_fused == fused_before && !HasFailure(); ++round) {
    record_and_read_in_threads(/*steps=*/50);
    if (round % 2 == 1) wait_for_planner();
  }
  record_and_read_in_threads(/*steps=*/50);
  EXPECT_GT(stats().ops_fused, fused_before);
}

}  // namespace
}  // namespace braid
