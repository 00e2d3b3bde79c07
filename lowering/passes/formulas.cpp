#include "lowering/passes/formulas.h"

#include <algorithm>
#include <span>

#include "lowering/passes/passes.h"
#include "lowering/passes/substitute.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/term.h"

namespace braid {
namespace {

using te::Access;
using te::Kernel;

const Access& stored_by(const Kernel& stage) { return stage.accesses[stage.stores[0].access]; }
int64_t width_of(te::DType dtype) { return static_cast<int64_t>(c10::elementSize(dtype)); }

/// One stage for several that store evenly spaced parts of the same shape, as those of a `cat` or `stack` of equal
/// tensors do. It has a new last axis, whose index selects the part.
std::optional<Kernel> join_parts(std::vector<const Kernel*> parts) {
  std::ranges::sort(parts, {}, [](const Kernel* part) { return stored_by(*part).offset.hint(); });
  const Kernel& first = *parts[0];
  const Sym step = stored_by(*parts[1]).offset - stored_by(first).offset;
  const auto have_same_size = [](const te::Axis& a, const te::Axis& b) { return same(a.size, b.size); };
  Kernel joined = te::with_same_axes(first);
  joined.axes.push_back({std::ssize(parts)});
  Access counter{-1, te::DType::Long, 0, Syms(first.axes.size())};
  counter.strides.push_back(1);
  const te::Term number{&joined, joined.add({te::Op::Index, te::DType::Int, {-1, -1, -1}, joined.add_access(counter)})};
  const te::Import with_last_axis{.remap = [](Access access) {
    access.strides.push_back(0);
    return access;
  }};
  std::optional<te::Term> value;
  for (int64_t k = 0; k < std::ssize(parts); ++k) {
    const Kernel& part = *parts[k];
    Access expected = stored_by(first);
    expected.offset = expected.offset + step * k;
    if (!std::ranges::equal(part.axes, first.axes, have_same_size) || !same(stored_by(part), expected))
      return std::nullopt;
    const int stored = part.stores[0].value;
    const te::Term own{&joined, with_last_axis.expressions(joined, part, stored)[stored]};
    value = value ? te::select(te::eq(number, static_cast<double>(k)), own, *value) : own;
    merge_positions(joined, part);
  }
  Access whole = stored_by(first);
  whole.strides.push_back(step);
  View written{whole.buffer, whole.dtype, {}, whole.strides, whole.offset};
  for (const te::Axis& axis : joined.axes) written.sizes.push_back(axis.size);
  if (step.hint() == 0 || !written.is_injective()) return std::nullopt;
  joined.stores.push_back({joined.add_access(whole), value.value().id});
  return joined;
}

/// A stage that stores integers, changed to store the same bits as another dtype of their size.
std::optional<Kernel> reinterpreted(Kernel stage, te::DType dtype) {
  Access destination = stored_by(stage);
  if (destination.dtype == dtype) return stage;
  const bool is_real = c10::isFloatingType(dtype);
  if (!c10::isIntegralType(destination.dtype, /*includeBool=*/false) || dtype == te::DType::Bool ||
      dtype == te::DType::Double || width_of(destination.dtype) != width_of(dtype))
    return std::nullopt;
  const te::Term bits{&stage, stage.stores[0].value};
  stage.stores[0].value = (is_real ? te::from_bits(bits, dtype) : te::cast(bits, dtype)).id;
  destination.dtype = dtype;
  redirect_store(stage, destination);
  return stage;
}

bool is_large(int64_t elements, int64_t elements_of_result, const CostModel& costs) {
  return elements * costs.prologues.most_uses_of_a_large_source >= elements_of_result;
}

class FormulaWriter {
 public:
  FormulaWriter(size_t reader, const Procedure& procedure, const BufferUsers& users, const CostModel& costs)
      : reader_(reader), procedure_(procedure), users_(users), costs_(costs) {}

  /// Replaces loads of large temporaries for as long as it can.
  Kernel expand(Kernel kernel) const {
    std::vector<int> kept;
    for (size_t stages = 0; stages < costs_.prologues.most_stages; ++stages) {
      const auto load = std::ranges::find_if(kernel.accesses, [&](const Access& access) {
        if (access.buffer < 0 || access.buffer >= std::ssize(procedure_.buffers) || access.is_gathered()) return false;
        // Integers are expanded even if they are few, since their formula bounds their values.
        return std::ranges::count(kept, access.buffer) == 0 &&
               (te::compute_type(access.dtype) == te::DType::Int ||
                is_large(kernel.footprint(access) / width_of(access.dtype), kernel.points(), costs_));
      });
      if (load == kernel.accesses.end()) break;
      std::optional<Kernel> result = stage_behind(load->buffer);
      if (result) result = reinterpreted(std::move(*result), load->dtype);
      if (result) result = substitute(*result, kernel, load - kernel.accesses.begin(), costs_);
      if (result) {
        kernel = std::move(*result);
      } else {
        kept.push_back(load->buffer);
      }
    }
    return kernel;
  }

  /// A stage that would fill the whole buffer with what it holds for all its readers.
  std::optional<Kernel> stage_behind(int buffer) const {
    const std::vector<size_t>&writers = users_.writers[buffer], &readers = users_.readers[buffer];
    if (procedure_.buffers[buffer].is_input || procedure_.buffers[buffer].is_live || writers.empty() ||
        readers.empty() || readers[0] <= writers.back())
      return std::nullopt;
    std::vector<const Kernel*> parts;
    for (const size_t writer : writers) {
      const auto* stage = std::get_if<Kernel>(&procedure_.steps[writer]);
      if (stage == nullptr || stage->reduces() || users_.sources_change(*stage, writer, reader_)) return std::nullopt;
      // A stage that fills the buffer supersedes the earlier ones, and is superseded by later parts that fill it
      // together.
      if (parts.size() == 1 && procedure_.covers(*parts[0], parts[0]->stores[0])) parts.clear();
      parts.push_back(stage);
    }
    std::optional<Kernel> whole = parts.size() == 1 ? *parts[0] : join_parts(std::move(parts));
    return whole && procedure_.covers(*whole, whole->stores[0]) ? std::move(whole) : std::nullopt;
  }

 private:
  size_t reader_;
  const Procedure& procedure_;
  const BufferUsers& users_;
  const CostModel& costs_;
};

/// Leaves a gap after each matrix, so that the axis of the lines is never merged with that of the batch.
Sym matrix_stride(const Syms& sizes) { return (sizes.end()[-2] + 1) * sizes.back(); }

/// The numbers of which a MatrixFormula needs constants.
std::vector<Sym*> inner_numbers(Kernel& kernel, size_t batch_axes) {
  std::vector<Sym*> numbers;
  for (te::Axis& axis : std::span(kernel.axes).subspan(batch_axes + 1)) numbers.push_back(&axis.size);
  for (Sym& size : kernel.sizes) numbers.push_back(&size);
  for (Access& access : kernel.accesses) {
    for (Sym& stride : std::span(access.strides).subspan(batch_axes)) numbers.push_back(&stride);
    numbers.insert(numbers.end(), {&access.gather_step, &access.gather_reach});
    if (access.buffer < 0) numbers.push_back(&access.offset);
  }
  return numbers;
}

/// Whether it is a constant now.
bool pin(Sym& number, InnerSymbols symbols) {
  if (symbols == InnerSymbols::Guard && same(number, number.hint())) number = number.hint();
  return number.is_constant();
}

/// The rows that a stage looks up, as a matrix. Nothing unless they fill a temporary of which it reads little.
std::optional<View> sparsely_read_table(const Kernel& stage, const Access& access, const Procedure& procedure,
                                        const CostModel& costs) {
  const Buffer& buffer = procedure.buffers[access.buffer];
  const int64_t elements = buffer.bytes.hint() / width_of(access.dtype);
  if (buffer.is_input || buffer.is_live || elements < costs.prologues.fewest_elements ||
      stage.points() * costs.prologues.table_elements_for_each_read > elements || access.gather_step.hint() == 1)
    return std::nullopt;
  const Sym all = buffer.bytes / width_of(access.dtype);
  if (!divides(access.gather_step, all)) return std::nullopt;
  return View::dense(access.buffer, access.dtype, {all / access.gather_step, access.gather_step});
}

}  // namespace

std::optional<Kernel> formula_of(c10::ArrayRef<View> views, size_t reader, const Procedure& procedure,
                                 const BufferUsers& users, const CostModel& costs) {
  const FormulaWriter writer(reader, procedure, users, costs);
  const Syms& sizes = views[0].sizes;
  Syms strides{sizes.back(), 1};
  for (size_t d = sizes.size() - 2; d-- > 0;)
    strides.insert(strides.begin(), strides.size() == 2 ? matrix_stride(sizes) : strides[0] * sizes[d + 1]);
  Kernel copy;
  for (const Sym& size : sizes) copy.axes.push_back({size});
  for (const View& view : views) {
    if (view.has_math_bits() || !te::is_supported(view.dtype) || !writer.stage_behind(view.buffer)) return std::nullopt;
    const int value = add_load(copy, {view.buffer, view.dtype, view.offset, view.strides});
    const auto nowhere = static_cast<int>(procedure.buffers.size() + copy.stores.size());
    copy.stores.push_back({copy.add_access({nowhere, view.dtype, 0, strides}), value});
  }
  Kernel formula = writer.expand(te::normalize(copy));
  const auto is_loaded = [&](const View& view) { return find_access(formula, view.buffer).has_value(); };
  return std::ranges::any_of(views, is_loaded) ? std::nullopt : std::optional(std::move(formula));
}

std::optional<BatchFormula> in_lines(Kernel kernel, const Syms& sizes, InnerSymbols symbols) {
  Sym line_length = sizes.back();
  if (!pin(line_length, symbols)) return std::nullopt;
  for (size_t axis = 0, axes = kernel.axes.size(); axis < axes; ++axis) {
    const Sym stride = stored_by(kernel).strides[axis], size = kernel.axes[axis].size;
    if (stride.hint() >= line_length.hint() || stride.hint() * size.hint() <= line_length.hint()) continue;
    if (!divides(stride, line_length) || !divides(line_length / stride, size)) return std::nullopt;
    te::split_axis(kernel, axis, line_length / stride);
  }
  AxisOrder outermost_first = stride_order(stored_by(kernel).strides);
  std::ranges::reverse(outermost_first);
  te::reorder_axes(kernel, outermost_first);

  const auto axes_from = [&](Sym least_stride) -> size_t {
    return std::ranges::count_if(stored_by(kernel).strides,
                                 [&](const Sym& stride) { return stride.hint() >= least_stride.hint(); });
  };
  BatchFormula formula{{.line_axes = axes_from(line_length)}, axes_from(matrix_stride(sizes))};
  const auto counts_matrices = [&](const Access& access) {
    const auto in_batch = std::span(access.strides).first(formula.batch_axes);
    return access.buffer < 0 && !std::ranges::all_of(in_batch, [](const Sym& stride) { return stride.is(0); });
  };
  if (formula.line_axes == formula.batch_axes || std::ranges::any_of(kernel.accesses, counts_matrices) ||
      !std::ranges::all_of(inner_numbers(kernel, formula.batch_axes), [&](Sym* each) { return pin(*each, symbols); }))
    return std::nullopt;
  formula.kernel = te::with_same_axes(kernel);
  te::Import{}.stores(formula.kernel, kernel);
  return formula.line_length() == line_length.hint() ? std::optional(std::move(formula)) : std::nullopt;
}

FormulaSources::FormulaSources(const Kernel& formula, const Procedure& procedure, const CostModel& costs) {
  int64_t bytes = 0;
  bool has_integers = false, are_older = true;
  for (const te::Expr& expr : formula.exprs) {
    if (expr.op != te::Op::Load) continue;
    const Access& access = formula.accesses[expr.payload];
    if (!is_large(formula.footprint(access) / width_of(access.dtype), formula.points(), costs)) continue;
    are_older = are_older && procedure.buffers[access.buffer].is_input;
    bytes += formula.footprint(access);
    has_integers = has_integers || te::compute_type(access.dtype) == te::DType::Int;
  }
  are_weights = bytes > 0 && are_older;
  are_packed = has_integers && bytes < formula.footprint(stored_by(formula));
}

void look_up_in_formulas(Procedure& procedure, const CostModel& costs) {
  std::optional<BufferUsers> users;
  for (size_t index = 0; index < procedure.steps.size(); ++index) {
    auto* stage = std::get_if<Kernel>(&procedure.steps[index]);
    if (stage == nullptr) continue;
    const auto access = std::ranges::find_if(stage->accesses, &Access::is_gathered);
    const std::optional<View> table =
        access != stage->accesses.end() ? sparsely_read_table(*stage, *access, procedure, costs) : std::nullopt;
    if (!table) continue;
    if (!users) users.emplace(procedure);
    std::optional<Kernel> formula = formula_of(*table, index, procedure, *users, costs);
    if (!formula || !FormulaSources(*formula, procedure, costs).are_weights) continue;
    const std::optional<BatchFormula> rows = in_lines(std::move(*formula), table->sizes, InnerSymbols::Guard);
    if (!rows || rows->line_axes != 1) continue;
    if (std::optional<Kernel> result = substitute_rows(rows->kernel, *stage, access - stage->accesses.begin()))
      *stage = std::move(*result);
  }
}

}  // namespace braid
