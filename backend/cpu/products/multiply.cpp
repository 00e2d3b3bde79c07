#include "backend/cpu/products/multiply.h"

#include <ATen/ceil_div.h>

#include <array>

#include "backend/cpu/products/few_rows.h"
#include "backend/cpu/products/packing.h"
#include "backend/cpu/products/scratch.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// Each thread keeps one. The blockings bound it to a few MiB.
struct Workspace {
  static Workspace& of_this_thread() {
    thread_local Workspace workspace;
    return workspace;
  }

  Scratch<float> patches, sums, strip;
  Scratch<int64_t> term_offsets;
};

/// A range of K, for a rectangle of one product's result.
struct Task {
  int64_t index_in_batch;
  Range rows, columns, terms;
};

/// Numbers the tasks, with the rows changing fastest, and the terms slowest.
class Tasks {
 public:
  Tasks(const Product& product, const Blocking& blocking)
      : product_(product),
        blocking_(blocking),
        row_parts_(at::ceil_div(product.rows(), blocking.rows)),
        column_parts_(at::ceil_div(product.columns(), blocking.columns)),
        depth_parts_(std::max<int64_t>(at::ceil_div(product.depth(), blocking.depth), 1)) {}

  /// The tasks that cover the result once.
  int64_t in_a_layer() const { return product_.batch() * column_parts_ * row_parts_; }
  int64_t count() const { return in_a_layer() * depth_parts_; }
  /// The tasks that have the same patches are consecutive.
  int64_t first_with_patches_of(int64_t number) const { return number - number % row_parts_; }
  int64_t next_with_other_patches(int64_t number) const { return first_with_patches_of(number) + row_parts_; }

  Task operator[](int64_t number) const {
    const int64_t block = number / row_parts_;
    return {block / column_parts_ % product_.batch(),
            Range::part_of(product_.rows(), blocking_.rows, number % row_parts_),
            Range::part_of(product_.columns(), blocking_.columns, block % column_parts_),
            Range::part_of(product_.depth(), blocking_.depth, number / in_a_layer())};
  }

 private:
  const Product& product_;
  const Blocking& blocking_;
  int64_t row_parts_, column_parts_, depth_parts_;
};

/// One thread's part in a product.
class Worker {
 public:
  Worker(const Product& product, const Blocking& blocking, const Tasks& tasks)
      : product_(product),
        blocking_(blocking),
        tasks_(tasks),
        patch_floats_(blocking.patch_depth * blocking.columns),
        patches_(workspace_.patches.at_least(
            patch_floats_ * (blocking.keeps_patches ? at::ceil_div(blocking.depth, blocking.patch_depth) : 1))),
        term_offsets_(workspace_.term_offsets.at_least(blocking.patch_depth)) {}

  /// Calls `finish(rows, their sums)` for each strip.
  template <class Finish>
  void run(int64_t number, Destination sums, const Finish& finish) {
    const Task task = tasks_[number];
    const bool has_patches = blocking_.keeps_patches && kept_for_ == tasks_.first_with_patches_of(number);
    kept_for_ = tasks_.first_with_patches_of(number);
    const int64_t patches = std::max<int64_t>(at::ceil_div(task.terms.count, blocking_.patch_depth), 1);
    for (int64_t k = 0; k < patches; ++k) {
      const Patch patch = patch_of(task, k);
      float* const packed = patches_ + (blocking_.keeps_patches ? k * patch_floats_ : 0);
      if (patch.terms.count > 0) {
        if (!has_patches) pack(product_, patch, packed);
        list_term_offsets(patch.terms);
        const std::optional<Patch> next = k + 1 < patches
                                              ? (has_patches ? std::nullopt : std::optional(patch_of(task, k + 1)))
                                              : first_patch_after(number);
        ahead_ = next ? fetching_of(product_, *next, patch, task.rows.count) : Lookahead();
      }
      for (int64_t row = 0; row < task.rows.count; row += kStripRows) {
        const Range rows{task.rows.first + row, std::min(kStripRows, task.rows.count - row)};
        const Destination strip = sums.from(row, 0);
        const Source start = k > 0 ? Source{strip.data, strip.row_stride, 1} : start_sums(task, rows, strip);
        if (patch.terms.count > 0) multiply_strip(patch, panels_of(product_, patch, packed), rows, start, strip);
        if (k + 1 == patches) finish(rows, sums.from(row, 0));
      }
    }
  }

 private:
  Patch patch_of(const Task& task, int64_t k) const {
    const Range terms = Range::part_of(task.terms.count, blocking_.patch_depth, k);
    return {task.index_in_batch, {task.terms.first + terms.first, terms.count}, task.columns};
  }

  /// What this thread will pack next, unless it turns to another's tasks.
  std::optional<Patch> first_patch_after(int64_t number) const {
    const bool packs_again = !blocking_.keeps_patches || tasks_.next_with_other_patches(number) == number + 1;
    if (!packs_again || number + 1 == tasks_.count()) return std::nullopt;
    return patch_of(tasks_[number + 1], 0);
  }

  /// Returns the initial value of the sums: nothing, the bias in place, or a copy of the bias in `sums`.
  Source start_sums(const Task& task, Range rows, Destination sums) const {
    constexpr float kZero = 0;
    const Matrices& bias = product_.bias;
    if (bias.start.data == nullptr || task.terms.first > 0) {
      if (task.terms.count == 0) kernels().move({&kZero, 0, 0}, sums, rows.count, task.columns.count);
      return {};
    }
    // Sums in scratch memory are read in whole vectors, which would run past the end of the bias.
    if (are_sums_in_place_ && task.terms.count > 0 && bias.has_rows_of_floats()) {
      const Source all{bias.matrix(task.index_in_batch).floats(), bias.rows.run().stride, 1};
      return all.from(rows.first, task.columns.first);
    }
    bias.read(task.index_in_batch, rows, task.columns, Block(sums));
    return {sums.data, sums.row_stride, 1};
  }

  void list_term_offsets(Range terms) {
    if (listed_terms_ == terms) return;
    listed_terms_ = terms;
    if (is_left_in_place_ && !is_in_pairs_)
      return product_.left.columns.list_offsets(terms, sizeof(float), term_offsets_);
    const Range words{is_left_in_place_ ? terms.first / 2 : 0, words_of(product_, terms.count)};
    Walk{{words.end(), 1}}.list_offsets(words, sizeof(float), term_offsets_);
  }

  /// The rows past the factor's end repeat its last.
  const char* find_rows(const Patch& patch, Range rows) {
    const Matrices& left = product_.left;
    const int64_t known = std::min(rows.count + kTileRows, product_.rows() - rows.first);
    left.rows.list_offsets({rows.first, known}, left.start.width(), row_offsets_.data());
    std::fill(row_offsets_.begin() + known, row_offsets_.end(), row_offsets_[known - 1]);
    return left.matrix(patch.index_in_batch).data;
  }

  const char* copy_rows(const Patch& patch, Range rows) {
    const int64_t row_words = spread_row(words_of(product_, patch.terms.count));
    const Block strip(
        {workspace_.strip.at_least(kStripRows * row_words), is_in_pairs_ ? Format::Bfloat16 : Format::Float32},
        row_words * (is_in_pairs_ ? 2 : 1), 1);
    product_.left.read(patch.index_in_batch, rows, patch.terms, strip);
    for (int64_t row = 0; is_in_pairs_ && patch.terms.count % 2 != 0 && row < rows.count; ++row)
      std::fill_n(strip.from(row, patch.terms.count).start.data, sizeof(Bfloat16), 0);
    for (int64_t row = 0; row < std::ssize(row_offsets_); ++row)
      row_offsets_[row] = strip.from(std::min(row, rows.count - 1), 0).start.data - strip.start.data;
    return strip.start.data;
  }

  void multiply_strip(const Patch& patch, Panels right, Range rows, Source start, Destination sums) {
    const char* const left = is_left_in_place_ ? find_rows(patch, rows) : copy_rows(patch, rows);
    // Scratch memory has room for whole vectors, which are faster to store.
    const int64_t columns =
        are_sums_in_place_ ? patch.columns.count : at::round_up(patch.columns.count, kernels().lanes);
    const VectorKernels::Multiply multiply = is_in_pairs_ ? kernels().multiply_pairs : kernels().multiply;
    multiply({left, row_offsets_.data(), term_offsets_}, right, start, sums, rows.count,
             words_of(product_, patch.terms.count), columns, ahead_);
  }

  const Product& product_;
  const Blocking& blocking_;
  const Tasks& tasks_;
  const bool is_in_pairs_ = product_.is_in_pairs(), is_left_in_place_ = product_.reads_left_in_place();
  const bool are_sums_in_place_ = product_.sums_in_place();
  Workspace& workspace_ = Workspace::of_this_thread();
  const int64_t patch_floats_;
  float* const patches_;
  /// The first of the tasks that use the patches which this thread has kept, or -1.
  int64_t kept_for_ = -1;
  int64_t* const term_offsets_;
  Range listed_terms_{0, 0};
  std::array<int64_t, kStripRows + kTileRows> row_offsets_{};
  Lookahead ahead_;
};

/// Each task has all the terms of its sums.
void run_whole_sums(const Product& product, const Blocking& blocking, const Tasks& tasks, PartDone done) {
  const bool is_in_place = product.sums_in_place();
  TaskQueue::run(tasks.count(), blocking.threads, [&](const auto& next) {
    Worker worker(product, blocking, tasks);
    const int64_t row_stride = is_in_place ? product.out.rows.run().stride : spread_row(blocking.columns);
    float* const scratch =
        is_in_place ? nullptr : Workspace::of_this_thread().sums.at_least(blocking.rows * row_stride);
    while (const std::optional<int64_t> number = next()) {
      const Task task = tasks[*number];
      Destination sums{scratch, row_stride, 1};
      if (is_in_place)
        sums.data =
            product.out.matrix(task.index_in_batch).floats() + task.rows.first * row_stride + task.columns.first;
      worker.run(*number, sums, [&](Range rows, Destination strip) {
        if (!is_in_place) product.out.write(task.index_in_batch, rows, task.columns, Block(strip));
        done(task.index_in_batch, rows, task.columns);
      });
    }
  });
}

/// The tasks leave partial sums, which are then added in a fixed order.
void run_partial_sums(const Product& product, const Blocking& blocking, const Tasks& tasks, PartDone done) {
  Scratch<float> memory;
  const int64_t task_floats = blocking.rows * blocking.columns;
  float* const partials = memory.at_least(tasks.count() * task_floats);
  const auto sums_of = [&](int64_t number) {
    return Destination{partials + number * task_floats, blocking.columns, 1};
  };
  TaskQueue::run(tasks.count(), blocking.threads, [&](const auto& next) {
    Worker worker(product, blocking, tasks);
    while (const std::optional<int64_t> number = next())
      worker.run(*number, sums_of(*number), [](Range, Destination) {});
  });
  share_out(tasks.in_a_layer(), blocking.threads, [&](int64_t begin, int64_t end) {
    for (int64_t number = begin; number < end; ++number) {
      const Task task = tasks[number];
      for (int64_t other = number + tasks.in_a_layer(); other < tasks.count(); other += tasks.in_a_layer()) {
        for (int64_t row = 0; row < task.rows.count; ++row) {
          float* const total = sums_of(number).from(row, 0).data;
          std::transform(total, total + task.columns.count, sums_of(other).from(row, 0).data, total, std::plus());
        }
      }
      product.out.write(task.index_in_batch, task.rows, task.columns, Block(sums_of(number)));
      done(task.index_in_batch, task.rows, task.columns);
    }
  });
}

void multiply_in_patches(const Product& product, const Blocking& blocking, PartDone done) {
  const Tasks tasks(product, blocking);
  if (tasks.count() > tasks.in_a_layer()) return run_partial_sums(product, blocking, tasks, done);
  run_whole_sums(product, blocking, tasks, done);
}

}  // namespace

const Multiplier::Method& Multiplier::method_for(const Product& product) {
  const RightForm form{product.right.rows.run(), product.right.columns.run(), product.right.is_packed};
  if (method_ && method_->form == form) return *method_;
  const Product transposed = product.transposed();
  if (has_few_rows(product) || has_few_rows(transposed))
    return method_.emplace(Method{form, /*is_transposed=*/!has_few_rows(product), std::nullopt});
  const bool is_transposed = is_cheaper(transposed, product);
  return method_.emplace(Method{form, is_transposed, choose_blocking(is_transposed ? transposed : product)});
}

int64_t Multiplier::prepare(const Product& product) {
  const Method& method = method_for(product);
  if (method.blocking) return method.blocking->threads;
  return threads_for_few_rows(method.is_transposed ? product.transposed() : product);
}

void Multiplier::run(const Product& product, PartDone done) {
  const Method& method = method_for(product);
  const auto run_form = [&](const Product& form, PartDone form_done) {
    method.blocking ? multiply_in_patches(form, *method.blocking, form_done) : multiply_few_rows(form, form_done);
  };
  if (!method.is_transposed) return run_form(product, done);
  run_form(product.transposed(), [&](int64_t index, Range columns, Range rows) { done(index, rows, columns); });
}

}  // namespace braid
