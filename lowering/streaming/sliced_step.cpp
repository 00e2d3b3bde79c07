#include "lowering/streaming/sliced_step.h"

#include <algorithm>

#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/term.h"

namespace braid {
namespace {

using te::Access;
using te::Kernel;

int64_t width_of(c10::ScalarType dtype) { return static_cast<int64_t>(c10::elementSize(dtype)); }

/// By hints first, so that a miss leaves no guard behind.
bool spans_rows(Sym size, Sym own_stride, Sym stride, Sym rows) {
  if (own_stride.hint() <= 0 || stride.hint() % own_stride.hint() != 0) return false;
  const int64_t needed = stride.hint() / own_stride.hint() * rows.hint();
  return size.hint() % needed == 0 && divides(own_stride, stride) && divides(stride / own_stride * rows, size);
}

Sym quotient(Sym a, Sym b) { return same(a, b) ? 1 : a / b; }

/// The layout in which the elements of `row`, moved by `stride` for each further row, all stay in the row of their
/// number. `reach` is how far a look-up may go past each of them.
std::optional<RowLayout> layout_of(const View& row, Sym reach, Sym stride, Sym rows) {
  if (stride.hint() <= 0) return std::nullopt;
  const Sym period = stride * rows;
  const Sym origin = row.offset.varies() ? row.offset : 0;
  Sym first = (row.offset - origin) % period;
  Sym last = first + reach;
  for (size_t d = 0; d < row.sizes.size(); ++d) {
    if (std::abs(row.strides[d].hint()) >= period.hint()) {
      if (!row.sizes[d].is(1) && !divides(period, row.strides[d])) return std::nullopt;
      continue;
    }
    Sym& end = decide_at_most(0, row.strides[d]) ? last : first;
    end = end + row.strides[d] * (row.sizes[d] - 1);
  }
  return at_most(0, first) && at_most(last + 1, stride) ? std::optional(RowLayout{row.dtype, origin, stride})
                                                        : std::nullopt;
}

int64_t distinct_bytes(const View& view) {
  int64_t bytes = width_of(view.dtype);
  for (size_t d = 0; d < view.sizes.size(); ++d) bytes *= view.strides[d].is(0) ? 1 : view.sizes[d].hint();
  return bytes;
}

/// Calls `visit(view, its dimension along the axis, whether it is written)` for each tensor of a call.
template <class Call, class Visit>
void for_each_view(Call& call, const CallAxis& axis, const Visit& visit) {
  for (size_t k = 0; k < call.operands.size(); ++k)
    visit(call.operands[k].view, axis.operand_dims[k], call.operands[k].is_written);
  for (size_t k = 0; k < call.results.size(); ++k) {
    if (call.results[k].buffer >= 0) visit(call.results[k], axis.result_dims[k], true);
  }
}

/// A stage over the axes that the reduction keeps, with no store yet.
Kernel over_results(const Kernel& reduction) {
  Kernel stage = te::with_same_axes(reduction);
  stage.twin = 0;
  for (te::Axis& axis : stage.axes) axis = {axis.reduced ? 1 : axis.size};
  return stage;
}

/// On a new buffer that has no gaps, with the axes in the same order.
Access new_access_like(const Kernel& kernel, const Access& like, c10::ScalarType dtype, Procedure& procedure) {
  Access access{-1, dtype, 0, Syms(like.strides.size())};
  Sym elements = 1;
  for (const size_t axis : stride_order(like.strides)) {
    if (!like.moves_along(axis)) continue;
    access.strides[axis] = elements;
    elements = elements * kernel.axes[axis].size;
  }
  access.buffer = procedure.add_buffer(elements * width_of(dtype));
  return access;
}

te::Term load(Kernel& stage, const Access& access) {
  return {&stage, stage.add({te::Op::Load, access.dtype, {-1, -1, -1}, stage.add_access(access)})};
}

Kernel storing(Kernel& stage, const Access& access, te::Term value) {
  stage.stores.push_back({stage.add_access(access), te::widen(value, access.dtype).id});
  return te::normalize(stage);
}

}  // namespace

bool same(const RowLayout& a, const RowLayout& b) {
  return a.dtype == b.dtype && a.origin.identical(b.origin) && same(a.stride, b.stride);
}

std::vector<std::pair<Sym, Sym>> walks_through(const Step& step, int buffer) {
  std::vector<std::pair<Sym, Sym>> walks;
  const auto add_view = [&](const View& view) {
    for (size_t d = 0; view.buffer == buffer && d < view.sizes.size(); ++d)
      walks.emplace_back(view.sizes[d], view.strides[d]);
  };
  if (const auto* kernel = std::get_if<Kernel>(&step)) {
    for (const Access& access : kernel->accesses) {
      for (size_t axis = 0; access.buffer == buffer && axis < kernel->axes.size(); ++axis)
        walks.emplace_back(kernel->axes[axis].size, access.strides[axis]);
    }
  } else {
    for (const Operand& operand : std::get<CallStep>(step).operands) add_view(operand.view);
    for (const View& result : std::get<CallStep>(step).results) add_view(result);
  }
  std::erase_if(walks, [](const auto& walk) { return walk.first.hint() < 2 || walk.second.hint() <= 0; });
  return walks;
}

std::optional<SlicedStep> SlicedStep::along(const Step& step, int buffer, Sym stride, Sym rows) {
  const auto* kernel = std::get_if<Kernel>(&step);
  return kernel != nullptr ? along(*kernel, buffer, stride, rows)
                           : along(std::get<CallStep>(step), buffer, stride, rows);
}

// Take a kernel that goes through a 2 x 3 x 4 tensor in one loop of 24, and rows of stride 4, of which there are 3. The
// loop is split into 4 iterations within a row, 3 that count the rows, and the 2 that are left.
std::optional<SlicedStep> SlicedStep::along(Kernel kernel, int buffer, Sym stride, Sym rows) {
  const auto access = std::ranges::find(kernel.accesses, buffer, &Access::buffer);
  size_t axis = 0;
  while (axis < kernel.axes.size() && !spans_rows(kernel.axes[axis].size, access->strides[axis], stride, rows)) ++axis;
  if (axis == kernel.axes.size()) return std::nullopt;
  const bool sums = kernel.axes[axis].reduced;
  if (sums && !te::is_reduction(kernel.exprs[kernel.stores[0].value].op)) return std::nullopt;
  if (const Sym inner = quotient(stride, access->strides[axis]); !inner.is(1)) {
    te::split_axis(kernel, axis, inner);
    axis = kernel.axes.size() - 1;
  }
  if (!same(kernel.axes[axis].size, rows)) te::split_axis(kernel, axis, rows);

  SlicedStep sliced(kernel, rows);
  sliced.kernel_axis_ = axis;
  View row;
  for (const te::Axis& own : kernel.axes) row.sizes.push_back(own.size);
  row.sizes[axis] = 1;
  for (int index = 0; index < std::ssize(kernel.accesses); ++index) {
    const Access& own = kernel.accesses[index];
    if (own.buffer < 0) continue;
    std::tie(row.dtype, row.offset, row.strides) = std::tie(own.dtype, own.offset, own.strides);
    sliced.touches_.push_back({own.buffer, kernel.is_stored(index), !own.moves_along(axis),
                               layout_of(row, own.gather_reach, own.strides[axis], rows),
                               own.is_gathered() ? 0 : kernel.footprint(own)});
  }
  return sliced;
}

std::optional<SlicedStep> SlicedStep::along(const CallStep& call, int buffer, Sym stride, Sym rows) {
  for (CallAxis& axis : call.routine->axes(call)) {
    std::optional<Sym> inner;
    for_each_view(call, axis, [&](const View& view, int64_t dim, bool /*writes*/) {
      if (inner || view.buffer != buffer || dim == kUncut) return;
      // A view has no room for a dimension around the rows.
      const bool is_outermost = view.sizes[dim].hint() * view.strides[dim].hint() == stride.hint() * rows.hint();
      if (is_outermost && spans_rows(view.sizes[dim], view.strides[dim], stride, rows) &&
          same(view.sizes[dim] * view.strides[dim], stride * rows))
        inner = quotient(stride, view.strides[dim]);
    });
    if (!inner) continue;
    SlicedStep sliced(call, rows);
    sliced.inner_ = *inner;
    for_each_view(call, axis, [&](View row, int64_t dim, bool writes) {
      Touch touch{row.buffer, writes, dim == kUncut || row.strides[dim].is(0), {}, distinct_bytes(row)};
      if (!touch.is_whole) {
        row.sizes[dim] = *inner;
        touch.layout = layout_of(row, 0, row.strides[dim] * *inner, rows);
      }
      sliced.touches_.push_back(touch);
    });
    sliced.call_axis_ = std::move(axis);
    return sliced;
  }
  return std::nullopt;
}

const Touch& SlicedStep::result() const { return *std::ranges::find(touches_, true, &Touch::writes); }

SlicedStep::Brackets SlicedStep::start_totals(Procedure& procedure) {
  if (const auto* kernel = std::get_if<Kernel>(&step_))
    return kernel->axes[kernel_axis_].reduced ? start_kernel_total(procedure) : Brackets();
  const std::optional<Summation> summation = std::exchange(call_axis_.summation, std::nullopt);
  return summation ? start_call_totals(*summation, procedure) : Brackets();
}

/// Floats are summed in double from block to block, so that the error does not grow with their number.
SlicedStep::Brackets SlicedStep::start_kernel_total(Procedure& procedure) {
  const Kernel& kernel = std::get<Kernel>(step_);
  const Access& result = kernel.accesses[kernel.stores[0].access];
  te::Expr reduction = kernel.exprs[kernel.stores[0].value];
  if (reduction.op == te::Op::ReduceSum && reduction.type == c10::kFloat) reduction.type = c10::kDouble;
  const Access& total = total_.emplace(new_access_like(kernel, result, reduction.type, procedure));
  Kernel opening = over_results(kernel), closing = opening;
  return {{storing(opening, total, {&opening, opening.add(te::identity_of(reduction))})},
          {storing(closing, result, load(closing, total))}};
}

SlicedStep::Brackets SlicedStep::start_call_totals(const Summation& summation, Procedure& procedure) {
  auto& call = std::get<CallStep>(step_);
  const bool is_in_place = call.results[0].buffer < 0;
  const View result = is_in_place ? call.operands[0].view : call.results[0];
  // What existed before the run changes only once every block has succeeded.
  const bool is_own_total =
      summation.dtypes == std::vector{result.dtype} && !procedure.buffers[result.buffer].predates_run();
  std::vector<View> totals;
  for (const c10::ScalarType dtype : summation.dtypes) {
    totals.push_back(
        is_own_total ? result
                     : View::dense(procedure.add_buffer(product(result.sizes) * width_of(dtype)), dtype, result.sizes));
  }

  CallStep opening{summation.open, {}, totals, call.position, call.refusal};
  CallStep adding{summation.add, {{totals[0], true}}, {View()}, call.position, call.refusal};
  CallStep closing{summation.close, {}, call.results, call.position, call.refusal};
  opening.share_numerator = closing.share_numerator = 0;
  std::tie(adding.share_numerator, adding.share_denominator) = std::tie(call.share_numerator, call.share_denominator);
  CallAxis axis{{kUncut}, {kUncut}};
  for (size_t k = 0; k < call.operands.size(); ++k) {
    if (k == 0 && summation.has_start) {
      opening.operands.push_back({call.operands[k].view});
      closing.operands.push_back(call.operands[k]);
    } else {
      adding.operands.push_back(call.operands[k]);
      axis.operand_dims.push_back(call_axis_.operand_dims[k]);
    }
  }
  for (const View& total : totals) {
    closing.operands.push_back({total});
    if (&total == totals.data()) continue;
    adding.operands.push_back({total, true});
    axis.operand_dims.push_back(kUncut);
  }
  call = std::move(adding);
  call_axis_ = std::move(axis);

  Brackets brackets;
  if (!is_own_total || !is_in_place) brackets.before.emplace_back(std::move(opening));
  if (!is_own_total) brackets.after.emplace_back(std::move(closing));
  return brackets;
}

/// A block's own buffer holds only its rows, so the outer strides shrink. In any other buffer, only the offset moves.
void SlicedStep::narrow(const RowBlock& block, int& buffer, Sym& offset, Syms& strides, Sym row_stride) const {
  const auto own = block.buffers.find(buffer);
  if (own == block.buffers.end()) {
    offset = offset + block.start * row_stride;
    return;
  }
  buffer = own->second;
  const Sym period = row_stride * rows_;
  for (Sym& stride : strides) {
    if (std::abs(stride.hint()) >= period.hint()) stride = quotient(stride, period) * row_stride * block.length;
  }
  offset = offset / period * row_stride * block.length + offset % period;
}

std::vector<Step> SlicedStep::steps_for(const RowBlock& block, Procedure& procedure) const {
  if (const auto* whole = std::get_if<CallStep>(&step_)) {
    CallStep call = *whole;
    call.share_numerator = call.share_numerator * block.length;
    call.share_denominator = call.share_denominator * rows_;
    for_each_view(call, call_axis_, [&](View& view, int64_t dim, bool /*writes*/) {
      if (dim == kUncut) return;
      narrow(block, view.buffer, view.offset, view.strides, view.strides[dim] * inner_);
      view.sizes[dim] = block.length * inner_;
      if (view.sizes[dim].is(1)) view.strides[dim] = 0;
    });
    return {std::move(call)};
  }
  Kernel kernel = std::get<Kernel>(step_);
  for (Access& access : kernel.accesses)
    narrow(block, access.buffer, access.offset, access.strides, access.strides[kernel_axis_]);
  kernel.axes[kernel_axis_].size = block.length;
  if (!total_) return {te::normalize(kernel)};

  Access& part = kernel.accesses[kernel.stores[0].access];
  part = new_access_like(kernel, *total_, part.dtype, procedure);
  procedure.buffers[part.buffer].is_block = true;
  Kernel adding = over_results(kernel);
  const te::Term sum = te::apply(te::combiner_of(kernel.exprs[kernel.stores[0].value].op), load(adding, *total_),
                                 te::widen(load(adding, part), total_->dtype));
  return {te::normalize(kernel), storing(adding, *total_, sum)};
}

}  // namespace braid
