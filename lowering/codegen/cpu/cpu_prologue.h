#pragma once

#include <mutex>

#include "lowering/codegen/codegen.h"
#include "lowering/codegen/cpu/kernel_code.h"
#include "lowering/codegen/cpu/prologue_source.h"

namespace braid {

/// The code that equal prologues share, in any plans.
class PrologueCode final : public CodeToCompile {
 public:
  explicit PrologueCode(std::vector<PrologueKernel> own_kernels) : kernels(std::move(own_kernels)) {}

  Printed print() const override { return {.source = {print_prologue(kernels)}}; }
  int64_t statements() const override;
  /// Null until it has been built.
  PrologueEntry entry(const Launch& launch) const;

  /// By factor.
  const std::vector<PrologueKernel> kernels;

 private:
  mutable std::once_flag tables_filled_;
};

/// A prologue of the cpu codegen. Its fast kernel is specialized for the values that its integer scalars, such as masks
/// and shifts, had when it was planned. Where that kernel cannot run, or is not built yet, an ordinary kernel computes
/// the same.
class CpuPrologue final : public PrologueExecutable {
 public:
  /// `codes` is null if nothing will be compiled.
  CpuPrologue(const Prologue& prologue, c10::IntArrayRef scalars, Codegen& codegen, SharedCodes<PrologueCode>* codes);

  int64_t position_unit(size_t factor) const override { return factors_[factor].position_unit; }
  void write(size_t factor, const Launch& launch, const Part& part, Strip to) const override;
  int64_t add_products(size_t factor, const Launch& launch, const Part& part, Strip left, Strip sums) const override;

  /// The specialized code, or null if there is none. If there is, the ordinary kernels are seldom worth compiling.
  const std::shared_ptr<PrologueCode>& code() const { return code_; }
  /// One for each factor.
  std::vector<const Executable*> ordinary_kernels() const;

 private:
  struct Factor {
    void write_by_ordinary_kernel(const Launch& launch, const Part& part, Strip to) const;

    /// It stores floats, and may store several at each point.
    MatrixFormula formula;
    std::unique_ptr<Executable> ordinary;
    int64_t position_unit;
  };

  PrologueEntry entry_for(const Launch& launch, const Part& part) const;

  std::vector<std::optional<int64_t>> assumed_scalars_;
  std::shared_ptr<PrologueCode> code_;
  std::vector<Factor> factors_;
};

}  // namespace braid
