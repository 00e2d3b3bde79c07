#include "backend/cpu/products/blocking.h"

#include <ATen/ceil_div.h>

#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

// Costs are in vector multiply-adds.

/// A thread that has less than this to do is not worth waking.
constexpr int64_t kWorkOfAThread = 16'384;
/// Packing a patch takes about as long as multiplying it by this many rows.
constexpr int64_t kRowsWorthAPacking = 8;
/// The most rows of a task that packs its own patches. The sums of that many rows still stay in cache between patches.
constexpr int64_t kMostTaskRows = 8 * kStripRows;
/// Each element of the left factor is used at least this often once it has been fetched, where the columns allow.
constexpr int64_t kFewestColumns = 128;
/// Beyond this, a strip of sums would push the patch out of the cache.
constexpr int64_t kMostColumns = 1024;
/// A strip of the left factor that is copied has at most this many terms.
constexpr int64_t kMostPatchDepth = 2048;
/// The share of the L2 cache that a patch may take, beside the left factor and the result. A patch that few rows use
/// gets half of that, since the next one is being prefetched.
constexpr double kCacheShareOfALastingPatch = 0.375, kCacheShareOfABriefPatch = kCacheShareOfALastingPatch / 2;
/// Adjacent columns come from memory faster in runs of this many.
constexpr int64_t kLongRunColumns = 256;
/// The patches that one thread keeps: 4 MiB.
constexpr int64_t kMostKeptFloats = 1 << 20;
/// With this many tasks for each thread, a slow thread holds up the others only briefly.
constexpr int64_t kTasksThatBalance = 4;
/// The coarse blockings were tuned with this many threads, and are refined only for more.
constexpr int64_t kThreadsOfCoarseBlockings = 2;
/// Reading the left factor for a tile takes about as long as this many more columns would.
constexpr int64_t kColumnsWorthATile = 4;
/// Smaller tasks must gain at least this share of the time, since they have costs that the estimate leaves out.
constexpr double kGainWorthAFinerCut = 0.03;

/// The cost of copying one element to or from a row-major block.
double cost_to_move(const Matrices& matrices) {
  constexpr double kCopy = 0.15, kTranspose = 0.35, kOneByOne = 1.5, kStartingABlock = 40;
  constexpr int64_t kSquare = 8;
  const Walk::Axis rows = matrices.rows.run(), columns = matrices.columns.run();
  const double overhead = kStartingABlock / static_cast<double>(std::min(rows.size, kStripRows) * columns.size);
  if (columns.stride == 1) return kCopy + overhead;
  return (rows.stride == 1 && std::min(rows.size, columns.size) >= kSquare ? kTranspose : kOneByOne) + overhead;
}

double cost_of(const Product& product) {
  const auto rows = static_cast<double>(product.rows()), depth = static_cast<double>(product.depth());
  const auto columns = static_cast<double>(product.columns());
  const auto vectors = static_cast<double>(at::ceil_div(product.columns(), kernels().lanes));
  double cost = rows * depth * vectors / (product.is_in_pairs() ? 2 : 1);
  if (!product.right.is_packed) cost += depth * columns * cost_to_move(product.right);
  if (!product.reads_left_in_place())
    cost += rows * depth * cost_to_move(product.left) * std::ceil(columns / static_cast<double>(2 * kFewestColumns));
  if (!product.sums_in_place()) cost += rows * columns * cost_to_move(product.out);
  return cost;
}

/// The size of each part, if `size` is split into as few equal parts of at most `most` as possible, in whole units.
int64_t even_part(int64_t size, int64_t most, int64_t unit) {
  const int64_t whole_units = std::max(most / unit, int64_t{1}) * unit;
  return at::round_up(at::ceil_div(size, at::ceil_div(size, whole_units)), unit);
}

class BlockChooser {
 public:
  explicit BlockChooser(const Product& product)
      : product_(product),
        depth_(at::round_up(std::max<int64_t>(product.depth(), 1), int64_t{2})),
        threads_(threads_for(
            product.batch() * (product.rows() + kRowsWorthAPacking) * depth_ * at::ceil_div(product.columns(), lanes_),
            kWorkOfAThread)) {}

  Blocking choose() const {
    const bool has_few_rows = product_.rows() <= kMostTaskRows;
    const bool is_deep = depth_ >= kShortestSharedSum && depth_ >= 4 * std::max(product_.rows(), product_.columns());
    if (is_deep) return shared_evenly(along_depth());
    const bool has_columns_for_all = product_.batch() * at::ceil_div(product_.columns(), kNarrowTask) >= threads_;
    const bool is_wide = has_few_rows && has_columns_for_all && product_.columns() * 2 >= product_.rows();
    return shared_evenly(is_wide ? along_columns() : along_rows());
  }

 private:
  /// The columns of one register tile with AVX-512.
  static constexpr int64_t kNarrowTask = 64;

  static int64_t patch_floats(bool is_used_briefly) {
    const double share = is_used_briefly ? kCacheShareOfABriefPatch : kCacheShareOfALastingPatch;
    return static_cast<int64_t>(share * static_cast<double>(processor().second_level_bytes) / sizeof(float));
  }
  int64_t terms_of_a_sum() const { return kLongestSum * (product_.is_in_pairs() ? 2 : 1); }
  int64_t patch_depth(int64_t depth, int64_t columns, bool is_used_briefly) const {
    const int64_t most = std::min(patch_floats(is_used_briefly) / columns, kMostPatchDepth);
    return std::min(even_part(depth, most, terms_of_a_sum()), at::round_up(depth, kLineFloats));
  }
  int64_t columns_up_to(int64_t most) const {
    return std::min(even_part(product_.columns(), most, kernels().panel_columns),
                    at::round_up(product_.columns(), lanes_));
  }
  int64_t tasks_wanted() const {
    return threads_ == 1 ? 1 : at::ceil_div(threads_ * kTasksThatBalance, product_.batch());
  }

  /// Many rows use each patch, so every thread may pack all of them.
  Blocking along_rows() const {
    const int64_t fewest = product_.reads_left_in_place() ? kFewestColumns : 2 * kFewestColumns;
    const int64_t columns = columns_up_to(std::clamp(patch_floats(false) / depth_, fewest, kMostColumns));
    const bool keeps_patches = depth_ * columns <= kMostKeptFloats;
    const int64_t row_parts = at::ceil_div(tasks_wanted(), at::ceil_div(product_.columns(), columns));
    const int64_t most_rows =
        std::min(keeps_patches ? kStripRows : kMostTaskRows, at::ceil_div(product_.rows(), row_parts));
    const int64_t rows = even_part(product_.rows(), most_rows, product_.sums_in_place() ? kTileRows : 4 * kTileRows);
    return {threads_, rows, columns, depth_, patch_depth(depth_, columns, false), keeps_patches};
  }

  /// Few rows use each patch, so only one thread packs it.
  Blocking along_columns() const {
    const bool wants_long_runs =
        (product_.right.columns.run().stride == 1 && !product_.right.is_packed) || !product_.reads_left_in_place();
    const int64_t most = wants_long_runs ? kLongRunColumns : std::max(kNarrowTask, patch_floats(true) / depth_);
    const auto time_with = [&](int64_t columns) {
      const int64_t rounds = at::ceil_div(product_.batch() * at::ceil_div(product_.columns(), columns), threads_);
      // Tiles that are not whole are a little slower.
      return rounds * (columns + (columns % kernels().panel_columns != 0 ? lanes_ / 4 : 0));
    };
    int64_t best = columns_up_to(
        std::clamp(at::ceil_div(product_.columns(), tasks_wanted()), kNarrowTask, std::min(most, kMostColumns)));
    const int64_t step = product_.right.is_packed ? kernels().panel_columns : lanes_;
    for (int64_t columns = best - step; columns >= kNarrowTask / 2; columns -= step) {
      constexpr int64_t kWorthATwentieth = 20;
      if (time_with(columns) < time_with(best) - time_with(best) / kWorthATwentieth) best = columns;
    }
    return {threads_, product_.rows(), best, depth_, patch_depth(depth_, best, true), false};
  }

  /// Into how many parts K is split. It must be the same for the transposed product, since it affects the bits.
  int64_t parts_of_a_sum() const {
    const int64_t threads = available_threads(), side = 2 * kFewestColumns;
    const int64_t tasks =
        product_.batch() * at::ceil_div(product_.rows(), side) * at::ceil_div(product_.columns(), side);
    if (threads == 1 || tasks >= threads * kTasksThatBalance) return 1;
    return std::min(at::round_up(at::ceil_div(threads * kTasksThatBalance, tasks), threads),
                    depth_ / kFewestTermsOfATask);
  }

  /// A small result with long sums, as a weight's gradient is.
  Blocking along_depth() const {
    const int64_t rows = even_part(product_.rows(), kMostTaskRows, kTileRows),
                  columns = columns_up_to(2 * kFewestColumns);
    const int64_t depth = at::round_up(at::ceil_div(depth_, parts_of_a_sum()), terms_of_a_sum());
    return {threads_, rows, columns, depth, patch_depth(depth, std::max(columns, kFewestColumns), true), false};
  }

  /// An estimate for the busiest thread, in multiplications.
  double time_with(const Blocking& blocking) const {
    const int64_t row_parts = at::ceil_div(product_.rows(), blocking.rows);
    const int64_t tasks = product_.batch() * row_parts * at::ceil_div(product_.columns(), blocking.columns) *
                          at::ceil_div(depth_, blocking.depth);
    const int64_t own = at::ceil_div(tasks, threads_),
                  packings = blocking.keeps_patches ? at::ceil_div(own, row_parts) : own;
    const int64_t rows = own * blocking.rows + packings * kRowsWorthAPacking;
    const int64_t columns =
        blocking.columns + at::ceil_div(blocking.columns, kernels().panel_columns) * kColumnsWorthATile;
    return static_cast<double>(rows * columns) * static_cast<double>(blocking.depth);
  }

  /// Cuts the tasks smaller, where that would give many threads more equal shares.
  Blocking shared_evenly(const Blocking& coarse) const {
    if (threads_ <= kThreadsOfCoarseBlockings) return coarse;
    Blocking best = coarse;
    double best_time = time_with(coarse);
    const int64_t step = product_.right.is_packed ? kernels().panel_columns : 2 * lanes_;
    const int64_t fewest_parts = at::ceil_div(product_.rows(), coarse.rows);
    for (Blocking finer = coarse; finer.columns > 0; finer.columns = at::round_up(finer.columns, step) - step) {
      for (int64_t parts = fewest_parts; parts < fewest_parts + threads_; ++parts) {
        finer.rows = std::min(at::ceil_div(product_.rows(), parts), coarse.rows);
        if (finer.rows < std::min(kTileRows, coarse.rows)) break;
        const double time = time_with(finer);
        if (time < best_time * (1 - kGainWorthAFinerCut)) std::tie(best, best_time) = std::pair(finer, time);
      }
    }
    return best;
  }

  const Product& product_;
  const int64_t lanes_ = kernels().lanes;
  const int64_t depth_, threads_;
};

}  // namespace

bool is_cheaper(const Product& form, const Product& other) {
  return form.depth() > 0 && cost_of(form) < cost_of(other);
}

Blocking choose_blocking(const Product& product) { return BlockChooser(product).choose(); }

}  // namespace braid
