#include "lowering/codegen/cpu/cpu_schedule.h"

#include <gtest/gtest.h>

#include "lowering/codegen/cpu/cpu.h"
#include "tests/support/sample_kernels.h"

namespace braid {
namespace {

using Tail = CpuSchedule::Tail;

Codegen& cpu_codegen() { return find_codegen("cpu", TargetKind::Cpu); }

CpuSchedule cpu_schedule_of(const te::Kernel& kernel, const CostModel& costs = cpu_costs()) {
  return choose_cpu_schedule(test::prepared(kernel, cpu_codegen()), costs);
}

/// Changes the chosen schedule, and expects other source that gives the interpreter's values.
void expect_same_values_on_cpu(const te::Kernel& original, void (*change)(CpuSchedule&)) {
  const te::Kernel kernel = test::prepared(original, cpu_codegen());
  CpuSchedule schedule = choose_cpu_schedule(kernel, cpu_costs());
  change(schedule);
  SCOPED_TRACE(c10::str(schedule));
  std::unique_ptr<Executable> executable = generate_for_cpu(cpu_codegen(), kernel, schedule);
  EXPECT_NE(executable->source(), cpu_codegen().generate(kernel)->source());
  test::expect_as_interpreted(original, test::run_sample(kernel, cpu_codegen(), std::move(executable)));
}

te::Kernel doubled_in_place(int64_t length) {
  test::KernelWriter writer{{length}};
  writer.store(0, {1}, writer.load(0, {1}) * 2);
  return writer.finish();
}

TEST(CpuSchedule, AFlatKernelServesEveryLongLength) {
  const std::string expected = "lanes of 4 bytes along axis 0, tile 4096, tail steps back, any length";
  EXPECT_EQ(c10::str(cpu_schedule_of(test::pointwise(1024, 0))), expected);
  EXPECT_EQ(c10::str(cpu_schedule_of(test::pointwise(1001, 0))), expected);
  EXPECT_EQ(cpu_schedule_of(test::pointwise(3, 0)).tail, Tail::Partial);
}

TEST(CpuSchedule, AnUpdateInPlaceNeverStepsBack) {
  EXPECT_EQ(cpu_schedule_of(doubled_in_place(1001)).tail, Tail::Partial);
  EXPECT_EQ(cpu_schedule_of(doubled_in_place(1024)).tail, Tail::None);
}

TEST(CpuSchedule, OnlyALargeTranspositionGoesThroughPatches) {
  EXPECT_EQ(cpu_schedule_of(test::transpose(200, 300)).patched.size(), 1);
  EXPECT_TRUE(cpu_schedule_of(test::transpose(20, 30)).patched.empty());
}

TEST(CpuSchedule, ATinyOuterAxisIsUnrolledIfItWouldRepeatStridedLoads) {
  const auto axes_left = [](int64_t stride) {
    test::KernelWriter writer{{4}, {2000}};
    writer.store(2, {2000, 1}, writer.load(0, {0, stride}) * writer.load(1, {0, stride}));
    return te::order_loops(writer.finish(), cpu_costs()).axes.size();
  };
  EXPECT_EQ(axes_left(16), 1);
  EXPECT_EQ(axes_left(1), 2);
}

TEST(CpuSchedule, OnlyCheapSweepsAreBundled) {
  EXPECT_EQ(cpu_schedule_of(test::softmax(200, 1000)).bundles, std::vector({4, 1, 1}));
}

TEST(CpuSchedule, RowsFromBeyondTheCacheArePrefetched) {
  EXPECT_EQ(cpu_schedule_of(test::softmax(200, 1000)).rows_prefetched, 0);
  EXPECT_EQ(cpu_schedule_of(test::softmax(2000, 1000)).rows_prefetched, 1);
}

TEST(CpuSchedule, TallColumnsAreReadAPageAtATime) {
  EXPECT_EQ(cpu_schedule_of(test::column_sum(100, 2048)).tile, cpu_costs().cpu_loops.column_tile);
  EXPECT_EQ(cpu_schedule_of(test::column_sum(5000, 2048)).tile, cpu_costs().cpu_loops.page_tile);
}

TEST(CpuSchedule, OnlyOneSweepOfSeveralChunksCanSplit) {
  EXPECT_TRUE(cpu_schedule_of(test::full_sum(4097)).can_split);
  EXPECT_FALSE(cpu_schedule_of(test::full_sum(4096)).can_split);
  EXPECT_FALSE(cpu_schedule_of(test::softmax(3, 20011)).can_split);
}

TEST(CpuSchedule, SoftmaxKeepsItsExponentialsIfTheRowIsShortEnough) {
  const te::Kernel kernel = test::prepared(test::softmax(20, 1000), cpu_codegen());
  const CpuSchedule schedule = choose_cpu_schedule(kernel, cpu_costs());
  ASSERT_EQ(schedule.kept.size(), 3);
  ASSERT_EQ(schedule.kept[1].size(), 1);
  EXPECT_EQ(kernel.exprs[schedule.kept[1][0]].op, te::Op::Exp);

  CostModel costs = cpu_costs();
  costs.cpu_loops.longest_kept_row = 999;
  EXPECT_TRUE(choose_cpu_schedule(kernel, costs).kept[1].empty());
}

TEST(CpuSchedule, AnotherTileGivesTheSameValues) {
  for (const te::Kernel& kernel :
       {test::transpose(200, 300), test::column_sum(50, 70), test::softmax(20, 1000), test::full_sum(200001)}) {
    expect_same_values_on_cpu(kernel, [](CpuSchedule& schedule) { schedule.tile = 48; });
  }
}

TEST(CpuSchedule, OtherLanesAndTailsGiveTheSameValues) {
  expect_same_values_on_cpu(test::softmax(20, 1000), [](CpuSchedule& schedule) {
    schedule.lane_bytes = 8;
    schedule.tail = Tail::Partial;
    schedule.kept[1].clear();
    schedule.bundles = {3, 2, 1};
    schedule.rows_prefetched = 1;
  });
  expect_same_values_on_cpu(test::column_sum(50, 70),
                            [](CpuSchedule& schedule) { schedule.lane_axis = 1 - schedule.lane_axis; });
}

}  // namespace
}  // namespace braid
