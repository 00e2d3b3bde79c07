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

constexpr size_t kMaxPieces = 16;
constexpr size_t kMaxParts = 27;
/// Bounds the code that cutting a reader repeats.
constexpr size_t kMaxRepeatedExprs = 1200;

const Access& destination_of(const Kernel& stage) { return stage.accesses[stage.stores[0].access]; }

/// The buffer as a dense array with a dimension for each stride that the pieces or the load use.
struct Grid {
  Grid(const Parts& pieces, const Access& load, Sym bytes) : store{load.buffer, load.dtype, 0, {}} {
    std::map<int64_t, Sym> strides{{1, 1}};
    const auto add = [&](const Access& access) {
      for (const Sym& stride : access.strides) {
        if (stride.hint() > 0) strides.emplace(stride.hint(), stride);
      }
    };
    for (const Kernel& piece : pieces) add(destination_of(piece));
    add(load);
    Sym span = bytes / static_cast<int64_t>(c10::elementSize(load.dtype));
    for (auto entry = strides.rbegin(); entry != strides.rend(); ++entry) {
      if (span.hint() % entry->first != 0) continue;
      axes.push_back({span / entry->second});
      store.strides.push_back(span = entry->second);
    }
  }
  std::vector<te::Axis> axes;
  Access store;
};

/// Cuts the reader in two where its load enters another piece. Any cut is valid; this only looks for a useful one.
Parts cut_at_seam(Kernel reader, size_t load, const Parts& pieces, Sym bytes) {
  const Grid grid(pieces, reader.accesses[load], bytes);
  const auto maps = trace_back(grid.axes, grid.store, reader, load);
  for (size_t dim = 0; maps && dim < maps->size(); ++dim) {
    const IndexMap& map = (*maps)[dim];
    const auto axis = static_cast<size_t>(std::ranges::find(map.steps, 1, &Sym::hint) - map.steps.begin());
    for (size_t k = 0; axis < map.steps.size() && k < pieces.size(); ++k) {
      const Sym size = reader.axes[axis].size;
      const Sym seam = destination_of(pieces[k]).offset / grid.store.strides[dim] % grid.axes[dim].size - map.base;
      if (seam.hint() < size.hint() && at_most(1, seam) && at_most(seam + 1, size))
        return {te::slice_axis(reader, axis, 0, seam), te::slice_axis(reader, axis, seam, size - seam)};
    }
  }
  return {};
}

/// The reader, cut until each load of the pieces' buffer lies in one piece and has become that piece's formula.
std::optional<Parts> substitute_pieces(Parts waiting, const Parts& pieces, Sym bytes) {
  Parts done;
  while (!waiting.empty()) {
    if (waiting.size() + done.size() > kMaxParts) return std::nullopt;
    Kernel reader = std::move(waiting.back());
    waiting.pop_back();
    const std::optional<size_t> load = find_access(reader, destination_of(pieces[0]).buffer);
    if (!load) {
      done.push_back(std::move(reader));
      continue;
    }
    std::optional<Kernel> whole;
    for (size_t k = 0; !whole && k < pieces.size(); ++k) whole = substitute(pieces[k], reader, *load);
    const Parts next = whole ? Parts{std::move(*whole)} : cut_at_seam(std::move(reader), *load, pieces, bytes);
    if (next.empty()) return std::nullopt;
    waiting.insert(waiting.end(), next.begin(), next.end());
  }
  return done;
}

class PieceInliner {
 public:
  PieceInliner(Procedure& procedure, TargetKind target)
      : procedure_(procedure), users_(procedure), large_bytes_(target == TargetKind::Cuda ? 8 << 20 : 256 << 10) {}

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
    if (pieces.empty() || pieces.size() > kMaxPieces || !pays(buffer, pieces)) return;
    std::map<size_t, Parts> results;
    int64_t added_kernels = -std::ssize(pieces);
    for (const size_t reader : readers) {
      const Parts before = parts_of(reader);
      std::optional<Parts> parts = substitute_pieces(before, pieces, procedure_.buffers[buffer].bytes);
      if (!parts || parts->size() * parts->front().exprs.size() > kMaxRepeatedExprs) return;
      added_kernels += std::ssize(*parts) - std::ssize(before);
      results.emplace(reader, std::move(*parts));
    }
    if (added_kernels > 0 && procedure_.buffers[buffer].bytes.hint() < large_bytes_) return;
    for (auto& [reader, parts] : results) rewritten_[reader] = std::move(parts);
  }

  /// Parts go to a new buffer where the old one has contents, so that they need no order among themselves.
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
    return evaluated_bytes <= procedure_.buffers[buffer].bytes.hint() ||
           std::ranges::all_of(pieces, [](const Kernel& piece) {
             const ProducerCost cost(piece);
             return cost.loads <= 1 && cost.compute <= 10;
           });
  }

  Procedure& procedure_;
  BufferUsers users_;
  /// From this size on, saving a trip through memory is worth more launches.
  int64_t large_bytes_;
  std::map<size_t, Parts> rewritten_;
};

}  // namespace

void inline_pieces(Procedure& procedure, TargetKind target) {
  PieceInliner inliner(procedure, target);
  for (size_t index = 0; index < procedure.steps.size(); ++index) inliner.inline_step(index);
  inliner.finish();
}

}  // namespace braid
