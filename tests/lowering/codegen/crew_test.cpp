#include "lowering/codegen/cpu/crew.h"

#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <future>
#include <thread>

#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

class CrewOfTwo : public testing::Test {
 protected:
  void SetUp() override {
    if (usable_cores() < 2 || omp_get_proc_bind() != omp_proc_bind_false) GTEST_SKIP() << "there can be no crew";
    at::set_num_threads(2);
  }
  void TearDown() override { at::set_num_threads(usual_threads_); }

 private:
  int usual_threads_ = at::get_num_threads();
};

TEST_F(CrewOfTwo, AnErrandRunsWithoutItsOwner) {
  std::promise<int64_t> threads;
  const std::unique_ptr<Errand> errand = Errand::start([&] { threads.set_value(available_threads()); });
  ASSERT_NE(errand, nullptr);
  EXPECT_EQ(threads.get_future().get(), 2);
  EXPECT_EQ(Errand::start([] {}), nullptr);
}

TEST_F(CrewOfTwo, EachPartRunsOnceWheneverTheOwnerJoins) {
  constexpr int kErrands = 600, kSteps = 20;
  std::array<int, 2> runs{};
  const auto take_steps = [&] {
    for (int step = 0; step < kSteps; ++step) run_parts(2, [&](int64_t part) { ++runs[part]; });
  };
  for (int number = 1; number <= kErrands; ++number) {
    std::unique_ptr<Errand> errand = Errand::start(take_steps);
    ASSERT_NE(errand, nullptr);
    if (number % 3 == 1) std::this_thread::yield();
    if (number % 3 == 2) wait_for_errand();
    errand.reset();
    with_team(take_steps);
    ASSERT_EQ(runs, (std::array{2 * number * kSteps, 2 * number * kSteps}));
  }
  EXPECT_EQ(at::get_num_threads(), 2);
}

TEST_F(CrewOfTwo, ThereIsNoneWithOneThreadOrMoreThanCores) {
  for (const int64_t threads : {int64_t{1}, usable_cores() + 1}) {
    at::set_num_threads(static_cast<int>(threads));
    EXPECT_EQ(Errand::start([] {}), nullptr);
  }
}

}  // namespace
}  // namespace braid
