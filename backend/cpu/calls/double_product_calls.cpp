// Products in float64. The right factor is packed a block at a time, and no weight is kept packed.

#include "backend/cpu/calls/batch_of_products.h"
#include "backend/cpu/calls/library_choice.h"
#include "backend/cpu/calls/own_kernels.h"
#include "backend/cpu/products/processor.h"
#include "backend/cpu/products/scratch.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// About 5 microseconds of work.
constexpr int64_t kDoubleMultiplicationsOfAThread = 1 << 17;
/// With so many tasks each, it no longer matters whether the threads get equal numbers.
constexpr int64_t kEnoughTasksOfAThread = 4;
/// The rows that get their epilogue together, while they are in cache.
constexpr int64_t kRowsOfAStrip = 8 * kTileRows;

template <class Element>
Strided<Element> part_from(const Batch<Element>& batch, int64_t matrix, int64_t row, int64_t column) {
  if (batch.data == nullptr) return {};
  return {batch.data + matrix * batch.matrix_stride + row * batch.row_stride + column * batch.column_stride,
          batch.row_stride, batch.column_stride};
}

class PreparedDoubleProduct final : public OwnCall {
 public:
  PreparedDoubleProduct(const calls::Product& call, const BatchOfProducts<double>& work, c10::IntArrayRef values)
      : OwnCall("braid::product"), call_(call), work_(work), count_(matrices_in(call, values)) {
    const double multiplications = std::min(call.multiplications(sizes_in(values)), 0x1p62);
    threads_ = threads_for(static_cast<int64_t>(multiplications), kDoubleMultiplicationsOfAThread);
    threading = threading_of(threads_);
    divide();
  }

 private:
  /// A task's block of the right factor takes up to half of the L2 cache. To make more tasks, the longer side is split:
  /// splitting the columns rereads the left factor, and splitting the rows repacks the right one.
  void divide() {
    const int64_t panel = kernels().panel_columns / 2;
    const int64_t bytes_of_a_column = std::min<int64_t>(work_.depth, kLongestSum) * sizeof(double);
    const int64_t widest = processor().second_level_bytes / 2 / bytes_of_a_column;
    int64_t row_parts = 1, column_parts = at::ceil_div(work_.columns, widest);
    const auto is_even = [&](int64_t tasks) {
      return tasks % threads_ == 0 || tasks >= kEnoughTasksOfAThread * threads_;
    };
    while (!is_even(count_ * row_parts * column_parts)) {
      const int64_t width = work_.columns / column_parts;
      ++(width >= 2 * panel && width > work_.rows / row_parts ? column_parts : row_parts);
    }
    task_rows_ = at::round_up<int64_t>(at::ceil_div(work_.rows, row_parts), kTileRows);
    task_columns_ = at::round_up(at::ceil_div(work_.columns, column_parts), panel);
  }

  bool compute(Frame& frame) override {
    const BatchOfProducts<double> work = located(work_, call_, frame);
    const Epilogue epilogue = frame.take_epilogue();
    const int64_t row_parts = at::ceil_div(work.rows, task_rows_),
                  parts = row_parts * at::ceil_div(work.columns, task_columns_);
    TaskQueue::run(count_ * parts, threads_, [&](const auto& next) {
      while (const std::optional<int64_t> task = next())
        run_task(work, *task / parts, *task % row_parts * task_rows_, *task % parts / row_parts * task_columns_,
                 epilogue);
    });
    return true;
  }

  void run_task(const BatchOfProducts<double>& work, int64_t matrix, int64_t first_row, int64_t column,
                const Epilogue& epilogue) const {
    thread_local Scratch<double> memory;
    const int64_t end_row = std::min(first_row + task_rows_, work.rows),
                  columns = std::min(task_columns_, work.columns - column);
    double* const panels = memory.at_least(std::min<int64_t>(work.depth, kLongestSum) * task_columns_);
    for (int64_t term = 0; term < work.depth; term += kLongestSum) {
      const int64_t terms = std::min<int64_t>(kLongestSum, work.depth - term);
      kernels().pack_doubles(part_from(work.right, matrix, term, column), panels, terms, columns);
      for (int64_t strip = first_row; strip < end_row; strip += kRowsOfAStrip) {
        const int64_t end = std::min(strip + kRowsOfAStrip, end_row);
        for (int64_t row = strip; row < end; row += kTileRows) {
          const Strided<double> out = part_from(work.out, matrix, row, column);
          const Strided<const double> start = term == 0 ? part_from(work.bias, matrix, row, column)
                                                        : Strided<const double>{out.data, out.row_stride, 1};
          kernels().multiply_doubles({part_from(work.left, matrix, row, term), panels, start, out,
                                      std::min<int64_t>(kTileRows, end - row), terms, columns});
        }
        if (term + terms == work.depth) epilogue.apply({matrix * work.rows + strip, end - strip, column, columns});
      }
    }
  }

  const calls::Product call_;
  const BatchOfProducts<double> work_;
  const int64_t count_;
  int64_t threads_ = 1, task_rows_ = 0, task_columns_ = 0;
};

class OwnDoubleProducts final : public OwnKernels<calls::Product> {
 public:
  bool accepts(const calls::Product& call) const override { return is_plain_product_of(call, c10::kDouble); }

  std::unique_ptr<PreparedCall> prepare(const calls::Product& call, c10::IntArrayRef values) const override {
    const BatchOfProducts<double> work = products_of<double>(call, values);
    const bool has_adjacent_columns =
        work.out.column_stride == 1 && (call.bias == nullptr || work.bias.column_stride == 1);
    if (!suits(call, sizes_in(values)) || !has_adjacent_columns) return nullptr;
    return std::make_unique<PreparedDoubleProduct>(call, work, values);
  }

  std::optional<int64_t> column_dim(const calls::Product& call) const override {
    return suits(call, std::mem_fn(&Sym::hint)) ? std::optional(call.result.dim() - 1) : std::nullopt;
  }

 private:
  static bool suits(const calls::Product& call, calls::SizeOf size_of) {
    return !is_product_for_aten(c10::kDouble, size_of(call.rows()), size_of(call.depth()), size_of(call.columns()));
  }
};

}  // namespace

void add_double_products(Implementations& implementations) {
  implementations.add(std::make_shared<OwnDoubleProducts>());
}

}  // namespace braid
