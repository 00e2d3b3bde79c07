#include "lowering/codegen/cuda/cuda_schedule.h"

#include <gtest/gtest.h>

#include "lowering/codegen/cuda/cuda_launcher.h"
#include "tests/support/sample_kernels.h"

namespace braid {
namespace {

CudaLauncher& cuda_shim() { return static_cast<CudaLauncher&>(find_codegen("cuda-shim", TargetKind::Cpu)); }

CudaSchedule cuda_schedule_of(const te::Kernel& kernel) {
  return choose_cuda_schedule(test::prepared(kernel, cuda_shim()), cuda_costs());
}

/// Changes the chosen schedule, and expects other source that gives the interpreter's values.
void expect_same_values_on_shim(const te::Kernel& original, void (*change)(CudaSchedule&)) {
  const te::Kernel kernel = test::prepared(original, cuda_shim());
  const CudaSchedule chosen = choose_cuda_schedule(kernel, cuda_costs());
  CudaSchedule schedule = chosen;
  change(schedule);
  SCOPED_TRACE(c10::str(schedule));
  EXPECT_NE(print_cuda_source(kernel, schedule).body, print_cuda_source(kernel, chosen).body);
  test::expect_as_interpreted(original,
                              test::run_sample(kernel, cuda_shim(), cuda_shim().generate_with(kernel, schedule)));
}

TEST(CudaSchedule, LanesFollowSizeAndAlignment) {
  EXPECT_EQ(c10::str(cuda_schedule_of(test::pointwise(100, 0))), "lanes 1 along axis 0, block 128 x 1, 32-bit indices");
  EXPECT_EQ(c10::str(cuda_schedule_of(test::pointwise(1 << 20, 0))),
            "lanes 4 along axis 0, block 256 x 1, 32-bit indices");
  EXPECT_EQ(c10::str(cuda_schedule_of(test::pointwise(40000, 3))),
            "lanes 4 along axis 0, 32 apart, block 128 x 1, 32-bit indices");
}

/// Lets the chosen schedule run, and gives it as text.
std::string checked_on_shim(const te::Kernel& original) {
  const te::Kernel kernel = test::prepared(original, cuda_shim());
  test::expect_as_interpreted(original, test::run_sample(kernel, cuda_shim(), cuda_shim().generate(kernel)));
  return c10::str(cuda_schedule_of(original));
}

TEST(CudaSchedule, LongOddRowsArePeeled) {
  for (const te::Kernel& kernel :
       {test::softmax(9, 5001), test::softmax(9, 5002), test::full_sum(200001), test::pointwise(40001, 0)})
    EXPECT_NE(checked_on_shim(kernel).find("peeled"), std::string::npos);
  // These rows are aligned at other columns each.
  EXPECT_NE(checked_on_shim(test::column_sum(50, 1001)).find("32 apart"), std::string::npos);
}

TEST(CudaSchedule, TransposesOfAnySizeGetPatches) {
  for (const auto& [rows, columns] : {std::pair(512, 768), {513, 767}, {516, 765}, {17, 16001}, {30001, 9}})
    EXPECT_NE(checked_on_shim(test::transpose(rows, columns)).find("patches"), std::string::npos) << rows;
}

TEST(CudaSchedule, ShortRowsShareABlockAndStayInRegisters) {
  EXPECT_EQ(c10::str(cuda_schedule_of(test::softmax(37, 10))),
            "lanes 1 along axis 1, block 8 x 16, unrolled whole, 32-bit indices");
}

TEST(CudaSchedule, ManyRowsOfChangingLengthGetAWarpEach) {
  Tape tape;
  const Tape::Scope scope(tape);
  const Sym columns = tape.symbol(0, 197);
  const auto threads_for = [&](int64_t rows) {
    test::KernelWriter writer{{rows}, {columns, true}};
    writer.store(1, {1, 0}, apply(te::Op::ReduceMax, writer.load(0, {columns, 1})));
    return cuda_schedule_of(writer.finish()).inner_threads;
  };
  EXPECT_EQ(threads_for(20'000), kWarp);
  EXPECT_GT(threads_for(20), kWarp);
}

TEST(CudaSchedule, OnlyOneSweepThatLeavesTheGpuIdleCanSplit) {
  EXPECT_TRUE(cuda_schedule_of(test::full_sum(200001)).can_split);
  EXPECT_TRUE(cuda_schedule_of(test::column_sum(3000, 64)).can_split);
  EXPECT_FALSE(cuda_schedule_of(test::column_sum(3000, 1 << 17)).can_split);
  EXPECT_FALSE(cuda_schedule_of(test::softmax(3, 200001)).can_split);
}

TEST(CudaSchedule, IndicesAreWideForHugeKernelsAndFlips) {
  EXPECT_TRUE(cuda_schedule_of(test::pointwise(int64_t{1} << 32, 0)).has_wide_indices);
  EXPECT_TRUE(cuda_schedule_of(test::flipped(100, 256)).has_wide_indices);
}

TEST(CudaSchedule, IndicesAreWideOnceASizeThatIsOnlyAValueOutgrowsThem) {
  Tape tape;
  const Tape::Scope scope(tape);
  test::KernelWriter writer{{100}};
  writer.store(1, {1}, {&writer.kernel, writer.kernel.add_size(tape.symbol(0, 7))});
  EXPECT_FALSE(cuda_schedule_of(writer.finish()).has_wide_indices);
  std::vector<int64_t> values;
  EXPECT_TRUE(tape.evaluate({INT32_MAX}, values));
  EXPECT_FALSE(tape.evaluate({int64_t{1} << 32}, values));
}

TEST(CudaSchedule, AnotherBlockGivesTheSameValues) {
  for (const te::Kernel& kernel : {test::softmax(37, 100), test::column_sum(50, 70), test::full_sum(200001)}) {
    expect_same_values_on_shim(kernel, [](CudaSchedule& schedule) {
      schedule.outer_threads = 2;
      schedule.inner_threads = 32;
    });
  }
}

TEST(CudaSchedule, OtherLanesAndLoopsGiveTheSameValues) {
  expect_same_values_on_shim(test::softmax(20, 1024), [](CudaSchedule& schedule) {
    schedule.lanes.step = kWarp;
    schedule.unrolls_whole_sweeps = false;
    schedule.has_long_sums = true;
    schedule.has_wide_indices = true;
  });
}

}  // namespace
}  // namespace braid
