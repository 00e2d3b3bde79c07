#include "lowering/codegen/cuda/cuda_trials.h"

#include <gtest/gtest.h>

#include "lowering/codegen/cuda/cuda_launcher.h"
#include "tests/support/sample_kernels.h"

namespace braid {
namespace {

constexpr CostModel::CudaTrials kSmallTrials{.fewest_points = 1, .runs = 1};

/// The shim as a new process would have it, on a GPU of a model that the cache may know.
class TimedShim final : public CudaLauncher {
 public:
  TimedShim(std::string model, std::vector<double> seconds, const CostModel::CudaTrials& limits = kSmallTrials)
      : CudaLauncher(limits), model_(std::move(model)), seconds_(std::move(seconds)) {}

  size_t compile(const std::vector<CudaEntry*>& entries) override {
    compiled += entries.size();
    return shim_.compile(entries);
  }
  void launch(const CudaEntry& entry, CudaLaunch& launch) const override {
    launched.push_back(entry.text);
    shim_.launch(entry, launch);
  }
  int64_t multiprocessors() const override { return shim_.multiprocessors(); }
  char* workspace() const override { return shim_.workspace(); }
  std::string machine() const override { return model_; }
  double seconds_of(c10::function_ref<void()> launches) const override {
    launches();
    return seconds_.at(timings++);
  }

  void run_and_check(const te::Kernel& original) {
    const te::Kernel kernel = test::prepared(original, *this);
    test::expect_as_interpreted(original, test::run_sample(kernel, *this, generate_tunable(kernel)));
  }

  size_t compiled = 0;
  mutable size_t timings = 0;
  mutable std::vector<std::string> launched;

 private:
  CudaLauncher& shim_ = static_cast<CudaLauncher&>(find_codegen("cuda-shim", TargetKind::Cpu));
  std::string model_;
  std::vector<double> seconds_;
};

std::string unknown_model() { return std::to_string(std::random_device()()); }

/// It has one rival, with smaller blocks.
te::Kernel long_rows() { return test::softmax(4, 8192); }

TEST(CudaTrials, TheWinnerRunsAndIsAllThatTheNextProcessCompiles) {
  const std::string model = unknown_model();
  TimedShim first(model, {2e-3, 1e-3});
  first.run_and_check(long_rows());
  first.run_and_check(long_rows());
  ASSERT_EQ(first.launched.size(), 4);
  EXPECT_NE(first.launched[0], first.launched[1]);
  EXPECT_EQ(std::ranges::count(first.launched, first.launched[1]), 3);

  TimedShim second(model, {});
  second.run_and_check(long_rows());
  EXPECT_EQ(second.compiled, 1);
  EXPECT_EQ(second.launched, std::vector{first.launched[1]});
}

TEST(CudaTrials, ANarrowLeadIsNoise) {
  TimedShim gpu(unknown_model(), {1e-3, 0.99e-3});
  gpu.run_and_check(long_rows());
  EXPECT_EQ(gpu.launched.at(2), gpu.launched[0]);
}

TEST(CudaTrials, TheyEndWithTheBudget) {
  TimedShim gpu(unknown_model(), {2 * kSmallTrials.most_seconds});
  gpu.run_and_check(long_rows());
  EXPECT_EQ(gpu.timings, 1);
  const size_t compiled = gpu.compiled;
  gpu.run_and_check(test::softmax(5, 8192));
  EXPECT_EQ(gpu.compiled, compiled + 1);
}

TEST(CudaTrials, AKernelThatUpdatesInPlaceRunsOnce) {
  const auto rivals_if_stored_to = [](int buffer) {
    test::KernelWriter writer{{4}, {8192, true}};
    const te::Term x = writer.load(0, {8192, 1});
    writer.store(buffer, {8192, 1}, x - apply(te::Op::ReduceMax, x));
    const te::Kernel kernel = writer.finish();
    const CudaSource chosen = print_cuda_source(kernel, choose_cuda_schedule(kernel, cuda_costs()));
    return CudaTrials(kSmallTrials).rivals_of(kernel, chosen, cuda_costs()).size();
  };
  EXPECT_GT(rivals_if_stored_to(1), 0);
  EXPECT_EQ(rivals_if_stored_to(0), 0);
}

}  // namespace
}  // namespace braid
