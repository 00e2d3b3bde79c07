#include "lowering/codegen/cpu/cpu_loops.h"

#include <ATen/ceil_div.h>

#include <algorithm>

#include "lowering/loops/builder.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

using loops::Index;

class CpuLoopMaker {
 public:
  CpuLoopMaker(const te::Kernel& kernel, const CpuSchedule& schedule)
      : kernel_(kernel),
        schedule_(schedule),
        lanes_(schedule.lanes()),
        passes_(kernel),
        axes_(kernel, schedule.lane_axis),
        out_(kernel, schedule.lane_axis, 1) {}

  loops::Nest make() && {
    add_body();
    return std::move(out_).take();
  }

 private:
  using Tail = CpuSchedule::Tail;
  using Action = loops::Accumulate::Action;
  /// Takes the place of a vector along the lane axis, and the slot of its accumulators.
  using VectorBody = c10::function_ref<void(const Index& place, const Index& slot)>;

  Sym count(const std::vector<int>& axes) const {
    Sym result = 1;
    for (const int axis : axes) result = result * kernel_.axes[axis].size;
    return result;
  }

  bool has_patches() const { return !schedule_.patched.empty(); }
  std::vector<int> axes_around_patches() const { return {axes_.outer.begin(), axes_.outer.end() - 1}; }
  Sym bands() const { return (count({axes_.outer.back()}) + (schedule_.patch_rows - 1)) / schedule_.patch_rows; }
  std::vector<int> outer_values() const { return te::stored_values(kernel_, /*inside_sweep=*/false); }

  /// The end of as many whole steps as fit.
  static Index end_of_whole(const Index& first, const Index& end, int64_t step) {
    return first + (end - first) / step * step;
  }

  void add_body() {
    const Index begin = out_.given("begin"), end = out_.given("end");
    split_ = out_.given("split");
    splits_ = out_.given("splits");
    // A constant gets a parameter that nothing shares.
    length_ = out_.let("length", schedule_.takes_any_length ? Index::parameter(axes_.length.hint()) : axes_.length);
    tiles_ = out_.let("tiles", schedule_.has_one_tile ? 1 : (length_ + (schedule_.tile - 1)) / schedule_.tile);
    if (kernel_.reduces()) {
      const Index chunks = out_.let("chunks", Index(count(axes_.reduced)) * (axes_.in_rows ? tiles_ : 1));
      first_chunk_ = schedule_.can_split ? out_.let("first_chunk", chunks * split_ / splits_) : 0;
      end_chunk_ = schedule_.can_split ? out_.let("end_chunk", least(chunks * (split_ + 1) / splits_, chunks)) : chunks;
    }
    std::vector<int> everything = outer_values();
    for (const int value : te::stored_values(kernel_, /*inside_sweep=*/true)) everything.push_back(value);
    out_.compute(everything);
    if (schedule_.goes_down_columns) return add_columns(begin, end);
    out_.loop({"item", begin, end, 1}, [&](const Index& item) {
      if (has_patches()) return add_patched_item(item);
      out_.bind_axes(axes_.outer, axes_.in_rows ? item : over(item, tiles_));
      if (!axes_.in_rows) declare_tile(item);
      out_.compute(everything);
      for (int sweep = 0; sweep < passes_.count; ++sweep) add_sweep(sweep, item);
      add_outer_stores();
    });
    if (schedule_.streams_stores) out_.add(loops::Barrier{loops::Barrier::Kind::StreamedStores});
  }

  void add_columns(const Index& begin, const Index& end) {
    tile_begin_ = 0;
    tile_end_ = length_;
    for_whole_vectors_and_tail([&] {
      out_.compute(outer_values());
      out_.loop({"item", begin, end, 1}, [&](const Index& item) {
        out_.bind_axes(axes_.outer, item);
        compute_and_store_outside_sweeps();
      });
    });
  }

  /// Consecutive work items go down the bands of rows before they move to the next tile, so each continues the
  /// contiguous runs of the previous one.
  void add_patched_item(const Index& item) {
    const int down = axes_.outer.back();
    const Index bands_in_all = bands();
    out_.bind_axes(axes_around_patches(), item / bands_in_all / tiles_);
    declare_tile(item / bands_in_all);
    const Index band_begin = out_.let("band_begin", item % bands_in_all * schedule_.patch_rows);
    const Index band_end = out_.let("band_end", least(band_begin + schedule_.patch_rows, kernel_.axes[down].size));
    const auto move_patches = [&](bool is_inwards) {
      out_.when(1, [&] {
        out_.bind_axis(down, band_begin);
        out_.bind_axis(schedule_.lane_axis, tile_begin_);
        for (const int access : schedule_.patched) {
          if (is_inwards ? kernel_.is_loaded(access) : kernel_.is_stored(access))
            out_.add(loops::MovePatch{access, is_inwards, tile_end_ - tile_begin_, band_end - band_begin});
        }
      });
    };
    for (const te::Store& store : kernel_.stores) {
      if (schedule_.streams_stores && !kernel_.is_loaded(store.access))
        out_.route(store.access, {loops::Route::Kind::PastTheCache});
    }
    // A power of two would put a column of the patch into a few sets of the cache.
    const int64_t width = schedule_.tile + kMostCpuLanes;
    const Index place = (loops::Builder::index_of(down) - band_begin) * width +
                        (loops::Builder::index_of(schedule_.lane_axis) - tile_begin_);
    for (const int access : schedule_.patched) {
      out_.add(loops::DeclarePatch{access, schedule_.patch_rows, width});
      out_.route(access, {loops::Route::Kind::ThroughPatch, place});
    }
    move_patches(/*is_inwards=*/true);
    out_.loop({"row", band_begin, band_end, 1}, [&](const Index& row) {
      out_.bind_axis(down, row);
      out_.compute(outer_values());
      add_outer_stores();
    });
    move_patches(/*is_inwards=*/false);
  }

  void declare_tile(const Index& flat) {
    tile_begin_ = out_.let("tile_begin", (flat - over(flat, tiles_) * tiles_) * schedule_.tile);
    tile_end_ = out_.let("tile_end", least(tile_begin_ + schedule_.tile, length_));
  }

  void bind_lanes(const Index& place, const Index& real_lanes) {
    out_.let(loops::kRealLanes, real_lanes);
    if (schedule_.lane_axis >= 0) out_.bind_axis(schedule_.lane_axis, place);
  }

  /// Visits each accumulator slot of a tile. A reduction along the lanes has only one.
  void for_each_slot(c10::function_ref<void(const Index&)> body) {
    if (axes_.in_rows) return body(0);
    out_.loop({"slot", 0, (tile_end_ - tile_begin_ + (lanes_ - 1)) / lanes_, 1}, body);
  }

  /// Visits the tile's vectors, including its tail. `first` is past the tile's start only in a reduction along the
  /// lanes.
  void for_each_vector(const Index& first, VectorBody body) {
    const auto at = [&](const Index& place, const Index& slot) {
      bind_lanes(schedule_.tail == Tail::StepsBack ? least(place, length_ - lanes_) : place,
                 schedule_.tail == Tail::Partial ? least(lanes_, tile_end_ - place) : lanes_);
      body(place, slot);
    };
    if (!axes_.in_columns) return out_.loop({"j", first, tile_end_, lanes_}, [&](const Index& place) { at(place, 0); });
    for_each_slot([&](const Index& slot) { at(out_.let("j", tile_begin_ + slot * lanes_), slot); });
  }

  void add_prefetches() {
    if (schedule_.rows_prefetched == 0) return;
    for (int index = 0; index < std::ssize(kernel_.accesses); ++index) {
      const te::Access& access = kernel_.accesses[index];
      const Sym row_stride = access.strides[(axes_.in_columns ? axes_.reduced : axes_.outer).back()];
      if (access.buffer < 0 || access.is_gathered() || !access.strides[schedule_.lane_axis].is(1) || row_stride.is(0))
        continue;
      // Memory that is only stored to is prefetched for the current row, whose stores are still to come.
      const bool is_due = !has_patches() && !kernel_.is_loaded(index);
      out_.add(loops::Prefetch{index, is_due ? 0 : row_stride * schedule_.rows_prefetched});
    }
  }

  const char* accumulation_of(const te::Expr& reduction) const {
    if (!depends_on_order(reduction)) return nullptr;
    if (reduction.folds(te::Folding::InOrder)) return axes_.in_rows ? "kLaneByLane" : nullptr;
    return reduction.folds(te::Folding::Wide) ? "kWide" : "kWideForFloats";
  }

  void accumulate(const std::vector<int>& reductions, Action action, const Index& slot, const Index& number = 0) {
    for (const int id : reductions) out_.add(loops::Accumulate{action, id, slot, number});
  }

  /// A lane that is past the row's end, or has been counted already, must not be added.
  void add_up_vector(int sweep, const Index& place, const Index& slot) {
    const std::vector<int> reductions = passes_.reductions(kernel_, sweep);
    if (!axes_.in_rows || schedule_.tail == Tail::None) return accumulate(reductions, Action::Add, slot);
    if (schedule_.tail == Tail::Partial)
      return accumulate(reductions, Action::AddFirstLanes, slot, Index::variable(loops::kRealLanes));
    accumulate(reductions, Action::AddLanesFrom, slot, place - loops::Builder::index_of(schedule_.lane_axis));
  }

  void add_hoisted_values() {
    if (schedule_.hoisted.empty()) return;
    for (const int id : schedule_.hoisted) out_.add(loops::DeclareStash{id, schedule_.tile / lanes_});
    for_each_vector(tile_begin_, [&](const Index& /*place*/, const Index& slot) {
      out_.compute(schedule_.hoisted);
      for (const int id : schedule_.hoisted) out_.add(loops::Stash{id, slot});
    });
  }

  void add_scans_of_the_tile() {
    if (schedule_.scanned_first.empty()) return;
    for (const int id : schedule_.scanned_first) out_.add(loops::DeclareStash{id, schedule_.tile / lanes_});
    for_each_vector(tile_begin_, [&](const Index& place, const Index& slot) {
      out_.compute(schedule_.scanned_first, slot);
      for (const int id : schedule_.scanned_first) out_.add(loops::Stash{id, (place - tile_begin_) / lanes_});
    });
  }

  /// All that a sweep does with one vector, but for adding it up.
  void add_vector(int sweep, const Index& place, const Index& slot) {
    for (const int id : schedule_.hoisted) out_.fetch(id, slot);
    for (const int id : schedule_.scanned_first) out_.fetch(id, (place - tile_begin_) / lanes_);
    for (int earlier = 0; earlier < sweep; ++earlier) {
      for (const int id : schedule_.kept[earlier]) out_.fetch(id, place / lanes_);
    }
    if (axes_.in_columns || sweep == std::max(passes_.count - 2, 1)) add_prefetches();
    out_.compute(passes_.roots(kernel_, sweep), slot);
    for (const int id : schedule_.kept[sweep]) out_.add(loops::Stash{id, place / lanes_});
    if (sweep == passes_.count - 1) out_.store(/*inside_sweep=*/true, /*in_pairs=*/true);
  }

  /// `bind` binds the indices of one member of the bundle, and returns its place.
  void add_bundle(int sweep, const Index& slot, c10::function_ref<Index(const Index& member)> bind) {
    std::vector<int> one_by_one, bundled;
    for (const int id : passes_.reductions(kernel_, sweep))
      (depends_on_order(kernel_.exprs[id]) ? one_by_one : bundled).push_back(id);
    out_.loop({"member", 0, schedule_.bundles[sweep], 1, schedule_.bundles[sweep]}, [&](const Index& member) {
      add_vector(sweep, bind(member), slot);
      accumulate(one_by_one, Action::Add, slot);
      accumulate(bundled, Action::Bundle, slot, member);
    });
    accumulate(bundled, Action::AddBundle, slot);
  }

  /// Returns the first chunk that no bundle has taken.
  Index add_bundles_of_rows(int sweep) {
    const int size = schedule_.bundles[sweep];
    if (axes_.in_rows || size == 1) return first_chunk_;
    Index rest = out_.let("unbundled", end_of_whole(first_chunk_, end_chunk_, size));
    out_.loop({"chunk", first_chunk_, rest, size}, [&](const Index& chunk) {
      for_each_vector(tile_begin_, [&](const Index& place, const Index& slot) {
        add_bundle(sweep, slot, [&](const Index& member) {
          out_.bind_axes(axes_.reduced, chunk + member);
          return place;
        });
      });
    });
    return rest;
  }

  /// Returns the first place of the tile that no bundle has taken.
  Index add_bundles_in_row(int sweep) {
    const int size = schedule_.bundles[sweep];
    if (!axes_.in_rows || size == 1) return tile_begin_;
    Index rest = out_.let("unbundled", end_of_whole(tile_begin_, tile_end_, size * lanes_));
    out_.loop({"start", tile_begin_, rest, size * lanes_}, [&](const Index& start) {
      add_bundle(sweep, 0, [&](const Index& member) {
        Index place = out_.let("j", start + member * lanes_);
        bind_lanes(place, lanes_);
        return place;
      });
    });
    return rest;
  }

  /// In a block of its own if it scans, since a later sweep may declare the same scans.
  void add_chunks(int sweep) {
    const std::vector<int> scans = passes_.scans(kernel_, sweep);
    const auto add_loops = [&] {
      for (const int id : scans)
        out_.add(loops::DeclareScan{id, axes_.in_rows ? 1 : schedule_.tile / lanes_, axes_.in_rows ? 1 : 0});
      out_.loop({"chunk", add_bundles_of_rows(sweep), end_chunk_, 1}, [&](const Index& chunk) {
        out_.bind_axes(axes_.reduced, axes_.in_rows ? over(chunk, tiles_) : chunk);
        if (axes_.in_rows) declare_tile(chunk);
        out_.compute(passes_.roots(kernel_, sweep));
        add_scans_of_the_tile();
        for_each_vector(add_bundles_in_row(sweep), [&](const Index& place, const Index& slot) {
          add_vector(sweep, place, slot);
          add_up_vector(sweep, place, slot);
        });
      });
    };
    scans.empty() ? add_loops() : out_.when(1, add_loops);
  }

  void add_sweep(int sweep, const Index& item) {
    const std::vector<int> reductions = passes_.reductions(kernel_, sweep), roots = passes_.roots(kernel_, sweep);
    for (const int id : reductions) {
      out_.add(loops::DeclareAccumulators{id, axes_.in_rows ? 1 : schedule_.tile / lanes_,
                                          accumulation_of(kernel_.exprs[id]), /*settles=*/false,
                                          schedule_.bundles[sweep]});
    }
    for_each_slot([&](const Index& slot) { accumulate(reductions, Action::Start, slot); });
    for (const int id : schedule_.kept[sweep])
      out_.add(loops::DeclareStash{id, at::ceil_div(schedule_.kept_length, lanes_)});
    out_.compute(roots);
    add_hoisted_values();
    add_chunks(sweep);
    if (schedule_.can_split) add_exchange(reductions, item);
    if (!axes_.in_rows) return;
    for (const int id : reductions) out_.finish(id, Action::FinishAllLanes, 0);
  }

  void add_exchange(const std::vector<int>& reductions, const Index& item) {
    const int64_t words = CpuWork(kernel_, schedule_).accumulator_bytes / static_cast<int64_t>(sizeof(int64_t));
    const auto exchange = [&](bool saves, const Index& part) {
      for_each_slot([&](const Index& slot) {
        for (int64_t k = 0; k < std::ssize(reductions); ++k) {
          const Index word = ((item * splits_ + part) * std::ssize(reductions) + k) * words;
          out_.add(loops::Exchange{saves, reductions[k], slot, word, slot, lanes_});
        }
      });
    };
    out_.when(1 < splits_, [&] {
      out_.when(split_ < splits_, [&] { exchange(/*saves=*/true, split_); });
      out_.add(loops::Leave{loops::Leave::What::Trip, split_ < splits_});
      out_.loop({"part", 0, splits_, 1}, [&](const Index& part) { exchange(/*saves=*/false, part); });
    });
  }

  void compute_and_store_outside_sweeps() {
    if (has_patches()) add_prefetches();
    out_.compute(outer_values());
    out_.store(/*inside_sweep=*/false, /*in_pairs=*/true);
  }

  void add_outer_stores() {
    if (axes_.in_rows) return compute_and_store_outside_sweeps();
    if (schedule_.tail == Tail::Peeled) return for_whole_vectors_and_tail([&] { compute_and_store_outside_sweeps(); });
    for_each_vector(tile_begin_, [&](const Index& /*place*/, const Index& slot) {
      for (const int id : passes_.reductions(kernel_, 0)) out_.finish(id, Action::FinishEachLane, slot);
      compute_and_store_outside_sweeps();
    });
  }

  void for_whole_vectors_and_tail(loops::Builder::Body body) {
    const Index rest = out_.let("peeled", end_of_whole(tile_begin_, tile_end_, lanes_));
    out_.loop({"j", tile_begin_, rest, lanes_}, [&](const Index& place) {
      bind_lanes(place, lanes_);
      body();
    });
    out_.when(rest < tile_end_, [&] {
      bind_lanes(rest, (tile_end_ - tile_begin_) % lanes_);
      body();
    });
  }

  const te::Kernel& kernel_;
  const CpuSchedule& schedule_;
  const int64_t lanes_;
  te::Passes passes_;
  te::AxisRoles axes_;
  loops::Builder out_;
  /// A chunk is one index of the reduced axes, or one tile of that where the lanes are reduced too.
  Index split_, splits_, length_, tiles_, first_chunk_, end_chunk_;
  /// Of the latest `declare_tile`.
  Index tile_begin_, tile_end_;
};

}  // namespace

loops::Nest make_cpu_loops(const te::Kernel& kernel, const CpuSchedule& schedule) {
  return CpuLoopMaker(kernel, schedule).make();
}

}  // namespace braid
