#include <algorithm>

#include "lowering/passes/passes.h"
#include "lowering/tensorexpr/rewrite.h"

namespace braid {
namespace {

using te::Access;
using te::Kernel;

bool reads_elsewhere(const Kernel& stage) {
  const Access& destination = stage.accesses[stage.stores[0].access];
  return std::ranges::any_of(stage.accesses, [&](const Access& access) {
    return access.buffer == destination.buffer && &access != &destination;
  });
}

/// Computes into a temporary and copies that to the destination.
void write_through_temporary(Kernel stage, Procedure& procedure, std::vector<Step>& steps) {
  const Access destination = stage.accesses[stage.stores[0].access];
  const std::vector<te::Axis> axes = stage.axes;
  Access temporary{-1, destination.dtype, 0, Syms(axes.size())};
  Sym elements = 1;
  for (size_t axis = axes.size(); axis-- > 0;) {
    temporary.strides[axis] = elements;
    elements = elements * axes[axis].size;
  }
  temporary.buffer = procedure.add_buffer(elements * static_cast<int64_t>(c10::elementSize(temporary.dtype)));
  Kernel copy = copy_stage(axes, temporary, destination, stage);
  redirect_store(stage, temporary);
  steps.emplace_back(std::move(stage));
  steps.emplace_back(std::move(copy));
}

/// Integers carry any bits unchanged.
te::DType integer_of_width(int64_t bytes) {
  switch (bytes) {
    case 1:
      return c10::kByte;
    case 2:
      return c10::kShort;
    case 4:
      return c10::kInt;
    default:
      return c10::kLong;
  }
}

/// Copies the bytes that the stage does not write. Returns nothing if the store's axes do not nest.
///
/// Take a write of the middle 2 x 3 of a 4 x 5 matrix, which has offset 6 and strides 5 and 1:
///
///     b b b b b     W  written
///     b W W W g     g  step 1: the gap between two indices of an axis. Columns leave none. A row spans 3 elements
///     g W W W a        of its stride of 5, so the rows leave 2, once.
///     a a a a a     b, a  step 2: before the first written element, and after the last
std::optional<std::vector<Kernel>> copy_the_rest(const Kernel& stage, Sym bytes, int from, int to) {
  const Access& store = stage.accesses[stage.stores[0].access];
  const auto width = static_cast<int64_t>(c10::elementSize(store.dtype));
  if (!divides(width, bytes)) return std::nullopt;
  const te::DType bits = integer_of_width(width);
  std::vector<Kernel> copies;
  // Copies a run of adjacent elements, at each index of the given axes.
  const auto copy = [&](Sym offset, Sym length, std::vector<te::Axis> axes, Syms strides) {
    if (decide_at_most(length, 0)) return;
    axes.push_back({length});
    strides.emplace_back(1);
    copies.push_back(copy_stage(axes, {from, bits, offset, strides}, {to, bits, offset, strides}, stage));
  };

  // 1. The gaps, from the finest axis up. `span` reaches from the first to the last element of the finer axes.
  const AxisOrder order = stride_order(store.strides);
  Sym span = 1;
  for (auto axis = order.begin(); axis != order.end(); ++axis) {
    const Sym stride = store.strides[*axis];
    if (!at_most(span, stride)) return std::nullopt;
    // A gap follows each index but the last, at every index of the coarser axes.
    const Sym gaps = stage.axes[*axis].size - 1;
    std::vector<te::Axis> repeats{{gaps}};
    Syms strides{stride};
    for (auto outer = axis + 1; outer != order.end(); ++outer) {
      repeats.push_back(stage.axes[*outer]);
      strides.push_back(store.strides[*outer]);
    }
    copy(store.offset + span, stride - span, repeats, strides);
    span = span + gaps * stride;
  }

  // 2. The two ends.
  copy(0, store.offset, {}, {});
  copy(store.offset + span, bytes / width - store.offset - span, {}, {});
  return copies;
}

/// A write of most of a buffer goes to a new one; a smaller write is cheaper through a temporary.
bool is_worth_a_new_buffer(int64_t written_bytes, int64_t buffer_bytes, const CostModel& costs) {
  return static_cast<double>(written_bytes) >
         costs.overlaps.share_worth_a_new_buffer * static_cast<double>(buffer_bytes);
}

}  // namespace

void separate_overlaps(Procedure& procedure, const CostModel& costs) {
  Renaming renaming(procedure);
  std::vector<Step> steps;
  for (Step& step : procedure.steps) {
    renaming.apply(step);
    auto* stage = std::get_if<Kernel>(&step);
    if (stage == nullptr || !reads_elsewhere(*stage)) {
      steps.push_back(std::move(step));
      continue;
    }
    Access destination = stage->accesses[stage->stores[0].access];
    const Sym bytes = procedure.buffers[destination.buffer].bytes;
    const auto next_buffer = static_cast<int>(procedure.buffers.size());
    std::optional<std::vector<Kernel>> rest;
    if (is_worth_a_new_buffer(stage->footprint(destination), bytes.hint(), costs))
      rest = copy_the_rest(*stage, bytes, destination.buffer, next_buffer);
    if (!rest) {
      write_through_temporary(std::move(*stage), procedure, steps);
      continue;
    }
    destination.buffer = renaming.relocate(destination.buffer);
    redirect_store(*stage, destination);
    steps.push_back(std::move(step));
    steps.insert(steps.end(), rest->begin(), rest->end());
  }
  renaming.finish();
  procedure.steps = std::move(steps);
}

}  // namespace braid
