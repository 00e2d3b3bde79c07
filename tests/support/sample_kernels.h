#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "lowering/codegen/codegen.h"
#include "lowering/tensorexpr/schedule.h"
#include "tests/support/stages.h"

/// Kernels that read floats from buffer 0 and write floats to buffer 1, and a way to run them.
namespace braid::test {

inline te::Kernel pointwise(int64_t length, int64_t offset) {
  KernelWriter writer{{length}};
  const te::Term x = writer.load(0, {1}, offset);
  writer.store(1, {1}, cast(sigmoid(x), te::DType::BFloat16) * cast(x, te::DType::Half));
  return writer.finish();
}

inline te::Kernel softmax(int64_t rows, int64_t columns) {
  KernelWriter writer{{rows}, {columns, true}};
  const te::Term x = writer.load(0, {columns, 1});
  const te::Term weight = exp(x - apply(te::Op::ReduceMax, x));
  writer.store(1, {columns, 1}, weight / apply(te::Op::ReduceSum, weight));
  return writer.finish();
}

inline te::Kernel column_sum(int64_t rows, int64_t columns) {
  KernelWriter writer{{rows, true}, {columns}};
  writer.store(1, {0, 1}, apply(te::Op::ReduceSum, abs(writer.load(0, {columns, 1}))));
  return writer.finish();
}

inline te::Kernel full_sum(int64_t length) {
  KernelWriter writer{{length, true}};
  writer.store(1, {0}, apply(te::Op::ReduceSum, abs(writer.load(0, {1}))));
  return writer.finish();
}

inline te::Kernel transpose(int64_t rows, int64_t columns) {
  KernelWriter writer{{rows}, {columns}};
  writer.store(1, {1, rows}, writer.load(0, {columns, 1}));
  return writer.finish();
}

inline te::Kernel flipped(int64_t rows, int64_t columns) {
  KernelWriter writer{{rows}, {columns}};
  writer.store(1, {columns, 1}, writer.load(0, {-columns, 1}, (rows - 1) * columns));
  return writer.finish();
}

/// Looks up whole rows, or one element for each point.
inline te::Kernel lookup(int64_t rows, int64_t columns, bool is_by_row) {
  KernelWriter writer{{rows}, {columns}};
  const te::Term place = widen(abs(writer.load(0, is_by_row ? Syms{1, 0} : Syms{columns, 1})) * 9, te::DType::Long);
  const te::Expr bound{te::Op::Bound, te::DType::Long, {place.id, place.constant(0).id, place.constant(100).id}};
  const te::Term shift = te::Term{&writer.kernel, writer.kernel.add(bound)} * static_cast<double>(columns);
  const int access = writer.kernel.add_access({0, te::DType::Float, 0, {0, 1}, columns});
  writer.store(1, {columns, 1},
               {&writer.kernel, writer.kernel.add({te::Op::Gather, te::DType::Float, {shift.id, -1, -1}, access})});
  return writer.finish();
}

/// The kernel as a plan would hand it to the codegen's `generate`.
inline te::Kernel prepared(const te::Kernel& kernel, Codegen& codegen) {
  return codegen.prepare(te::order_loops(kernel, codegen.model().costs));
}

constexpr size_t kSampleElements = 1 << 19;
constexpr float kUnwritten = -1;

/// Builds what the codegen generated for a prepared kernel, runs it on fixed random values, and returns buffer 1.
inline std::vector<float> run_sample(const te::Kernel& kernel, Codegen& codegen,
                                     std::unique_ptr<Executable> executable) {
  std::vector<std::vector<float>> buffers(2, std::vector<float>(kSampleElements, kUnwritten));
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::ranges::generate(buffers[0], [&] { return std::normal_distribution<float>()(random); });
  codegen.build({executable.get()});
  std::vector<void*> pointers;
  for (const te::Access& access : kernel.accesses)
    pointers.push_back(buffers[access.buffer].data() + access.offset.hint());
  executable->run({pointers, {}, nullptr});
  return buffers[1];
}

inline void expect_as_interpreted(const te::Kernel& original, const std::vector<float>& actual) {
  Codegen& interpreter = find_codegen("interp", TargetKind::Cpu);
  const te::Kernel kernel = prepared(original, interpreter);
  const std::vector<float> expected = run_sample(kernel, interpreter, interpreter.generate(kernel));
  ASSERT_NE(expected[0], kUnwritten);
  for (size_t k = 0; k < kSampleElements; ++k)
    ASSERT_NEAR(actual[k], expected[k], 1e-5 * std::abs(expected[k])) << "at " << k;
}

}  // namespace braid::test
