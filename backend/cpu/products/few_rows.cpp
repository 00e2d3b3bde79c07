#include "backend/cpu/products/few_rows.h"

#include <ATen/ceil_div.h>

#include <numeric>

#include "backend/cpu/products/computed_matrix.h"
#include "backend/cpu/products/scratch.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// With fewer adjacent elements than this, most lanes would be idle.
constexpr int64_t kShortestRun = 16;
/// The elements of the right factor that are worth waking a thread to read.
constexpr int64_t kElementsOfAThread = 1 << 15;
/// At most this many terms are summed before they are added to the running total. That limits rounding error, and keeps
/// the left factor in the L1 cache.
constexpr int64_t kTermsAtOnce = 2048;
/// A bfloat16 result tolerates a longer sum, and whole columns stream from memory faster.
constexpr int64_t kAdjacentTermsAtOnceForBfloat16 = 16384;
/// The columns of a task. Adjacent ones come from memory faster in long runs, and smaller tasks share out more evenly.
constexpr int64_t kMostAdjacentColumns = 2048, kMostSeparateColumns = 192;

bool has_adjacent_terms(const Matrices& right) { return right.rows.run().stride == 1; }

int64_t terms_at_once(const Product& product) {
  return has_adjacent_terms(product.right) && !product.out.start.are_floats() ? kAdjacentTermsAtOnceForBfloat16
                                                                              : kTermsAtOnce;
}

int64_t columns_of_a_task(const Product& product, int64_t threads) {
  const int64_t most = has_adjacent_terms(product.right) ? kMostSeparateColumns : kMostAdjacentColumns;
  const int64_t parts = at::round_up(at::ceil_div(product.columns(), most), at::ceil_div(threads, product.batch()));
  const int64_t unit = product.right.computed != nullptr ? product.right.computed->column_unit(product.right) : 1;
  return at::round_up(at::ceil_div(product.columns(), parts), std::lcm(kFewRowsColumnStep, unit));
}

/// One thread's part in such a product.
class FewRowsWorker {
 public:
  FewRowsWorker(const Product& product, int64_t task_columns)
      : product_(product), rows_{0, product.rows()}, sum_floats_(rows_with_room() * spread_row(task_columns)) {
    thread_local Scratch<float> scratch;
    const int64_t left_stride = spread_row(std::min(product.depth(), terms_at_once_));
    float* const memory = scratch.at_least(2 * sum_floats_ + rows_with_room() * left_stride);
    totals_ = {memory, spread_row(task_columns), 1};
    partial_sums_ = {memory + sum_floats_, totals_.row_stride, 1};
    left_ = {memory + 2 * sum_floats_, left_stride, 1};
    std::fill(left_.from(rows_.count, 0).data, left_.from(rows_with_room(), 0).data, 0.F);
  }

  void run(int64_t index, Range columns) const {
    std::fill_n(totals_.data, sum_floats_, 0.F);
    add_terms(index, Range::part_of(product_.depth(), terms_at_once_, 0), columns, totals_);
    for (int64_t part = 1; part * terms_at_once_ < product_.depth(); ++part) {
      std::fill_n(partial_sums_.data, sum_floats_, 0.F);
      add_terms(index, Range::part_of(product_.depth(), terms_at_once_, part), columns, partial_sums_);
      add_partial_sums(columns);
    }
    if (product_.bias.start.data != nullptr) {
      product_.bias.read(index, rows_, columns, Block(partial_sums_));
      add_partial_sums(columns);
    }
    product_.out.write(index, rows_, columns, Block(totals_));
  }

 private:
  /// A prologue's kernel takes the same number of rows each time, so the last few are filled up with zeros.
  int64_t rows_with_room() const {
    const bool is_filled_up = product_.right.computed != nullptr && rows_.count > kMostFewRows;
    return is_filled_up ? at::round_up(rows_.count, kMostFewRows) : rows_.count;
  }

  void add_terms(int64_t index, Range terms, Range columns, Destination sums) const {
    product_.left.read(index, rows_, terms, Block(left_));
    const Matrices& right = product_.right;
    if (right.computed != nullptr)
      return right.computed->add_few_rows(right, index, left_, rows_.count, terms, columns, sums);
    const Block block = Block(right.matrix(index), right.rows.run().stride, right.columns.run().stride)
                            .from(terms.first, columns.first);
    add_rows_in_passes(left_, block, sums, rows_.count, terms.count, columns.count);
  }

  void add_partial_sums(Range columns) const {
    for (int64_t row = 0; row < rows_.count; ++row) {
      float* const total = totals_.from(row, 0).data;
      std::transform(total, total + columns.count, partial_sums_.from(row, 0).data, total, std::plus());
    }
  }

  const Product& product_;
  const Range rows_;
  const int64_t sum_floats_, terms_at_once_ = terms_at_once(product_);
  Destination totals_, partial_sums_, left_;
};

}  // namespace

void add_rows_in_passes(Destination left, const Block& right, Destination sums, int64_t rows, int64_t terms,
                        int64_t columns) {
  for (int64_t row = 0; row < rows; row += kMostFewRows) {
    kernels().add_few_rows[right.start.row_in_tables()]({left.from(row, 0).data, left.row_stride, 1}, right.untyped(),
                                                        sums.from(row, 0), std::min(kMostFewRows, rows - row), terms,
                                                        columns);
  }
}

bool has_few_rows(const Product& product) {
  const Matrices& right = product.right;
  const bool is_wanted =
      product.few_rows == FewRows::IfFew ? product.rows() <= kMostFewRows : product.few_rows == FewRows::Always;
  if (!is_wanted || product.depth() == 0 || !right.rows.is_one_run() || !right.columns.is_one_run()) return false;
  const Walk::Axis along = (has_adjacent_terms(right) ? right.rows : right.columns).run();
  return along.stride == 1 && along.size >= kShortestRun;
}

int64_t threads_for_few_rows(const Product& product) {
  return threads_for(product.batch() * product.depth() * product.columns(), kElementsOfAThread);
}

void multiply_few_rows(const Product& product, PartDone done) {
  const int64_t threads = threads_for_few_rows(product);
  const int64_t task_columns = columns_of_a_task(product, threads),
                parts = at::ceil_div(product.columns(), task_columns);
  TaskQueue::run(product.batch() * parts, threads, [&](const auto& next) {
    const FewRowsWorker worker(product, task_columns);
    while (const std::optional<int64_t> task = next()) {
      const Range columns = Range::part_of(product.columns(), task_columns, *task % parts);
      worker.run(*task / parts, columns);
      done(*task / parts, {0, product.rows()}, columns);
    }
  });
}

}  // namespace braid
