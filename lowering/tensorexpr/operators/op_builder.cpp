#include "lowering/tensorexpr/operators/op_builder.h"

#include <algorithm>
#include <bit>

#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid::te {
namespace {

bool contains(const AxisList& axes, int64_t axis) { return std::find(axes.begin(), axes.end(), axis) != axes.end(); }

}  // namespace

OpBuilder::OpBuilder(const Operation& operation, std::vector<Buffer>& buffers, const TargetModel& target)
    : operation_(operation), buffers_(buffers), target_(target) {}

bool OpBuilder::has(size_t argument) const {
  const auto* value = std::get_if<c10::IValue>(&operation_.arguments[argument]);
  return value == nullptr || !value->isNone();
}

bool OpBuilder::is_number(size_t argument) const {
  return !std::holds_alternative<TensorRef>(operation_.arguments[argument]);
}

std::vector<View> OpBuilder::views(size_t argument) const {
  std::vector<View> list;
  for (const int operand : std::get<TensorListRef>(operation_.arguments[argument]).operands)
    list.push_back(operand < 0 ? View() : operation_.operands[operand].view);
  return list;
}

bool OpBuilder::takes_tensor(size_t argument) const {
  return c10::TensorType::get()->isSubtypeOf(*operation_.schema->arguments()[argument].type());
}

bool OpBuilder::wants(size_t result) const {
  return operation_.results[result].buffer >= 0 && !operation_.results[result].empty();
}

void OpBuilder::set_domain(c10::ArrayRef<Sym> sizes) {
  scratch_ = {};
  for (const Sym& size : sizes) scratch_.axes.push_back({size});
}

AxisList OpBuilder::all_axes() const { return axes_except({}); }

AxisList OpBuilder::axes_except(const AxisList& excluded) const {
  AxisList axes;
  for (int64_t axis = 0; axis < std::ssize(scratch_.axes); ++axis) {
    if (!contains(excluded, axis)) axes.push_back(axis);
  }
  return axes;
}

Sym OpBuilder::count(const AxisList& axes) const {
  Sym result = 1;
  for (const int64_t axis : axes) result = result * scratch_.axes[axis].size;
  return result;
}

AxisList OpBuilder::rightmost(const View& view) const {
  AxisList axes;
  for (int64_t d = 0; d < view.dim(); ++d) axes.push_back(std::ssize(scratch_.axes) - view.dim() + d);
  return axes;
}

Access OpBuilder::access_of(const View& view, const AxisList& axes) const {
  Access access{view.buffer, view.dtype, view.offset, Syms(scratch_.axes.size())};
  for (int64_t d = 0; d < view.dim(); ++d) {
    if (view.sizes[d].is(1)) continue;
    TORCH_INTERNAL_ASSERT(same(view.sizes[d], scratch_.axes.at(axes[d]).size), operation_.name,
                          " misplaces an operand");
    access.strides[axes[d]] = view.strides[d];
  }
  return access;
}

Term OpBuilder::load(const View& view, const AxisList& axes) {
  if (is_readable_float8(view.dtype)) {
    View bytes = view;
    bytes.dtype = DType::Char;
    return from_bits(load(bytes, axes), view.dtype);
  }
  const int access = scratch_.add_access(access_of(view, axes));
  return {&scratch_, scratch_.add({Op::Load, compute_type(view.dtype), {-1, -1, -1}, access})};
}

Term OpBuilder::checked(Term index, Sym limit, bool counts_from_end) {
  const Term high = size(limit, DType::Long);
  const Term low = counts_from_end ? -high : high.constant(0);
  Term place = widen(index, DType::Long);
  place.id = scratch_.add({Op::Bound, DType::Long, {place.id, low.id, high.id}});
  return counts_from_end ? select(place < 0, place + high, place) : place;
}

Term OpBuilder::gather(View view, const AxisList& axes, c10::ArrayRef<Lookup> lookups) {
  std::optional<Term> shift;
  Sym reach = 0;
  for (const Lookup& lookup : lookups) {
    const Sym limit = std::exchange(view.sizes[lookup.dim], 1);
    const Term place =
        checked(lookup.index, limit, lookup.counts_from_end) * size(view.strides[lookup.dim], DType::Long);
    shift = shift ? *shift + place : place;
    reach = reach + (limit - 1) * view.strides[lookup.dim];
  }
  Access access = access_of(view, axes);
  const Sym first_stride = view.strides[lookups[0].dim];
  access.gather_step = lookups.size() == 1 && !first_stride.is(0) ? first_stride : 1;
  access.gather_reach = reach;
  return {
      &scratch_,
      scratch_.add({Op::Gather, compute_type(view.dtype), {shift.value().id, -1, -1}, scratch_.add_access(access)})};
}

Term OpBuilder::input(size_t argument, DType dtype) {
  const Input& input = operation_.arguments[argument];
  if (!is_number(argument)) return widen(load(view(argument)), dtype);
  if (const auto* scalar = std::get_if<ScalarRef>(&input)) {
    const DType type = c10::isFloatingType(scalar->dtype) ? DType::Double : DType::Long;
    return widen({&scratch_,
                  scratch_.add({Op::Scalar, type, {-1, -1, -1}, std::bit_cast<int64_t>(ScalarSource{scalar->index})})},
                 dtype);
  }
  return number(constant(argument).toScalar().toDouble(), dtype);
}

Term OpBuilder::reciprocal(size_t argument, DType dtype) {
  using enum ScalarSource::Form;
  const auto* scalar = std::get_if<ScalarRef>(&operation_.arguments[argument]);
  if (scalar == nullptr) return number(1 / constant(argument).toScalar().toDouble(), dtype);
  const ScalarSource source{scalar->index, c10::isFloatingType(scalar->dtype) ? ReciprocalOfDouble : ReciprocalOfLong};
  return widen({&scratch_, scratch_.add({Op::Scalar, DType::Double, {-1, -1, -1}, std::bit_cast<int64_t>(source)})},
               dtype);
}

Term OpBuilder::index(const AxisList& axes, DType type) {
  Access access{-1, DType::Long, 0, Syms(scratch_.axes.size())};
  Sym stride = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (!scratch_.axes[*axis].size.is(1)) access.strides[*axis] = stride;
    stride = stride * scratch_.axes[*axis].size;
  }
  return {&scratch_, scratch_.add({Op::Index, type, {-1, -1, -1}, scratch_.add_access(access)})};
}

Term OpBuilder::pinned(Term term, int64_t axis, int64_t index) {
  const Kernel source = scratch_;
  const Import import{.remap = [&](const Access& access) { return pin_axis(access, axis, index); }};
  return {&scratch_, import.expressions(scratch_, source, term.id)[term.id]};
}

Term OpBuilder::first(Term term, const AxisList& axes) {
  for (const int64_t axis : axes) term = pinned(term, axis, 0);
  return term;
}

bool OpBuilder::chooses_at_most(Sym size, int64_t bound) const {
  return costs().operators.follows_sizes_alone ? decide_at_most(size, bound) : size.hint() <= bound;
}

bool OpBuilder::is_written_out(Term term, const AxisList& axes) const {
  const Sym terms = count(axes);
  if (!costs().operators.follows_sizes_alone || !term.is_floating()) return is_tiny({terms}, costs());
  const auto stays_as_it_is = [&](int64_t axis) { return same(count({axis}), count({axis}).hint()); };
  return decide_at_most(terms, costs().loops.tiny_axis) && std::ranges::all_of(axes, stays_as_it_is);
}

Folding OpBuilder::folding_of(Op reduction, Term term, const AxisList& axes) const {
  const bool rounds = term.is_floating() && (reduction == Op::ReduceSum || reduction == Op::ReduceProd);
  if (!rounds || !costs().operators.follows_sizes_alone) return Folding::Wide;
  const bool has_one_axis = std::ranges::count_if(axes, [&](int64_t axis) { return !count({axis}).is(1); }) == 1;
  if (has_one_axis && decide_at_most(count(axes), costs().sums.most_terms_in_order)) return Folding::InOrder;
  const auto is_double = [](const View& view) { return view.dtype == DType::Double; };
  const bool has_doubles = std::ranges::any_of(operation_.operands, is_double, &Operand::view) ||
                           std::ranges::any_of(operation_.results, is_double);
  return term.type() == DType::Double && !has_doubles ? Folding::WideForFloats : Folding::Wide;
}

Term OpBuilder::reduce(Op op, Term term, const AxisList& axes) {
  if (!is_written_out(term, axes)) return through_temporary(term, axes, op);
  // A short reduction is written out, which makes it pointwise work that fuses with anything.
  for (const int64_t axis : axes) {
    Term folded = pinned(term, axis, 0);
    for (int64_t index = 1; index < scratch_.axes[axis].size.hint(); ++index) {
      folded = apply(combiner_of(op), folded, pinned(term, axis, index));
    }
    term = folded;
  }
  if (op == Op::ReduceSum && term.is_floating()) term = term + 0;  // eager's sums start from +0
  AxisList unchanging;
  for (const int64_t axis : all_axes()) {
    if (!changes_along(scratch_, static_cast<int>(axis))[term.id]) unchanging.push_back(axis);
  }
  return through_temporary(term, unchanging, std::nullopt);
}

Term OpBuilder::scan(Op op, c10::ArrayRef<Term> operands, int64_t axis, Folding folding) {
  scanned_axis_ = axis;
  const std::array arguments{operands[0].id, operands.size() > 1 ? operands[1].id : -1, -1};
  return {&scratch_, scratch_.add({op, operands[0].type(), arguments, static_cast<int64_t>(folding)})};
}

Term OpBuilder::through_temporary(Term term, const AxisList& dropped, std::optional<Op> reduction) {
  Access temporary{static_cast<int>(buffers_.size()), term.type(), 0, Syms(scratch_.axes.size())};
  Sym elements = 1;
  for (int64_t axis = std::ssize(scratch_.axes); axis-- > 0;) {
    if (contains(dropped, axis) || scratch_.axes[axis].size.is(1)) continue;
    // As after an earlier reduction, every index would get the same result.
    if (reduction && !changes_along(scratch_, static_cast<int>(axis))[term.id]) continue;
    temporary.strides[axis] = elements;
    elements = elements * scratch_.axes[axis].size;
  }
  buffers_.push_back({elements * static_cast<int64_t>(c10::elementSize(term.type()))});
  add_stage(temporary, term, reduction ? dropped : AxisList(), reduction, false);
  return {&scratch_, scratch_.add({Op::Load, term.type(), {-1, -1, -1}, scratch_.add_access(temporary)})};
}

View OpBuilder::temporary(DType dtype, const Syms& sizes) {
  buffers_.push_back({product(sizes) * static_cast<int64_t>(c10::elementSize(dtype))});
  return View::dense(static_cast<int>(buffers_.size()) - 1, dtype, sizes);
}

void OpBuilder::store(const View& view, Term term, const AxisList& axes, bool is_piece) {
  add_stage(access_of(view, axes), cast(term, view.dtype), {}, std::nullopt, is_piece);
}

void OpBuilder::output(size_t result, Term term, const AxisList& axes) {
  if (wants(result)) store(operation_.results[result], term, axes);
}

void OpBuilder::add_stage(const Access& destination, Term term, const AxisList& reduced, std::optional<Op> reduction,
                          bool is_piece) {
  Kernel stage;
  stage.axes = scratch_.axes;
  stage.positions = {operation_.position};
  for (size_t axis = 0; axis < stage.axes.size(); ++axis) {
    stage.axes[axis].reduced = contains(reduced, static_cast<int64_t>(axis)) && !stage.axes[axis].size.is(1);
    if (!stage.axes[axis].reduced && !destination.moves_along(axis)) stage.axes[axis].size = 1;
  }
  int value = Import{}.expressions(stage, scratch_, term.id)[term.id];
  if (stage.scans()) stage.axes[scanned_axis_.value()].reduced = true;
  if (reduction)
    value = stage.add(
        {*reduction, term.type(), {value, -1, -1}, static_cast<int64_t>(folding_of(*reduction, term, reduced))});
  stage.stores.push_back({stage.add_access(destination), value, is_piece});
  stages_.push_back(normalize(stage));
}

}  // namespace braid::te
