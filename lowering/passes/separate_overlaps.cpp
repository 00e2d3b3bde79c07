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

/// Copies the bytes that the stage does not write: those before its first element, after its last, and in the gaps
/// that each axis leaves. Returns nothing if the store's axes do not nest.
std::optional<std::vector<Kernel>> copy_the_rest(const Kernel& stage, Sym bytes, int from, int to) {
  const Access& store = stage.accesses[stage.stores[0].access];
  const auto width = static_cast<int64_t>(c10::elementSize(store.dtype));
  if (!divides(width, bytes)) return std::nullopt;
  const te::DType bits = width == 1 ? c10::kByte : width == 2 ? c10::kShort : width == 4 ? c10::kInt : c10::kLong;
  std::vector<Kernel> copies;
  const auto copy = [&](Sym offset, Sym length, std::vector<te::Axis> axes, Syms strides) {
    if (decide_at_most(length, 0)) return;
    axes.push_back({length});
    strides.emplace_back(1);
    copies.push_back(copy_stage(axes, {from, bits, offset, strides}, {to, bits, offset, strides}, stage));
  };
  const AxisOrder order = stride_order(store.strides);
  Sym span = 1;
  for (auto axis = order.begin(); axis != order.end(); ++axis) {
    if (!at_most(span, store.strides[*axis])) return std::nullopt;
    std::vector<te::Axis> repeats{{stage.axes[*axis].size - 1}};
    Syms strides{store.strides[*axis]};
    for (auto outer = axis + 1; outer != order.end(); ++outer) {
      repeats.push_back(stage.axes[*outer]);
      strides.push_back(store.strides[*outer]);
    }
    copy(store.offset + span, store.strides[*axis] - span, repeats, strides);
    span = span + (stage.axes[*axis].size - 1) * store.strides[*axis];
  }
  copy(0, store.offset, {}, {});
  copy(store.offset + span, bytes / width - store.offset - span, {}, {});
  return copies;
}

}  // namespace

void separate_overlaps(Procedure& procedure, TargetKind /*target*/) {
  Renaming renaming(procedure);
  std::vector<Step> steps;
  for (Step& step : procedure.steps) {
    renaming.apply(step);
    auto* stage = std::get_if<Kernel>(&step);
    if (stage == nullptr || !reads_elsewhere(*stage)) {
      steps.push_back(std::move(step));
      continue;
    }
    // A write of most of a buffer goes to a new one; a smaller write is cheaper through a temporary.
    Access destination = stage->accesses[stage->stores[0].access];
    const Sym bytes = procedure.buffers[destination.buffer].bytes;
    const auto next_buffer = static_cast<int>(procedure.buffers.size());
    auto rest = 2 * stage->footprint(destination) > bytes.hint()
                    ? copy_the_rest(*stage, bytes, destination.buffer, next_buffer)
                    : std::nullopt;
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
