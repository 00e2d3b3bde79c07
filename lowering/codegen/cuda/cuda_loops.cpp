#include "lowering/codegen/cuda/cuda_loops.h"

#include "lowering/loops/builder.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

using loops::Index;

int64_t saved_lanes(const te::AxisRoles& axes, const CudaSchedule& schedule) {
  return axes.in_rows ? 1 : schedule.lanes.count;
}

class CudaLoopMaker {
 public:
  CudaLoopMaker(const te::Kernel& kernel, const CudaSchedule& schedule)
      : kernel_(kernel),
        schedule_(schedule),
        lanes_(schedule.lanes),
        passes_(kernel),
        axes_(kernel, lanes_.axis),
        units_(kernel, schedule),
        out_(kernel, lanes_.axis, static_cast<int>(lanes_.step)),
        thread_(out_.given("thread")),
        block_(out_.given("block")),
        blocks_(out_.given("blocks")),
        split_(out_.given("split")),
        splits_(out_.given("splits")) {
    for (const int access : lanes_.unaligned) out_.route(access, {loops::Route::Kind::LaneByLane});
  }

  loops::Nest make() && {
    const auto digit = [&](int64_t threads, bool is_adjacent, int64_t other) {
      return is_adjacent ? thread_ % threads : thread_ / other;
    };
    group_ = out_.let("group", digit(schedule_.outer_threads, !axes_.in_rows, schedule_.inner_threads));
    member_ = out_.let("member", digit(schedule_.inner_threads, axes_.in_rows, schedule_.outer_threads));
    if (const std::optional<int> band = kernel_.band_axis()) {
      add_band(*band);
    } else {
      const Index wanted = out_.let("wanted", block_ * schedule_.outer_threads + group_);
      active_ = out_.let("active", wanted < Index::parameter(units_.outer));
      // In a reduction, spare threads must still reach the barriers.
      if (!kernel_.reduces()) leave_if(equal(active_, 0));
      bind_unit(axes_.outer, out_.let("unit", kernel_.reduces() ? select(active_, wanted, 0) : wanted), !axes_.in_rows);
      add_work_of_a_unit();
    }
    loops::Nest nest = std::move(out_).take();
    // Column reductions are the slowest to compile, and a network has them for every width, so they share code.
    nest.takes_constants = kernel_.reduces() && !axes_.in_rows;
    return nest;
  }

 private:
  using Action = loops::Accumulate::Action;
  using BandAction = loops::SumBand::Action;

  /// The counter and the length of a sweep that is unrolled whole.
  static constexpr const char* kTrip = "trip";
  int64_t whole_trips() const { return ceil_div(units_.inner, schedule_.inner_threads).hint(); }

  /// All the threads on a row then make the same trips, though the last may be past its end for some.
  bool scans_rows() const { return axes_.in_rows && kernel_.scans(); }

  void leave_if(const Index& condition) { out_.add(loops::Leave{loops::Leave::What::Kernel, condition}); }

  /// Assumes: the outer axes are bound.
  void add_work_of_a_unit() {
    for (int sweep = 0; sweep < passes_.count; ++sweep) add_sweep(sweep);
    const std::vector<int> values = te::stored_values(kernel_, /*inside_sweep=*/false);
    // A sweep that reduces nothing ends without a barrier, and other threads may not have read what is stored here.
    if (passes_.count > 0 && !values.empty() && passes_.reductions(kernel_, passes_.count - 1).empty())
      out_.add(loops::Barrier{loops::Barrier::Kind::Threads});
    out_.when(both(active_, equal(member_, 0)), [&] {
      out_.compute(values);
      out_.store(/*inside_sweep=*/false);
    });
  }

  /// Each block takes one band, whose rows are dealt out to its groups. A thread has the same columns in every row, so
  /// it keeps their sums in one slot for each trip of a sweep. At the end the slots are added up across the groups.
  void add_band(int band) {
    const int64_t groups = schedule_.outer_threads;
    active_ = out_.let("active", 1);
    std::vector<int> others = axes_.outer;
    std::erase(others, band);
    out_.bind_axes(others, block_);
    sum_band(BandAction::Declare, whole_trips());
    out_.loop({"turn", 0, kernel_.axes[band].size / groups, 1, 1}, [&](const Index& turn) {
      out_.bind_axis(band, turn * groups + group_);
      add_work_of_a_unit();
    });
    for (int64_t trip = 0; trip < whole_trips(); ++trip) sum_band(BandAction::Fold, trip);
    out_.when(equal(group_, 0), [&] {
      for_each_step({}, [&](const Index& step) {
        bind_unit(axes_.reduced, step, /*has_lanes=*/true);
        sum_band(BandAction::Store, Index::variable(kTrip));
      });
    });
  }

  void sum_band(BandAction action, const Index& slot) {
    const int64_t groups = schedule_.outer_threads, members = schedule_.inner_threads;
    for (int store = 0; store < std::ssize(kernel_.stores); ++store) {
      if (kernel_.sums_band(kernel_.stores[store]))
        out_.add(loops::SumBand{action, store, slot, groups * members, (groups - 1) * members});
    }
  }

  /// Binds the axes of one kind from a unit's number.
  void bind_unit(const std::vector<int>& axes, const Index& unit, bool has_lanes) {
    if (!has_lanes || lanes_.axis < 0) return out_.bind_axes(axes, unit);
    if (schedule_.patch.axis >= 0) return bind_in_patch(axes, unit);
    if (!axes.empty()) out_.bind_axes(axes, unit / units_.along_lanes);
    bind_lanes(axes.empty() ? unit : unit % units_.along_lanes);
  }

  /// Decodes a unit's number. From the fastest index to the slowest: the unit in a patch's row, the row in the patch,
  /// the patches across and down, and the other axes.
  void bind_in_patch(std::vector<int> axes, const Index& unit) {
    const auto& [axis, rows, units] = schedule_.patch;
    const Index across = units_.along_lanes / units, down = units_.along_patches / rows;
    const Index patch = out_.let("patch", unit / (rows * units));
    const Index along = out_.let("along", patch % across * units + unit % units);
    const Index row = out_.bind_axis(axis, patch / across % down * rows + unit / units % rows);
    std::erase(axes, axis);
    out_.bind_axes(axes, patch / across / down);
    bind_lanes(along);
    leave_if(either(kernel_.axes[axis].size <= row, row_length() <= loops::Builder::index_of(lanes_.axis)));
  }

  Index row_length() const {
    const Sym size = kernel_.axes[lanes_.axis].size;
    return kernel_.axes.size() == 1 ? Index::parameter(size) : size;
  }

  /// From the unit's number in its row. Assumes: the other axes on which its alignment depends are bound.
  void bind_lanes(const Index& along) {
    const int64_t count = lanes_.count, step = lanes_.step;
    if (step == 1 && lanes_.peeled_for < 0) {
      out_.bind_axis(lanes_.axis, along * count);
      out_.let(loops::kRealLanes, scans_rows() ? select(along * count < row_length(), count, 0) : count);
      return;
    }
    Index first = along / step * (step * count) + along % step, most = count;
    if (step == 1) {
      const Index head = out_.let("head", (0 - row_start(kernel_.accesses[lanes_.peeled_for])) % count);
      first = select(equal(along, 0), 0, head + (along - 1) * count);
      most = select(equal(along, 0), head, count);
    }
    first = out_.bind_axis(lanes_.axis, first);
    const Index length = out_.let("length", row_length());
    const Index left = out_.let("left", (length + (step - 1) - first) / step);
    out_.let(loops::kRealLanes, select(length <= first, 0, select(left < most, left, most)));
  }

  /// The element of its buffer at which a row starts, up to a multiple of the lanes.
  Index row_start(const te::Access& access) const {
    Index sum = Index::parameter(access.offset);
    for (int axis = 0; axis < std::ssize(kernel_.axes); ++axis) {
      const Sym stride = access.strides[axis];
      if (axis != lanes_.axis && !is_constant_multiple(stride, lanes_.count))
        sum = sum + loops::Builder::index_of(axis) * stride;
    }
    return sum;
  }

  void accumulate(const std::vector<int>& reductions, Action action, const Index& number = 0) {
    for (const int id : reductions) out_.add(loops::Accumulate{action, id, 0, number});
  }

  bool settles(int id) const {
    const te::Expr& reduction = kernel_.exprs[id];
    return schedule_.has_long_sums && reduction.op == te::Op::ReduceSum && c10::isFloatingType(reduction.type);
  }

  /// Loops over the inner units that this thread takes. Sums settle in an outer loop, so that the unrolled loop has no
  /// branch between its loads.
  void for_each_step(const std::vector<int>& settled_sums, c10::function_ref<void(const Index&)> body) {
    if (schedule_.unrolls_whole_sweeps) {
      return out_.loop({kTrip, 0, whole_trips(), 1, loops::Loop::kWhole}, [&](const Index& trip) {
        const Index step = out_.let("step", member_ + trip * schedule_.inner_threads);
        // Reductions of whole tensors differ only in length, so those of an optimizer's gradients can share a launch.
        const Index steps = units_.outer.is(1) ? Index::parameter(units_.inner) : units_.inner;
        out_.add(loops::Leave{loops::Leave::What::Loop, steps <= step});
        body(step);
      });
    }
    Index first = schedule_.can_split ? member_ + split_ * schedule_.inner_threads : member_;
    if (scans_rows()) first = 0;
    const Index stride = schedule_.can_split ? splits_ * schedule_.inner_threads : schedule_.inner_threads;
    const Index steps = Index::parameter(units_.inner);
    if (settled_sums.empty()) return out_.loop({"step", first, steps, stride, schedule_.sweep_unrolling}, body);
    const Index round = stride * schedule_.additions_per_settling;
    out_.loop({"first", first, steps, round, 1}, [&](const Index& start) {
      const Index all = out_.let("steps", steps),
                  end = out_.let("end", select(all - start < round, all, start + round));
      out_.loop({"step", start, end, stride, schedule_.sweep_unrolling}, body);
      accumulate(settled_sums, Action::Settle);
    });
  }

  void add_sweep(int sweep) {
    const std::vector<int> reductions = passes_.reductions(kernel_, sweep), roots = passes_.roots(kernel_, sweep);
    std::vector<int> settled_sums;
    for (const int id : reductions) {
      out_.add(loops::DeclareAccumulators{id, /*slots=*/1, /*accumulation=*/nullptr, settles(id), /*bundle=*/1});
      if (settles(id)) settled_sums.push_back(id);
    }
    accumulate(reductions, Action::Start);
    out_.compute(roots);
    const auto add_step = [&](const Index& step) {
      bind_unit(axes_.reduced, scans_rows() ? step + member_ : step, axes_.in_rows);
      out_.compute(roots, /*slot_of_scans=*/0);
      if (axes_.in_rows) {
        accumulate(reductions, Action::AddFirstLanes, Index::variable(loops::kRealLanes));
      } else {
        accumulate(reductions, Action::Add);
      }
      if (sweep < passes_.count - 1) return;
      out_.when(active_, [&] { out_.store(/*inside_sweep=*/true); });
      sum_band(BandAction::Add, Index::variable(kTrip));
    };
    // In a block, since a later sweep may declare the same scans.
    out_.when(1, [&] {
      for (const int id : passes_.scans(kernel_, sweep))
        out_.add(loops::DeclareScan{id, /*slots=*/1, axes_.in_rows ? schedule_.inner_threads : 0});
      for_each_step(settled_sums, add_step);
    });
    accumulate(settled_sums, Action::AddSettled);
    fold_threads(reductions);
    if (schedule_.can_split) out_.when(1 < splits_, [&] { add_exchange(reductions); });
    for (const int id : reductions) out_.finish(id, Action::FinishEachLane, 0);
  }

  void fold_threads(const std::vector<int>& reductions) {
    const int64_t group_bits = (schedule_.inner_threads - 1) * (axes_.in_rows ? 1 : schedule_.outer_threads);
    for (const int id : reductions)
      out_.add(loops::FoldThreads{id, axes_.in_rows, schedule_.outer_threads * schedule_.inner_threads, group_bits});
  }

  /// Each block saves its result; the last to finish folds them all, in a fixed order.
  void add_exchange(const std::vector<int>& reductions) {
    const int64_t lanes = saved_lanes(axes_, schedule_);
    const auto exchange = [&](bool saves, const Index& part) {
      const Index area = (part * blocks_ + block_) * partial_words(kernel_, schedule_);
      for (int64_t k = 0; k < std::ssize(reductions); ++k)
        out_.add(loops::Exchange{saves, reductions[k], 0, area + k * schedule_.outer_threads * lanes, group_, lanes});
    };
    out_.when(equal(member_, 0), [&] { exchange(/*saves=*/true, split_); });
    out_.add(loops::Barrier{loops::Barrier::Kind::LastSplit});
    accumulate(reductions, Action::Start);
    out_.loop({"part", member_, splits_, schedule_.inner_threads, schedule_.merge_unrolling},
              [&](const Index& part) { exchange(/*saves=*/false, part); });
    fold_threads(reductions);
  }

  const te::Kernel& kernel_;
  const CudaSchedule& schedule_;
  const CudaSchedule::Lanes& lanes_;
  te::Passes passes_;
  te::AxisRoles axes_;
  CudaUnits units_;
  loops::Builder out_;
  const Index thread_, block_, blocks_, split_, splits_;
  /// The thread's group in the block, its number in that group, and whether the group has an outer unit to work on.
  Index group_, member_, active_;
};

}  // namespace

loops::Nest make_cuda_loops(const te::Kernel& kernel, const CudaSchedule& schedule) {
  return CudaLoopMaker(kernel, schedule).make();
}

int64_t partial_words(const te::Kernel& kernel, const CudaSchedule& schedule) {
  return schedule.outer_threads * saved_lanes(te::AxisRoles(kernel, schedule.lanes.axis), schedule) *
         std::ssize(te::Passes(kernel).reductions(kernel, 0));
}

}  // namespace braid
