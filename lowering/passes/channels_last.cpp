#include "lowering/passes/channels_last.h"

#include <ATen/core/functional.h>

#include <algorithm>
#include <map>
#include <set>

#include "lowering/passes/substitute.h"
#include "lowering/tensorexpr/operators/operators.h"

namespace braid {
namespace {

constexpr int64_t kChannelsDim = 1;

/// A buffer as a dense array of (images, channels, pixels).
struct Planes {
  Sym images, channels, pixels;
  c10::ScalarType dtype;
};

/// A tensor of an op.
struct Use {
  const Operation* operation;
  View* view;
};

template <class AnyOperation>
auto views_of(AnyOperation& operation) {
  std::vector<decltype(operation.results.data())> views;
  for (auto& operand : operation.operands) views.push_back(&operand.view);
  for (auto& result : operation.results) {
    if (result.buffer >= 0) views.push_back(&result);
  }
  return views;
}

/// Whether the view has both several channels along this dimension, and several pixels between them.
bool has_planes(const View& view, int64_t dim) { return view.sizes[dim].hint() > 1 && view.strides[dim].hint() > 1; }

/// The view of the same elements once the channels are last, unless one of its dimensions mixes channels with others.
std::optional<View> with_channels_last(View view, const Planes& planes) {
  te::Kernel loops;
  for (const Sym& size : view.sizes) loops.axes.push_back({size});
  loops.accesses.push_back({view.buffer, view.dtype, view.offset, view.strides});
  const Sym image = planes.channels * planes.pixels;
  const auto maps = trace_back({{planes.images}, {planes.channels}, {planes.pixels}},
                               {view.buffer, planes.dtype, 0, {image, planes.pixels, 1}}, loops, 0);
  if (!maps || std::ssize(loops.axes) != view.dim()) return std::nullopt;
  const auto place = [&](const auto& index_of) {
    return index_of((*maps)[0]) * image + index_of((*maps)[1]) + index_of((*maps)[2]) * planes.channels;
  };
  view.offset = place([](const IndexMap& map) { return map.base; });
  for (int64_t d = 0; d < view.dim(); ++d) view.strides[d] = place([&](const IndexMap& map) { return map.steps[d]; });
  return view;
}

/// A *region* is a set of buffers that other ops than convolutions connect. Those ops are fast only if their tensors
/// agree, so a region moves as a whole, or not at all.
class ChannelMover {
 public:
  ChannelMover(Graph& graph, std::vector<ImageViews> images, const CostModel& costs)
      : graph_(graph),
        images_(std::move(images)),
        costs_(costs),
        uses_(graph.buffers.size()),
        is_visited_(graph.buffers.size()) {
    for (Operation& operation : graph.operations) {
      for (View* view : views_of(operation)) uses_[view->buffer].push_back({&operation, view});
    }
  }

  void run() {
    for (const Operation& operation : graph_.operations) {
      if (!is_convolution(operation)) continue;
      for (const View* view : views_of(operation)) {
        if (is_image(operation, view) && has_planes(*view, kChannelsDim) && !is_visited_[view->buffer])
          move_if_it_pays(region_around(*view));
      }
    }
    for (auto& [view, moved] : moves_) *view = std::move(moved);
  }

 private:
  struct Region {
    /// The new form of each view of each buffer that can move, in the order of its uses.
    std::map<int, std::vector<View>> movable;
    /// The bytes that convolutions would no longer transpose, and those that other ops would have to.
    int64_t spared_bytes = 0, pinned_bytes = 0;
    std::set<int> pinned;
  };

  const ImageViews& images_of(const Operation& operation) const {
    return images_[&operation - graph_.operations.data()];
  }
  bool is_convolution(const Operation& operation) const { return !images_of(operation).empty(); }
  bool is_image(const Operation& convolution, const View* view) const {
    return std::ranges::count(images_of(convolution), view) > 0;
  }

  bool takes_any_layout(const Use& use) const {
    const Operation& operation = *use.operation;
    if (is_convolution(operation)) return is_image(operation, use.view);
    if (operation.keeps_its_strides) return false;
    return te::operator_table().contains(operation.name) || operation.takes_channels_last;
  }

  /// Takes a view of the buffer, and its dimension that is the channels.
  std::optional<Planes> planes_of(const View& view, int64_t dim) const {
    const Sym pixels = view.strides[dim];
    const Sym elements = graph_.buffers[view.buffer].bytes / static_cast<int64_t>(c10::elementSize(view.dtype));
    Sym image = elements;
    for (const Sym& stride : view.strides) {
      if (stride.hint() > pixels.hint() && stride.hint() < image.hint()) image = stride;
    }
    if (!divides(pixels, image) || !divides(image, elements)) return std::nullopt;
    return Planes{elements / image, image / pixels, pixels, view.dtype};
  }

  std::optional<std::vector<View>> moved_views(const View& view, int64_t dim) const {
    const Buffer& buffer = graph_.buffers[view.buffer];
    const std::vector<Use>& uses = uses_[view.buffer];
    if (buffer.is_input || buffer.is_live) return std::nullopt;
    if (!std::ranges::all_of(uses, [&](const Use& use) { return takes_any_layout(use) && !use.view->empty(); }))
      return std::nullopt;
    const std::optional<Planes> planes = planes_of(view, dim);
    if (!planes) return std::nullopt;
    std::vector<View> moved;
    for (const Use& use : uses) {
      std::optional<View> other = with_channels_last(*use.view, *planes);
      if (!other) return std::nullopt;
      moved.push_back(std::move(*other));
    }
    return moved;
  }

  static int64_t bytes_of(const View& view) {
    auto bytes = static_cast<int64_t>(c10::elementSize(view.dtype));
    for (int64_t d = 0; d < view.dim(); ++d) bytes *= view.strides[d].is(0) ? 1 : view.sizes[d].hint();
    return bytes;
  }

  Region region_around(const View& seed) {
    Region region;
    std::vector<std::pair<const View*, int64_t>> waiting{{&seed, kChannelsDim}};
    while (!waiting.empty()) {
      const auto [view, dim] = waiting.back();
      waiting.pop_back();
      if (region.movable.contains(view->buffer) || region.pinned.contains(view->buffer)) continue;
      std::optional<std::vector<View>> moved = is_visited_[view->buffer] ? std::nullopt : moved_views(*view, dim);
      is_visited_[view->buffer] = true;
      if (!moved) {
        region.pinned.insert(view->buffer);
        region.pinned_bytes += bytes_of(*view);
        continue;
      }
      const int64_t channel_stride = view->strides[dim].hint();
      for (const Use& use : uses_[view->buffer]) {
        if (is_convolution(*use.operation)) {
          region.spared_bytes += bytes_of(*use.view);
        } else {
          add_neighbours(use, channel_stride, waiting);
        }
      }
      region.movable.emplace(view->buffer, std::move(*moved));
    }
    return region;
  }

  /// The op's other tensors that have planes along the same dimension. Tensors align at the right, as they broadcast.
  static void add_neighbours(const Use& use, int64_t channel_stride,
                             std::vector<std::pair<const View*, int64_t>>& waiting) {
    const Syms& strides = use.view->strides;
    const int64_t dims_from_channels = strides.end() - std::ranges::find(strides, channel_stride, &Sym::hint);
    if (dims_from_channels == 0) return;
    for (const View* other : views_of(*use.operation)) {
      const int64_t dim = other->dim() - dims_from_channels;
      if (dim >= 0 && has_planes(*other, dim)) waiting.emplace_back(other, dim);
    }
  }

  /// The buffers are new ones, so that nothing takes their bytes for those of the tensors that were recorded.
  void move_if_it_pays(Region region) {
    if (region.spared_bytes <= region.pinned_bytes * costs_.layouts.strided_access_cost) return;
    for (auto& [buffer, views] : region.movable) {
      graph_.buffers.push_back({graph_.buffers[buffer].bytes});
      for (size_t k = 0; k < views.size(); ++k) {
        views[k].buffer = static_cast<int>(graph_.buffers.size()) - 1;
        moves_.emplace_back(uses_[buffer][k].view, std::move(views[k]));
      }
    }
  }

  Graph& graph_;
  /// By operation.
  std::vector<ImageViews> images_;
  const CostModel& costs_;
  std::vector<std::vector<Use>> uses_;
  std::vector<bool> is_visited_;
  /// They are made at the end, so that the search sees the old views only.
  std::vector<std::pair<View*, View>> moves_;
};

}  // namespace

void move_channels_last(Graph& graph, c10::function_ref<ImageViews(const Operation&)> images_of,
                        const CostModel& costs) {
  std::vector<ImageViews> images = c10::fmap(graph.operations, images_of);
  if (!std::ranges::all_of(images, &ImageViews::empty)) ChannelMover(graph, std::move(images), costs).run();
}

}  // namespace braid
