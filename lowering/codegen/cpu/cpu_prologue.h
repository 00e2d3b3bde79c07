#pragma once

#include <mutex>

#include "lowering/codegen/codegen.h"
#include "lowering/codegen/cpu/kernel_code.h"
#include "lowering/codegen/cpu/prologue_source.h"

namespace braid {

/// The kernel that equal prologues share, in any plans.
class PrologueCode final : public CodeToCompile {
 public:
  explicit PrologueCode(PrologueKernel own_kernel) : kernel(std::move(own_kernel)) {}

  Printed print() const override { return {.source = {kernel.print()}}; }
  int64_t statements() const override;
  /// Null until it has been built.
  PrologueEntry entry(const Launch& launch) const;

  const PrologueKernel kernel;

 private:
  mutable std::once_flag tables_filled_;
};

/// A prologue of the cpu codegen. Its own kernel is made for the whole numbers that its scalars had when it was
/// planned, such as masks and shifts. Where that cannot run, or is not built yet, an ordinary kernel writes its parts.
class CpuPrologue final : public PrologueExecutable {
 public:
  /// `codes` is null if nothing will be compiled.
  CpuPrologue(const Prologue& prologue, c10::IntArrayRef scalars, Codegen& codegen, SharedCodes<PrologueCode>* codes);

  int64_t position_unit() const override { return position_unit_; }
  void write(const Launch& launch, const Part& part, Strip to) const override;
  int64_t add_products(const Launch& launch, const Part& part, Strip left, Strip sums) const override;

  /// At most one of these is worth compiling at once. The first may be null.
  const std::shared_ptr<PrologueCode>& code() const { return code_; }
  Executable& ordinary_kernel() const { return *ordinary_; }

 private:
  PrologueEntry entry_for(const Launch& launch, const Part& part) const;
  void write_by_ordinary_kernel(const Launch& launch, const Part& part, Strip to) const;

  std::vector<std::optional<int64_t>> assumed_scalars_;
  std::shared_ptr<PrologueCode> code_;
  /// It stores floats, and may store several at each point.
  MatrixFormula ordinary_formula_;
  std::unique_ptr<Executable> ordinary_;
  size_t operand_;
  int64_t position_unit_;
};

}  // namespace braid
