// Each CUDA schedule is compiled by NVRTC, and run on the host shim against the interpreter.

#include <gtest/gtest.h>

#include <map>

#include "lowering/codegen/cuda/cuda_launcher.h"
#include "tests/support/sample_kernels.h"
#if BRAID_WITH_CUDA
#include "lowering/codegen/cuda/nvrtc.h"
#endif

namespace braid {
namespace {

using te::DType;
using te::Op;
using test::KernelWriter;

const std::map<std::string, te::Kernel>& schedules() {
  static const std::map<std::string, te::Kernel> kernels{{"Small", test::pointwise(100, 0)},
                                                         {"Packed", test::pointwise(40000, 0)},
                                                         {"Misaligned", test::pointwise(40001, 3)},
                                                         {"ShortRows", test::softmax(37, 10)},
                                                         {"PackedRows", test::softmax(20, 1024)},
                                                         {"LongOddRows", test::softmax(3, 20011)},
                                                         {"Columns", test::column_sum(50, 70)},
                                                         {"SplitColumns", test::column_sum(3000, 64)},
                                                         {"SplitSum", test::full_sum(200001)},
                                                         {"Transpose", test::transpose(200, 300)},
                                                         {"TiledTranspose", test::transpose(512, 528)},
                                                         {"OddTranspose", test::transpose(513, 527)},
                                                         {"Flipped", test::flipped(100, 256)},
                                                         {"RowLookup", test::lookup(100, 256, true)},
                                                         {"ElementLookup", test::lookup(40, 601, false)}};
  return kernels;
}

class CudaKernel : public testing::TestWithParam<std::string> {};

TEST_P(CudaKernel, MatchesTheInterpreterOnTheHostShim) {
  Codegen& shim = find_codegen("cuda-shim", TargetKind::Cpu);
  const te::Kernel& original = schedules().at(GetParam());
  const te::Kernel kernel = test::prepared(original, shim);
  test::expect_as_interpreted(original, test::run_sample(kernel, shim, shim.generate(kernel)));
}

#if BRAID_WITH_CUDA
/// Compiles for real GPUs and launches nothing.
class CompileOnly final : public CudaLauncher {
 public:
  size_t compile(const std::vector<CudaEntry*>& entries) override {
    for (const CudaEntry* entry : entries) {
      // NVRTC does not know the last, which stands for a minor version that is newer than it.
      for (const int architecture : {80, 91})
        EXPECT_TRUE(compile_cubin({{"kernel", entry->text}}, architecture).starts_with("\177ELF"));
    }
    return entries.size();
  }
  void launch(const CudaEntry& /*entry*/, CudaLaunch& /*launch*/) const override {}
  int64_t multiprocessors() const override { return 1; }
  char* workspace() const override { return nullptr; }
  std::string machine() const override { return {}; }
  double seconds_of(c10::function_ref<void()> /*launches*/) const override { return 0; }
};

TEST_P(CudaKernel, CompilesWithNvrtcAloneAndInABatch) {
  CompileOnly codegen;
  const te::Kernel kernel = test::prepared(schedules().at(GetParam()), codegen);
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

INSTANTIATE_TEST_SUITE_P(All, CudaKernel, testing::ValuesIn([] {
                           std::vector<std::string> names;
                           for (const auto& entry : schedules()) names.push_back(entry.first);
                           return names;
                         }()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace braid
