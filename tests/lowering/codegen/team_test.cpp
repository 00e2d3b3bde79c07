#include "lowering/codegen/cpu/team.h"

#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <stdexcept>

#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

class TeamOfFive : public testing::Test {
 protected:
  static constexpr int kThreads = 5;

  void SetUp() override { at::set_num_threads(kThreads); }
  void TearDown() override { at::set_num_threads(usual_threads_); }

 private:
  int usual_threads_ = at::get_num_threads();
};

TEST_F(TeamOfFive, EachPartOfEachStepRunsOnce) {
  std::array<int, kThreads> runs{}, expected{};
  with_team([&] {
    EXPECT_EQ(available_threads(), kThreads);
    for (int step = 0; step < 2000; ++step) {
      const int parts = 2 + step % (kThreads - 1);
      run_parts(parts, [&](int64_t part) { runs[part] += static_cast<int>(available_threads()); });
      for (int part = 0; part < parts; ++part) ++expected[part];
      ASSERT_EQ(runs, expected);
    }
  });
}

TEST_F(TeamOfFive, APartsErrorReachesTheLeaderAndTheTeamGoesOn) {
  const auto fail_in_the_last = [](int64_t part) {
    if (part == kThreads - 1) throw std::length_error("no room");
  };
  with_team([&] {
    EXPECT_THROW(run_parts(kThreads, fail_in_the_last), std::length_error);
    EXPECT_NO_THROW(run_parts(kThreads - 1, fail_in_the_last));
  });
  EXPECT_THROW(with_team([&] { run_parts(kThreads, fail_in_the_last); }), std::length_error);
}

TEST_F(TeamOfFive, EachTaskRunsOnceAndEachPartStartsWithItsOwn) {
  constexpr int kTasksOfAThread = 3, kTasks = kThreads * kTasksOfAThread, kSteps = 200;
  std::array<std::atomic<int>, kTasks> runs{}, starts{};
  with_team([&] {
    for (int step = 0; step < kSteps; ++step) {
      TaskQueue::run(kTasks, kThreads, [&](const auto& next) {
        bool is_first = true;
        while (const std::optional<int64_t> task = next()) {
          ++runs[*task];
          if (std::exchange(is_first, false)) ++starts[*task];
        }
      });
    }
  });
  for (int task = 0; task < kTasks; ++task) {
    EXPECT_EQ(runs[task], kSteps);
    EXPECT_EQ(starts[task], task % kTasksOfAThread == 0 ? kSteps : 0);
  }
}

}  // namespace
}  // namespace braid
