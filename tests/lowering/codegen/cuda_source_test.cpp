// Each CUDA schedule is compiled by NVRTC, and run on the host shim against the interpreter.

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "lowering/codegen/cuda/cuda_launcher.h"
#include "lowering/tensorexpr/schedule.h"
#include "tests/support/stages.h"
#if BRAID_WITH_CUDA
#include "lowering/codegen/cuda/nvrtc.h"
#endif

namespace braid {
namespace {

using te::DType;
using te::Op;
using test::KernelWriter;

constexpr size_t kElements = 1 << 19;

te::Kernel pointwise(int64_t length, int64_t offset) {
  KernelWriter writer{{length}};
  const te::Term x = writer.load(0, {1}, offset);
  writer.store(1, {1}, cast(sigmoid(x), DType::BFloat16) * cast(x, DType::Half));
  return writer.finish();
}

te::Kernel softmax(int64_t rows, int64_t columns) {
  KernelWriter writer{{rows}, {columns, true}};
  const te::Term x = writer.load(0, {columns, 1});
  const te::Term weight = exp(x - apply(Op::ReduceMax, x));
  writer.store(1, {columns, 1}, weight / apply(Op::ReduceSum, weight));
  return writer.finish();
}

te::Kernel column_sum(int64_t rows, int64_t columns) {
  KernelWriter writer{{rows, true}, {columns}};
  writer.store(1, {0, 1}, apply(Op::ReduceSum, abs(writer.load(0, {columns, 1}))));
  return writer.finish();
}

te::Kernel full_sum(int64_t length) {
  KernelWriter writer{{length, true}};
  writer.store(1, {0}, apply(Op::ReduceSum, abs(writer.load(0, {1}))));
  return writer.finish();
}

te::Kernel transpose(int64_t rows, int64_t columns) {
  KernelWriter writer{{rows}, {columns}};
  writer.store(1, {1, rows}, writer.load(0, {columns, 1}));
  return writer.finish();
}

te::Kernel flipped(int64_t rows, int64_t columns) {
  KernelWriter writer{{rows}, {columns}};
  writer.store(1, {columns, 1}, writer.load(0, {-columns, 1}, (rows - 1) * columns));
  return writer.finish();
}

/// Looks up whole rows, or one element for each point.
te::Kernel lookup(int64_t rows, int64_t columns, bool is_by_row) {
  KernelWriter writer{{rows}, {columns}};
  const te::Term place = widen(abs(writer.load(0, is_by_row ? Syms{1, 0} : Syms{columns, 1})) * 9, DType::Long);
  const te::Expr bound{Op::Bound, DType::Long, {place.id, place.constant(0).id, place.constant(100).id}};
  const te::Term shift = te::Term{&writer.kernel, writer.kernel.add(bound)} * static_cast<double>(columns);
  const int access = writer.kernel.add_access({0, DType::Float, 0, {0, 1}, columns});
  writer.store(1, {columns, 1},
               {&writer.kernel, writer.kernel.add({Op::Gather, DType::Float, {shift.id, -1, -1}, access})});
  return writer.finish();
}

const std::map<std::string, te::Kernel>& schedules() {
  static const std::map<std::string, te::Kernel> kernels{{"Small", pointwise(100, 0)},
                                                         {"Packed", pointwise(40000, 0)},
                                                         {"Misaligned", pointwise(40001, 3)},
                                                         {"ShortRows", softmax(37, 10)},
                                                         {"PackedRows", softmax(20, 1024)},
                                                         {"LongOddRows", softmax(3, 20011)},
                                                         {"Columns", column_sum(50, 70)},
                                                         {"SplitColumns", column_sum(3000, 64)},
                                                         {"SplitSum", full_sum(200001)},
                                                         {"Transpose", transpose(200, 300)},
                                                         {"TiledTranspose", transpose(512, 528)},
                                                         {"Flipped", flipped(100, 256)},
                                                         {"RowLookup", lookup(100, 256, true)},
                                                         {"ElementLookup", lookup(40, 601, false)}};
  return kernels;
}

std::vector<float> run(const char* codegen_name, const te::Kernel& original) {
  std::vector<std::vector<float>> buffers(2, std::vector<float>(kElements, -1));
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::ranges::generate(buffers[0], [&] { return std::normal_distribution<float>()(random); });
  Codegen& codegen = find_codegen(codegen_name, TargetKind::Cpu);
  const te::Kernel kernel = codegen.prepare(te::order_loops(original));
  const std::unique_ptr<Executable> executable = codegen.generate(kernel);
  codegen.build({executable.get()});
  std::vector<void*> pointers;
  for (const te::Access& access : kernel.accesses)
    pointers.push_back(buffers[access.buffer].data() + access.offset.hint());
  executable->run({pointers, {}, nullptr});
  return buffers[1];
}

class CudaSchedule : public testing::TestWithParam<std::string> {};

TEST_P(CudaSchedule, MatchesTheInterpreterOnTheHostShim) {
  const std::vector<float> expected = run("interp", schedules().at(GetParam()));
  const std::vector<float> actual = run("cuda-shim", schedules().at(GetParam()));
  ASSERT_NE(expected[0], -1);
  for (size_t k = 0; k < kElements; ++k)
    ASSERT_NEAR(actual[k], expected[k], 1e-5 * std::abs(expected[k])) << "at " << k;
}

#if BRAID_WITH_CUDA
/// Compiles for real GPUs and launches nothing.
class CompileOnly final : public CudaLauncher {
 public:
  size_t compile(const std::vector<CudaEntry*>& entries) override {
    for (const CudaEntry* entry : entries) {
      for (const int architecture : {80, 90})
        EXPECT_TRUE(compile_cubin("kernel", entry->text, architecture).starts_with("\177ELF"));
    }
    return entries.size();
  }
  void launch(const CudaEntry& /*entry*/, CudaLaunch& /*launch*/) const override {}
  int64_t multiprocessors() const override { return 1; }
  char* workspace() const override { return nullptr; }
};

TEST_P(CudaSchedule, CompilesWithNvrtcAloneAndInABatch) {
  CompileOnly codegen;
  const te::Kernel kernel = codegen.prepare(te::order_loops(schedules().at(GetParam())));
  std::vector<WaveMember> members(4);
  for (WaveMember& member : members) member.executable = codegen.generate(kernel);
  EXPECT_EQ(codegen.build({codegen.generate(kernel).get(), codegen.combine(std::move(members)).get()}), 2);
}

TEST(Nvrtc, CompilesEveryOperator) {
  KernelWriter writer{{1000}};
  int buffer = 4;
  for (const DType dtype : {DType::Float, DType::Double, DType::Int, DType::Long}) {
    const te::Term x = writer.load(static_cast<int>(c10::elementSize(dtype)) / 8 + (c10::isFloatingType(dtype) ? 2 : 0),
                                   {1}, 0, dtype);
    te::Term value = select(x < 2, x, -x);
    for (auto op = static_cast<int>(Op::Add); op < static_cast<int>(Op::Gather); ++op) {
      const auto current = static_cast<Op>(op);
      const bool is_bitwise = current >= Op::And && current <= Op::Not;
      if (x.is_floating() ? is_bitwise : current > Op::Not || current == Op::CopySign) continue;
      const int arity = te::traits(current).arity;
      value = widen(arity == 1   ? apply(current, value)
                    : arity == 2 ? apply(current, value, x)
                                 : fma(value, x, x),
                    dtype);
    }
    writer.store(buffer++, {1}, value, 0, dtype);
  }
  CompileOnly codegen;
  EXPECT_EQ(codegen.build({codegen.generate(codegen.prepare(writer.finish())).get()}), 1);
}
#endif

INSTANTIATE_TEST_SUITE_P(All, CudaSchedule, testing::ValuesIn([] {
                           std::vector<std::string> names;
                           for (const auto& entry : schedules()) names.push_back(entry.first);
                           return names;
                         }()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace braid
