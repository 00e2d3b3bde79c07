#include "lowering/codegen/cpu/cpu_prologue.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "lowering/codegen/cpu/cpu_compiler.h"
#include "lowering/codegen/cpu/subnormals.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

/// The nanoseconds that the interpreter loses on each element, beside a prologue's own kernel.
constexpr double kLossOfAnElement = 0.5;
/// The fast rounding sets one of these flags for a number that is subnormal, huge or infinite.
constexpr unsigned kFlagsOfUnusualNumbers = _MM_EXCEPT_DENORM | _MM_EXCEPT_OVERFLOW | _MM_EXCEPT_INVALID;

/// Integer scalars in a weight's formula describe its packed format, so they are assumed not to change.
std::vector<std::optional<int64_t>> scalars_to_assume(const te::Kernel& kernel, c10::IntArrayRef scalars) {
  std::vector<std::optional<int64_t>> assumed(scalars.size());
  for (const te::Expr& expr : kernel.exprs) {
    if (expr.op != te::Op::Scalar) continue;
    const auto real = std::bit_cast<double>(scalars[expr.payload]);
    if (expr.type == te::DType::Long || real == std::trunc(real)) assumed[expr.payload] = scalars[expr.payload];
  }
  return assumed;
}

/// It is equal for prologues with the same code.
std::string description_of(const Prologue& prologue, const std::vector<std::optional<int64_t>>& assumed) {
  te::Kernel kernel = prologue.formula.kernel;
  kernel.axes[0].size = 0;
  std::string text = c10::str(kernel, prologue.formula.line_axes, ' ', prologue.few_rows, ' ',
                              c10::Join(",", prologue.has_a_line_for_each_term));
  for (const te::Expr& expr : kernel.exprs) text += ' ' + std::to_string(expr.payload);
  for (const te::Access& access : kernel.accesses) text += ' ' + std::to_string(access.gather_reach.hint());
  for (const std::optional<int64_t>& bits : assumed) text += bits ? ' ' + std::to_string(*bits) : " any";
  return text;
}

MatrixFormula formula_of_factor(const MatrixFormula& all, size_t factor) {
  te::Kernel with_one_store = all.kernel;
  with_one_store.stores = {all.kernel.stores[factor]};
  MatrixFormula formula{te::with_same_axes(all.kernel), all.line_axes};
  te::Import{}.stores(formula.kernel, with_one_store);
  return formula;
}

/// Null unless each factor has a kernel.
std::shared_ptr<PrologueCode> make_code(const Prologue& prologue, c10::ArrayRef<std::optional<int64_t>> scalars) {
  std::vector<PrologueKernel> kernels;
  for (size_t factor = 0; factor < prologue.formula.kernel.stores.size(); ++factor) {
    MatrixFormula formula = formula_of_factor(prologue.formula, factor);
    // Its code serves any number of lines.
    formula.kernel.axes[0].size = INT32_MAX;
    formula.kernel = te::specialize(formula.kernel, scalars);
    std::optional<PrologueKernel> kernel =
        PrologueKernel::of(std::move(formula), prologue.few_rows, prologue.has_a_line_for_each_term[factor]);
    if (!kernel) return nullptr;
    kernels.push_back(std::move(*kernel));
  }
  return std::make_shared<PrologueCode>(std::move(kernels));
}

/// The formula with floats for its elements, and with the longest rows that unrolling its tiny inner axes can give.
MatrixFormula for_ordinary_kernel(MatrixFormula formula, const CostModel& costs) {
  te::Kernel& kernel = formula.kernel;
  kernel.accesses[kernel.stores[0].access].dtype = te::DType::Float;
  for (size_t axis = kernel.axes.size(); axis-- > formula.line_axes + 1;) {
    if (!te::is_tiny(kernel.axes[axis], costs)) continue;
    te::Kernel unrolled = te::with_same_axes(kernel);
    const auto fold_indices = [&](const te::Expr& expr) -> std::optional<int> {
      const auto is_constant = [&](int id) { return unrolled.exprs[id].op == te::Op::Constant; };
      if (expr.op == te::Op::Eq && !c10::isFloatingType(unrolled.exprs[expr.args[0]].type) &&
          std::ranges::all_of(expr.operands(), is_constant))
        return unrolled.integer(expr.args[0] == expr.args[1] ? 1 : 0, te::DType::Bool);
      if (expr.op != te::Op::Index) return std::nullopt;
      const te::Access access = unrolled.accesses[expr.payload];
      const bool is_fixed = std::ranges::all_of(access.strides, [](const Sym& stride) { return stride.is(0); });
      return is_fixed ? std::optional(unrolled.integer(access.offset.hint(), expr.type)) : std::nullopt;
    };
    for (int64_t index = 0; index < kernel.axes[axis].size.hint(); ++index) {
      const auto pinned = [&](const te::Access& access) { return te::pin_axis(access, axis, index); };
      te::Import{.remap = pinned, .replace = fold_indices}.stores(unrolled, kernel);
    }
    te::erase_axis(unrolled, axis);
    kernel = te::with_same_axes(unrolled);
    te::Import{}.stores(kernel, unrolled);
    break;
  }
  return formula;
}

}  // namespace

int64_t PrologueCode::statements() const {
  int64_t total = 0;
  for (const PrologueKernel& kernel : kernels) {
    const int64_t vectors = kernel.lines_at_a_time() * kernel.tile.positions / kMostCpuLanes;
    total += vectors * (std::ssize(kernel.formula.kernel.exprs) + kernel.few_rows);
  }
  return total;
}

PrologueEntry PrologueCode::entry(const Launch& launch) const {
  if (compiled() == nullptr) return nullptr;
  const auto built = reinterpret_cast<PrologueEntry>(compiled()->entry);
  std::call_once(tables_filled_, [&] {
    for (size_t factor = 0; factor < kernels.size(); ++factor) {
      if (kernels[factor].has_tables())
        built(factor, launch.pointers.data(), launch.scalars, 0, 0, 0, 0, nullptr, 0, nullptr, 0);
    }
  });
  return built;
}

CpuPrologue::CpuPrologue(const Prologue& prologue, c10::IntArrayRef scalars, Codegen& codegen,
                         SharedCodes<PrologueCode>* codes)
    : assumed_scalars_(scalars_to_assume(prologue.formula.kernel, scalars)) {
  if (codes != nullptr) {
    code_ = codes->find_or_make(description_of(prologue, assumed_scalars_),
                                [&] { return make_code(prologue, assumed_scalars_); });
  }
  for (size_t factor = 0; factor < prologue.formula.kernel.stores.size(); ++factor) {
    MatrixFormula formula = for_ordinary_kernel(formula_of_factor(prologue.formula, factor), codegen.model().costs);
    std::unique_ptr<Executable> ordinary = codegen.generate_epilogue(formula.kernel);
    const int64_t unit = std::lcm(formula.place_value(formula.line_axes), code_ ? kPrologueRun : 1);
    factors_.push_back({std::move(formula), std::move(ordinary), unit});
  }
}

std::vector<const Executable*> CpuPrologue::ordinary_kernels() const {
  std::vector<const Executable*> kernels;
  kernels.reserve(factors_.size());
  for (const Factor& factor : factors_) kernels.push_back(factor.ordinary.get());
  return kernels;
}

PrologueEntry CpuPrologue::entry_for(const Launch& launch, const Part& part) const {
  // Its tables and its quick rounding both count on subnormal numbers being kept.
  if (!code_ || subnormal_mode() != 0) return nullptr;
  for (size_t k = 0; k < assumed_scalars_.size(); ++k) {
    if (assumed_scalars_[k].value_or(launch.scalars[k]) != launch.scalars[k]) return nullptr;
  }
  const PrologueEntry entry = code_->entry(launch);
  if (entry == nullptr)
    cpu_compiler::note_loss(code_, std::llround(static_cast<double>(part.rows * part.columns) * kLossOfAnElement));
  return entry;
}

void CpuPrologue::write(size_t factor, const Launch& launch, const Part& part, Strip to) const {
  const PrologueEntry entry = code_ && code_->kernels[factor].few_rows == 0 ? entry_for(launch, part) : nullptr;
  if (entry == nullptr) return factors_[factor].write_by_ordinary_kernel(launch, part, to);
  entry(factor, launch.pointers.data(), launch.scalars, part.first_row, part.first_row + part.rows, part.first_column,
        part.first_column + part.columns, nullptr, 0, to.data, to.row_stride);
}

int64_t CpuPrologue::add_products(size_t factor, const Launch& launch, const Part& part, Strip left, Strip sums) const {
  const PrologueEntry entry = code_ && code_->kernels[factor].few_rows > 0 ? entry_for(launch, part) : nullptr;
  if (entry == nullptr) return 0;
  const PrologueKernel& kernel = code_->kernels[factor];
  if (part.first_row % kernel.tile.lines != 0 || (part.first_column | part.columns) % kernel.tile.positions != 0)
    return 0;
  const int64_t lines = part.rows - part.rows % kernel.lines_at_a_time();
  _mm_setcsr(_mm_getcsr() & ~kFlagsOfUnusualNumbers);
  entry(factor, launch.pointers.data(), launch.scalars, part.first_row, part.first_row + lines, part.first_column,
        part.first_column + part.columns, left.data, left.row_stride, sums.data, sums.row_stride);
  if (!kernel.rounds_quickly || (_mm_getcsr() & kFlagsOfUnusualNumbers) == 0) return lines;
  for (int64_t row = 0; row < kernel.few_rows; ++row)
    std::fill_n(sums.data + row * sums.row_stride, kernel.has_a_line_for_each_term ? part.columns : lines, 0.F);
  return 0;
}

void CpuPrologue::Factor::write_by_ordinary_kernel(const Launch& launch, const Part& part, Strip to) const {
  const te::Kernel& kernel = formula.kernel;
  const size_t outermost_position = formula.line_axes, last = kernel.axes.size() - 1;
  const int64_t length = formula.line_length(), unit = formula.place_value(outermost_position);
  const int computed = kernel.accesses[kernel.stores[0].access].buffer;
  int64_t rows_of_a_unit = 1;
  for (size_t axis = outermost_position + 1; axis < last; ++axis) rows_of_a_unit *= kernel.axes[axis].size.hint();
  // The kernel stores each element at its offset in the whole matrix, so its pointer is shifted to put a line at `to`.
  const auto write_lines = [&](int64_t first_line, int64_t lines, float* destination) {
    const int64_t first = first_line * length + part.first_column;
    c10::SmallVector<void*, 16> pointers;
    for (const te::Access& access : kernel.accesses) {
      if (access.buffer < 0) continue;
      void* const start = access.buffer == computed ? destination - first : launch.pointers[access.buffer];
      pointers.push_back(static_cast<char*>(start) +
                         access.offset.hint() * static_cast<int64_t>(c10::elementSize(access.dtype)));
    }
    const Part points = outermost_position == last
                            ? Part{first_line, lines, part.first_column / unit, part.columns / unit}
                            : Part{first / unit * rows_of_a_unit, lines * part.columns / unit * rows_of_a_unit, 0,
                                   kernel.axes[last].size.hint()};
    ordinary->run_part({pointers, launch.values, launch.scalars}, points);
  };
  if (part.columns == length && to.row_stride == length) return write_lines(part.first_row, part.rows, to.data);
  for (int64_t line = 0; line < part.rows; ++line)
    write_lines(part.first_row + line, 1, to.data + line * to.row_stride);
}

}  // namespace braid
