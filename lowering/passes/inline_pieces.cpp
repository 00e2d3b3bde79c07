#include <algorithm>
#include <map>

#include "lowering/passes/passes.h"
#include "lowering/passes/substitute.h"
#include "lowering/tensorexpr/rewrite.h"

namespace braid {
namespace {

using te::Access;
using te::Kernel;
/// Kernels that stand for one step: all their loads come before any of their stores.
using Parts = std::vector<Kernel>;

const Access& destination_of(const Kernel& stage) { return stage.accesses[stage.stores[0].access]; }

/// The buffer as a dense array with a dimension for each stride that the pieces or the load use.
///
/// Take y = cat([a, b], 1), where a is 4 x 2 and b is 4 x 3. Both pieces store with strides 5 and 1, at offsets 0
/// and 2. So even if the load walks y's 20 elements as one axis, the grid is 4 x 5, and b starts at its column 2.
struct Grid {
  Grid(const Parts& pieces, const Access& load, Sym bytes) : store{load.buffer, load.dtype, 0, {}} {
    // 1. Collect the distinct strides, largest first.
    std::map<int64_t, Sym, std::greater<>> strides{{1, 1}};
    const auto add = [&](const Access& access) {
      for (const Sym& stride : access.strides) {
        if (stride.hint() > 0) strides.emplace(stride.hint(), stride);
      }
    };
    for (const Kernel& piece : pieces) add(destination_of(piece));
    add(load);

    // 2. Each that divides the one before makes a dimension. The first divides the whole buffer.
    Sym span = bytes / static_cast<int64_t>(c10::elementSize(load.dtype));
    for (const auto& [hint, stride] : strides) {
      if (span.hint() % hint != 0) continue;
      axes.push_back({span / stride});
      store.strides.push_back(stride);
      span = stride;
    }
  }

  /// The index along one dimension at which a piece starts.
  Sym start_of(const Kernel& piece, size_t dim) const {
    return destination_of(piece).offset / store.strides[dim] % axes[dim].size;
  }

  /// A loop nest that would store the whole buffer.
  std::vector<te::Axis> axes;
  Access store;
};

/// Cuts the reader in two where its load enters another piece. Any cut is valid; this only looks for a useful one.
///
/// With the grid above, take a reader of y[:, 1:]. Its axis j < 4 is at column 1 + j, and b starts at column 2. So the
/// seam is at j = 1, which leaves one part that reads only a, and one that reads only b.
Parts cut_at_seam(Kernel reader, size_t load, const Parts& pieces, Sym bytes) {
  // 1. Find where in the grid the load is at each point of the reader.
  const Grid grid(pieces, reader.accesses[load], bytes);
  const auto maps = trace_back(grid.axes, grid.store, reader, load);
  if (!maps) return {};
  for (size_t dim = 0; dim < maps->size(); ++dim) {
    // 2. Find an axis of the reader that walks this dimension one index at a time.
    const IndexMap& map = (*maps)[dim];
    const auto unit_step = std::ranges::find(map.steps, 1, &Sym::hint);
    if (unit_step == map.steps.end()) continue;
    const auto axis = static_cast<size_t>(unit_step - map.steps.begin());
    const Sym size = reader.axes[axis].size;

    // 3. Cut it at the first piece that starts strictly inside it. The hint comes first, so a miss leaves no guard.
    for (const Kernel& piece : pieces) {
      const Sym seam = grid.start_of(piece, dim) - map.base;
      if (seam.hint() < size.hint() && at_most(1, seam) && at_most(seam + 1, size))
        return {te::slice_axis(reader, axis, 0, seam), te::slice_axis(reader, axis, seam, size - seam)};
    }
  }
  return {};
}

/// The reader, cut until each load of the pieces' buffer lies in one piece and has become that piece's formula.
std::optional<Parts> substitute_pieces(Parts waiting, const Parts& pieces, Sym bytes, const CostModel& costs) {
  Parts done;
  while (!waiting.empty()) {
    if (waiting.size() + done.size() > costs.pieces.most_parts) return std::nullopt;
    Kernel reader = std::move(waiting.back());
    waiting.pop_back();
    const std::optional<size_t> load = find_access(reader, destination_of(pieces[0]).buffer);
    if (!load) {
      done.push_back(std::move(reader));
      continue;
    }
    std::optional<Kernel> whole;
    for (size_t k = 0; !whole && k < pieces.size(); ++k) whole = substitute(pieces[k], reader, *load, costs);
    if (whole) {
      waiting.push_back(std::move(*whole));
      continue;
    }
    const Parts halves = cut_at_seam(std::move(reader), *load, pieces, bytes);
    if (halves.empty()) return std::nullopt;
    waiting.insert(waiting.end(), halves.begin(), halves.end());
  }
  return done;
}

class PieceInliner {
 public:
  PieceInliner(Procedure& procedure, const CostModel& costs)
      : procedure_(procedure), costs_(costs), users_(procedure) {}

  /// Acts when the step is the last to write a buffer that is written in pieces.
  void inline_step(size_t index) {
    const auto* last = std::get_if<Kernel>(&procedure_.steps[index]);
    if (last == nullptr || !(last->stores[0].is_piece || rewritten_.contains(index))) return;
    const int buffer = destination_of(*last).buffer;
    const std::vector<size_t>& readers = users_.readers[buffer];
    if (procedure_.buffers[buffer].is_live || users_.writers[buffer].back() != index || readers.empty() ||
        readers[0] <= index) {
      return;
    }
    const Parts pieces = pieces_of(buffer);
    if (pieces.empty() || pieces.size() > costs_.pieces.most_pieces || !pays(buffer, pieces)) return;
    std::map<size_t, Parts> results;
    int64_t added_kernels = -std::ssize(pieces);
    for (const size_t reader : readers) {
      const Parts before = parts_of(reader);
      std::optional<Parts> parts = substitute_pieces(before, pieces, procedure_.buffers[buffer].bytes, costs_);
      if (!parts || parts->size() * parts->front().exprs.size() > costs_.pieces.most_repeated_exprs) return;
      added_kernels += std::ssize(*parts) - std::ssize(before);
      results.emplace(reader, std::move(*parts));
    }
    if (added_kernels > 0 && procedure_.buffers[buffer].bytes.hint() < costs_.pieces.bytes_worth_more_kernels) return;
    for (auto& [reader, parts] : results) rewritten_[reader] = std::move(parts);
  }

  /// If a reader that was cut overwrites a buffer that has contents, its parts write to a new buffer, so that they need
  /// no order among themselves.
  void finish() {
    Renaming renaming(procedure_);
    std::vector<Step> steps;
    for (size_t index = 0; index < procedure_.steps.size(); ++index) {
      const auto found = rewritten_.find(index);
      if (found == rewritten_.end()) {
        renaming.apply(steps.emplace_back(std::move(procedure_.steps[index])));
        continue;
      }
      const Kernel& whole = std::get<Kernel>(procedure_.steps[index]);
      const int buffer = destination_of(whole).buffer;
      const bool is_cut = found->second.size() > 1;
      const bool is_fresh = !procedure_.buffers[buffer].is_input && users_.writers[buffer][0] == index &&
                            (users_.readers[buffer].empty() || users_.readers[buffer][0] > index);
      const size_t first = steps.size();
      for (Kernel& part : found->second) renaming.apply(steps.emplace_back(std::move(part)));
      if (!is_cut || whole.stores[0].is_piece) continue;
      const int current = destination_of(std::get<Kernel>(steps[first])).buffer;
      const int fresh = is_fresh ? current : renaming.relocate(current);
      for (size_t k = first; k < steps.size(); ++k) {
        auto& part = std::get<Kernel>(steps[k]);
        Access destination = destination_of(part);
        destination.buffer = fresh;
        part.stores[0].is_piece = true;
        redirect_store(part, destination);
      }
    }
    renaming.finish();
    procedure_.steps = std::move(steps);
  }

 private:
  Parts parts_of(size_t index) const {
    const auto found = rewritten_.find(index);
    return found != rewritten_.end() ? found->second : Parts{std::get<Kernel>(procedure_.steps[index])};
  }

  /// Empty unless the writers are disjoint, and their sources are still as they were at the last reader.
  Parts pieces_of(int buffer) const {
    const std::vector<size_t>& writers = users_.writers[buffer];
    Parts pieces;
    for (const size_t writer : writers) {
      const auto* stage = std::get_if<Kernel>(&procedure_.steps[writer]);
      if (stage == nullptr || (writers.size() > 1 && !stage->stores[0].is_piece)) return {};
      for (Kernel& piece : parts_of(writer)) {
        if (users_.sources_change(piece, writer, users_.readers[buffer].back())) return {};
        pieces.push_back(std::move(piece));
      }
    }
    return pieces;
  }

  bool pays(int buffer, const Parts& pieces) const {
    int64_t evaluated_bytes = 0;
    for (const size_t index : users_.readers[buffer]) {
      const auto* reader = std::get_if<Kernel>(&procedure_.steps[index]);
      if (reader == nullptr || reader->reduces()) return false;
      if (!reader->stores[0].is_piece && !procedure_.covers(*reader, reader->stores[0])) return false;
      for (const Kernel& part : parts_of(index)) {
        for (const Access& access : part.accesses) {
          if (access.buffer == buffer)
            evaluated_bytes += part.points() * static_cast<int64_t>(c10::elementSize(access.dtype));
        }
      }
    }
    const bool repeats_nothing = evaluated_bytes <= procedure_.buffers[buffer].bytes.hint();
    return repeats_nothing || std::ranges::all_of(pieces, [&](const Kernel& piece) { return is_cheap(piece); });
  }

  bool is_cheap(const Kernel& piece) const {
    const ProducerCost cost(piece, costs_);
    return cost.loads <= costs_.pieces.cheap_loads && cost.compute <= costs_.pieces.cheap_compute;
  }

  Procedure& procedure_;
  const CostModel& costs_;
  BufferUsers users_;
  std::map<size_t, Parts> rewritten_;
};

}  // namespace

void inline_pieces(Procedure& procedure, const CostModel& costs) {
  PieceInliner inliner(procedure, costs);
  for (size_t index = 0; index < procedure.steps.size(); ++index) inliner.inline_step(index);
  inliner.finish();
}

}  // namespace braid
