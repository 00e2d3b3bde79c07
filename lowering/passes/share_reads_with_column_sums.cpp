#include <algorithm>
#include <set>

#include "lowering/passes/merge_kernels.h"
#include "lowering/passes/passes.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

using te::Kernel;

bool is_large_matrix_with_one_reduced_axis(const Kernel& kernel, const CostModel& costs) {
  return kernel.axes.size() == 2 && kernel.axes[0].reduced != kernel.axes[1].reduced && !kernel.scans() &&
         kernel.points() >= costs.column_sums.fewest_points;
}

bool sums_columns(const Kernel& kernel, const CostModel& costs) {
  const auto is_other_reduction = [](const te::Expr& expr) {
    return te::is_reduction(expr.op) && (expr.op != te::Op::ReduceSum || expr.type != te::DType::Float);
  };
  const auto is_stored_in_the_sweep = [&](const te::Store& store) {
    return kernel.moves_along_reduced(kernel.accesses[store.access]);
  };
  return is_large_matrix_with_one_reduced_axis(kernel, costs) && kernel.twin == 0 && !te::reduces_rows(kernel, costs) &&
         te::Passes(kernel).count == 1 && std::ranges::none_of(kernel.exprs, is_other_reduction) &&
         std::ranges::none_of(kernel.stores, is_stored_in_the_sweep);
}

/// A band's sums take registers, so a row's length must be known. It guards that the rows fill whole bands.
bool can_have_bands(const Kernel& kernel, const CostModel& costs) {
  const CostModel::ColumnSums& limits = costs.column_sums;
  if (!is_large_matrix_with_one_reduced_axis(kernel, costs) || !te::reduces_rows(kernel, costs)) return false;
  const Sym rows = kernel.count(false), columns = kernel.count(true);
  return columns.is_constant() && columns.hint() >= limits.shortest_row && columns.hint() <= limits.longest_row &&
         rows.hint() >= limits.fewest_bands * limits.band_rows && divides(limits.band_rows, rows);
}

/// Whether either writes a buffer that the other uses.
bool conflict(const Step& a, const Step& b) {
  const std::vector<BufferUse> others = uses_of(b);
  return std::ranges::any_of(uses_of(a), [&](const BufferUse& use) {
    return std::ranges::any_of(
        others, [&](const BufferUse& other) { return use.buffer == other.buffer && (use.writes || other.writes); });
  });
}

/// A column sum split into two kernels, with a buffer between them for each reduction.
struct SplitSums {
  /// Stores the values to be summed, as row-major matrices. They are never stored in full: the kernel that this is
  /// merged into stores one sum for each band of rows.
  Kernel terms;
  /// Adds up the bands' sums, and does the rest of the original kernel's work.
  Kernel totals;
  std::vector<int> buffers;
};

class ColumnSumJoiner {
 public:
  ColumnSumJoiner(Procedure& procedure, const CostModel& costs)
      : procedure_(procedure), steps_(procedure.steps), costs_(costs) {}

  void run() {
    for (size_t index = 0; index < steps_.size();) {
      const auto* kernel = std::get_if<Kernel>(&steps_[index]);
      const bool has_left = kernel != nullptr && sums_columns(*kernel, costs_) && join_with_a_neighbour(index);
      index += has_left ? 0 : 1;
    }
    for (Step& step : steps_) {
      if (auto* kernel = std::get_if<Kernel>(&step)) cut_into_bands(*kernel);
    }
  }

 private:
  /// Returns whether the step at `index` was moved or removed, so that another is now there.
  bool join_with_a_neighbour(size_t index) {
    for (size_t later = index + 1; later < steps_.size() && std::holds_alternative<Kernel>(steps_[later]); ++later) {
      if (share_a_matrix(index, later) && join_with_rows(index, later)) {
        const auto at = [&](size_t place) { return steps_.begin() + static_cast<std::ptrdiff_t>(place); };
        std::rotate(at(index), at(index + 1), at(later + 1));
        return true;
      }
      if (conflict(steps_[index], steps_[later])) break;
    }
    for (size_t earlier = index; earlier-- > 0;) {
      if (share_a_matrix(index, earlier)) {
        if (join_with_rows(index, earlier)) return false;
        if (join_with_pointwise(index, earlier)) return true;
      }
      if (conflict(steps_[index], steps_[earlier])) break;
    }
    return false;
  }

  bool share_a_matrix(size_t index, size_t other) const {
    const Kernel &sums = std::get<Kernel>(steps_[index]), *neighbour = std::get_if<Kernel>(&steps_[other]);
    if (neighbour == nullptr || sums.points() % neighbour->points() != 0) return false;
    return std::ranges::any_of(sums.accesses, [&](const te::Access& access) {
      return sums.footprint(access) >= sums.points() &&
             std::ranges::count(neighbour->accesses, access.buffer, &te::Access::buffer) > 0;
    });
  }

  /// Merging moves the sums ahead of the steps between the two kernels. So the sums may not write a tensor from before
  /// the run, which must stay unchanged if one of those steps fails.
  bool join_with_pointwise(size_t index, size_t earlier) {
    const Kernel &sums = std::get<Kernel>(steps_[index]), &pointwise = std::get<Kernel>(steps_[earlier]);
    const auto updates_a_tensor = [&](const te::Store& store) {
      return procedure_.buffers[sums.accesses[store.access].buffer].predates_run();
    };
    if (pointwise.reduces() || std::ranges::any_of(sums.stores, updates_a_tensor)) return false;
    std::optional<Kernel> merged = pointwise.points() == sums.points() ? merged_keeping_stores(pointwise, sums)
                                                                       : merged_by_pieces(pointwise, sums);
    if (!merged) return false;
    steps_[earlier] = std::move(*merged);
    steps_.erase(steps_.begin() + static_cast<std::ptrdiff_t>(index));
    return true;
  }

  /// For a kernel that stores the matrix as equal ranges of columns, as the gradient of a split does. Each range gets
  /// sums of its own.
  std::optional<Kernel> merged_by_pieces(Kernel merged, Kernel sums) const {
    const size_t columns = sums.axes[0].reduced ? 1 : 0;
    const int64_t pieces = sums.points() / merged.points();
    if (pieces > std::ssize(merged.stores) || !sums.axes[columns].size.is_constant() ||
        sums.axes[columns].size.hint() % pieces != 0)
      return std::nullopt;
    const int64_t width = sums.axes[columns].size.hint() / pieces;
    const int matrix = merged.accesses[merged.stores[0].access].buffer;
    if (std::ranges::count(sums.accesses, matrix, &te::Access::buffer) != 1) return std::nullopt;
    for (te::Store& store : sums.stores) store.is_piece = true;
    // `merge_kernels` cannot tell that the pieces are disjoint, so the current piece gets a temporary buffer number.
    const auto alone = static_cast<int>(procedure_.buffers.size());
    for (int64_t piece = 0; piece < pieces; ++piece) {
      Kernel part = te::slice_axis(sums, columns, piece * width, width);
      te::Access& load = *std::ranges::find(part.accesses, matrix, &te::Access::buffer);
      const auto store = std::ranges::find_if(merged.stores, [&](const te::Store& each) {
        const te::Access& access = merged.accesses[each.access];
        return each.is_piece && access.buffer == matrix && access.offset.identical(load.offset);
      });
      if (store == merged.stores.end()) return std::nullopt;
      load.buffer = merged.accesses[store->access].buffer = alone;
      std::optional<Kernel> longer = merged_keeping_stores(merged, part);
      if (!longer) return std::nullopt;
      merged = std::move(*longer);
      for (te::Access& access : merged.accesses) access.buffer = access.buffer == alone ? matrix : access.buffer;
    }
    // The sums may replace earlier values, so they keep their order among the writes to their buffers.
    for (te::Store& store : merged.stores)
      store.is_piece = store.is_piece && merged.moves_along_reduced(merged.accesses[store.access]);
    return merged;
  }

  /// Merges the first half of the SplitSums into the row reduction at `other`, and leaves the second half at `index`.
  bool join_with_rows(size_t index, size_t other) {
    const Kernel &sums = std::get<Kernel>(steps_[index]), &rows = std::get<Kernel>(steps_[other]);
    if (!can_have_bands(rows, costs_) || !same(sums.count(true), rows.count(false)) ||
        !same(sums.count(false), rows.count(true)))
      return false;
    SplitSums split = split_in_two(sums);
    // If the sums come before the row reduction, their totals will be moved after it.
    if (index < other && conflict(split.totals, rows)) return false;
    std::optional<Kernel> merged =
        index < other ? merged_keeping_stores(split.terms, rows) : merged_keeping_stores(rows, split.terms);
    const auto stores_terms = [&](const te::Access& access) {
      return terms_.contains(access.buffer) || std::ranges::count(split.buffers, access.buffer) > 0;
    };
    if (!merged || !can_have_bands(*merged, costs_) ||
        std::ranges::count_if(merged->accesses, stores_terms) > costs_.column_sums.most_sums)
      return false;
    // The merge is free to pair the axes of a square matrix either way.
    const size_t columns = merged->axes[0].reduced ? 0 : 1;
    const auto is_turned = [&](const te::Access& access) {
      return stores_terms(access) && !access.strides[columns].is(1);
    };
    if (std::ranges::any_of(merged->accesses, is_turned)) return false;
    const Sym bytes = split.totals.count(false) * split.totals.count(true) * static_cast<int64_t>(sizeof(float));
    for (size_t k = 0; k < split.buffers.size(); ++k) terms_.insert(procedure_.add_buffer(bytes));
    steps_[other] = std::move(*merged);
    steps_[index] = std::move(split.totals);
    return true;
  }

  /// The result uses buffer numbers that the caller has yet to add to the procedure.
  SplitSums split_in_two(const Kernel& sums) const {
    const size_t rows = sums.axes[0].reduced ? 0 : 1;
    SplitSums split{te::with_same_axes(sums), te::with_same_axes(sums), {}};
    split.terms.axes[rows].reduced = false;
    split.totals.axes[rows].size = sums.axes[rows].size / costs_.column_sums.band_rows;
    const auto split_sum = [&](const te::Expr& sum) -> std::optional<int> {
      if (sum.op != te::Op::ReduceSum) return std::nullopt;
      split.buffers.push_back(static_cast<int>(procedure_.buffers.size() + split.buffers.size()));
      te::Access matrix{split.buffers.back(), te::DType::Float, 0, {1, 1}};
      matrix.strides[rows] = sums.count(false);
      const int term = te::Import{}.expressions(split.terms, split.totals, sum.args[0])[sum.args[0]];
      split.terms.stores.push_back({split.terms.add_access(matrix), term});
      return split.totals.add({sum.op, sum.type, {add_load(split.totals, matrix), -1, -1}, sum.payload});
    };
    te::Import{.replace = split_sum}.stores(split.totals, sums);
    split.totals = te::normalize(split.totals);
    return split;
  }

  /// Keeps every store, since other steps may read any of them.
  std::optional<Kernel> merged_keeping_stores(const Kernel& first, const Kernel& second) const {
    return merge_kernels(
        first, second, [](int /*buffer*/) { return true; }, costs_);
  }

  /// Gives a band axis to a kernel that stores SplitSums::terms, so that each row of their buffer gets one band's sum.
  void cut_into_bands(Kernel& kernel) const {
    const auto stores_terms = [&](const te::Store& store) {
      return terms_.contains(kernel.accesses[store.access].buffer);
    };
    if (std::ranges::none_of(kernel.stores, stores_terms)) return;
    const size_t band = kernel.axes[0].reduced ? 1 : 0;
    te::split_axis(kernel, band, costs_.column_sums.band_rows);
    kernel.axes[band].is_band = true;
    for (te::Access& access : kernel.accesses) {
      if (terms_.contains(access.buffer)) access.strides.back() = std::exchange(access.strides[band], 0);
    }
  }

  Procedure& procedure_;
  std::vector<Step>& steps_;
  const CostModel& costs_;
  /// The buffers between the halves of split sums.
  std::set<int> terms_;
};

}  // namespace

void share_reads_with_column_sums(Procedure& procedure, const CostModel& costs) {
  ColumnSumJoiner(procedure, costs).run();
}

}  // namespace braid
