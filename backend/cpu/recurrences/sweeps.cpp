#include "backend/cpu/recurrences/sweeps.h"

#include <ATen/record_function.h>

#include <numeric>

#include "backend/cpu/products/repeated_product.h"
#include "lowering/codegen/cpu/threads.h"
#include "lowering/stats.h"

namespace braid {
namespace {

/// The multiply-adds of a whole sweep that repay waking a thread.
constexpr int64_t kSweepWorkOfAThread = 1 << 20;
/// The units of one step that repay handing their gates to a thread that is spinning for work.
constexpr int64_t kUnitsOfAThread = 512;
/// A thread with this many sequences to itself has enough work to hide the reading of a weight that does not fit its
/// cache.
constexpr int64_t kSequencesThatHideMemory = 48;

/// A matrix with adjacent columns, which may be absent.
class Table {
 public:
  Table() = default;
  Table(float* data, int64_t row_stride) : data_(data), row_stride_(row_stride) {}
  explicit Table(const at::Tensor& matrix)
      : Table(matrix.defined() ? Table(matrix.data_ptr<float>(), matrix.dim() == 2 ? matrix.stride(0) : 0) : Table()) {}

  bool exists() const { return data_ != nullptr; }
  float* at(int64_t row, int64_t column = 0) const { return exists() ? data_ + row * row_stride_ + column : nullptr; }
  Table from(int64_t row) const { return {at(row), row_stride_}; }
  Source source() const { return {data_, row_stride_, 1}; }
  Destination destination() const { return {data_, row_stride_, 1}; }

 private:
  float* data_ = nullptr;
  int64_t row_stride_ = 0;
};

/// Some sequences in one step.
struct StepRows {
  int64_t first_row, first_sequence, count;
};

/// What the two directions of time share: the order of the steps, and the division of the work.
class Steps {
 public:
  explicit Steps(const Sweep& sweep)
      : units(sweep.gates.size(1) / gates_in(sweep.cell)),
        width(sweep.weight.size(1)),
        loops(kernels().cells[static_cast<size_t>(sweep.cell)]),
        sweep_(sweep),
        gates_(sweep.gates),
        kept_(sweep.kept),
        first_rows_(sweep.batch_sizes.size()) {
    std::exclusive_scan(sweep.batch_sizes.begin(), sweep.batch_sizes.end(), first_rows_.begin(), int64_t{0});
  }

  /// Multiplies by the weight as it is stored, or by its transpose.
  RepeatedProduct product_with(const at::Tensor& weight, bool is_transposed) const {
    const int64_t terms = is_transposed ? 1 : 0, columns = 1 - terms;
    return {{weight.const_data_ptr<float>(), weight.stride(terms), weight.stride(columns)},
            weight.size(terms),
            weight.size(columns),
            std::ssize(first_rows_)};
  }

  /// Calls `step(rows)` for all sequences at each step. Where there are enough sequences, each thread takes its own
  /// through all steps and waits for no other. Otherwise the threads share the work inside each step.
  template <class Step>
  void run(const RepeatedProduct& product, bool is_last_first, const Step& step) const {
    const int64_t sequences = sweep_.batch_sizes[0], count = std::ssize(first_rows_);
    const int64_t threads = threads_for(sweep_.gates.numel() * width, kSweepWorkOfAThread);
    const bool fits_cache = static_cast<int64_t>(sweep_.weight.nbytes()) <= processor().second_level_bytes / 2;
    const int64_t groups = std::min(threads, sequences / (fits_cache ? 1 : kSequencesThatHideMemory));
    const bool goes_by_sequences = product.is_packed() && groups >= product.threads_for_rows(sequences);
    share_out(sequences, goes_by_sequences ? groups : 1, [&](int64_t begin, int64_t end) {
      for (int64_t k = 0; k < count; ++k) {
        const int64_t time = is_last_first ? count - 1 - k : k, active = std::min(end, sweep_.batch_sizes[time]);
        if (active > begin) step(StepRows{first_rows_[time] + begin, begin, active - begin});
      }
    });
  }

  /// Calls `work(cell row, row, sequence, first unit)` for parts that cover the step's units.
  template <class Work>
  void for_each_part(const StepRows& rows, const Work& work) const {
    share_out(
        at::ceil_div(units, kLineFloats), threads_for(rows.count * units, kUnitsOfAThread),
        [&](int64_t first_line, int64_t end_line) {
          const int64_t unit = first_line * kLineFloats, count = std::min(end_line * kLineFloats, units) - unit;
          for (int64_t k = 0; k < rows.count; ++k) {
            const int64_t row = rows.first_row + k;
            work(CellRow{gates_.at(row, unit), kept_.at(row, unit), units, count}, row, rows.first_sequence + k, unit);
          }
        });
  }

  /// The size of the cell, and of the hidden state. They differ only with a projection.
  const int64_t units, width;
  const CellLoops& loops;

 private:
  const Sweep& sweep_;
  const Table gates_, kept_;
  std::vector<int64_t> first_rows_;
};

/// Starts the threads only for a sweep that has work for them.
void run_sweep(const Sweep& sweep, c10::function_ref<void()> work) {
  threads_for(sweep.gates.numel() * sweep.weight.size(1), kSweepWorkOfAThread) > 1 ? with_team(work) : work();
  ++stats().cpu_kernel_calls;
}

void sweep_forward(const Sweep& sweep, const SweepStates& states) {
  const Steps steps(sweep);
  const RepeatedProduct recurrent = steps.product_with(sweep.weight, /*is_transposed=*/true);
  std::optional<RepeatedProduct> projection;
  if (sweep.projection.defined()) projection.emplace(steps.product_with(sweep.projection, /*is_transposed=*/true));
  const bool is_gru = sweep.cell == Cell::Gru;
  const Table gates(sweep.gates), bias(sweep.bias), earlier(sweep.earlier_hidden), unprojected(sweep.unprojected);
  const Table hidden(states.hidden), state(is_gru ? states.hidden : states.cell), output(states.output);
  // For each sequence: the state's share of a GRU's gates, or what is projected and not kept.
  Scratch<float> memory;
  const int64_t scratch_stride = spread_row(is_gru ? sweep.gates.size(1) : steps.units);
  const Table scratch(memory.at_least(sweep.batch_sizes[0] * scratch_stride), scratch_stride);

  const auto hand_on = [&](int64_t row, int64_t sequence, Range columns) {
    float* const carried = hidden.at(sequence, columns.first);
    if (earlier.exists()) std::copy_n(carried, columns.count, earlier.at(row, columns.first));
    std::copy_n(output.at(row, columns.first), columns.count, carried);
  };
  steps.run(recurrent, sweep.is_reversed, [&](const StepRows& rows) {
    const Table sums = is_gru ? scratch.from(rows.first_sequence) : gates.from(rows.first_row);
    recurrent.run(hidden.from(rows.first_sequence).source(), (is_gru ? bias : sums).source(), sums.destination(),
                  rows.count);
    Table activated = output.from(rows.first_row);
    if (projection)
      activated = unprojected.exists() ? unprojected.from(rows.first_row) : scratch.from(rows.first_sequence);
    steps.for_each_part(rows, [&](const CellRow& cells, int64_t row, int64_t sequence, int64_t unit) {
      const int64_t k = row - rows.first_row;
      steps.loops.advance(cells, {sums.at(k, unit), state.at(sequence, unit), activated.at(k, unit)});
      if (!projection) hand_on(row, sequence, {unit, cells.units});
    });
    if (!projection) return;
    projection->run(activated.source(), {}, output.from(rows.first_row).destination(), rows.count);
    for (int64_t k = 0; k < rows.count; ++k) hand_on(rows.first_row + k, rows.first_sequence + k, {0, steps.width});
  });
}

void sweep_backward(const Sweep& sweep, const SweepStates& gradients, const SweepGradients& results) {
  const Steps steps(sweep);
  const RepeatedProduct recurrent = steps.product_with(sweep.weight, /*is_transposed=*/false);
  std::optional<RepeatedProduct> projection;
  if (sweep.projection.defined()) projection.emplace(steps.product_with(sweep.projection, /*is_transposed=*/false));
  const bool is_gru = sweep.cell == Cell::Gru;
  const Table earlier(sweep.earlier_hidden), of_hidden(gradients.hidden), of_output(gradients.output);
  const Table of_state(is_gru ? gradients.hidden : gradients.cell), of_projected(results.projected);
  const Table of_input_gates(results.input_gates), of_hidden_gates(results.hidden_gates);
  // For each sequence: the gradient of what the cell gave.
  Scratch<float> memory;
  const Table of_activated(memory.at_least(sweep.batch_sizes[0] * spread_row(steps.units)), spread_row(steps.units));

  const auto add_up = [&](int64_t row, int64_t sequence, Range columns, float* total) {
    kernels().add_two_rows(of_output.at(row, columns.first), of_hidden.at(sequence, columns.first), total,
                           columns.count);
  };
  steps.run(recurrent, !sweep.is_reversed, [&](const StepRows& rows) {
    if (projection) {
      for (int64_t k = 0; k < rows.count; ++k)
        add_up(rows.first_row + k, rows.first_sequence + k, {0, steps.width}, of_projected.at(rows.first_row + k));
      projection->run(of_projected.from(rows.first_row).source(), {},
                      of_activated.from(rows.first_sequence).destination(), rows.count);
    }
    steps.for_each_part(rows, [&](const CellRow& cells, int64_t row, int64_t sequence, int64_t unit) {
      if (!projection) add_up(row, sequence, {unit, cells.units}, of_activated.at(sequence, unit));
      steps.loops.gradients(cells,
                            {of_activated.at(sequence, unit), of_state.at(sequence, unit), of_input_gates.at(row, unit),
                             of_hidden_gates.at(row, unit), is_gru ? earlier.at(row, unit) : nullptr});
    });
    const Table carried = of_hidden.from(rows.first_sequence);
    recurrent.run(of_hidden_gates.from(rows.first_row).source(), is_gru ? carried.source() : Source(),
                  carried.destination(), rows.count);
  });
}

}  // namespace

const Sweeper* own_sweeper() {
  static constexpr Sweeper kSweeper{
      .forward =
          [](const Sweep& sweep, const SweepStates& states) {
            RECORD_FUNCTION("braid::sweep", c10::ArrayRef<const c10::IValue>());
            run_sweep(sweep, [&] { sweep_forward(sweep, states); });
          },
      .backward =
          [](const Sweep& sweep, const SweepStates& gradients, const SweepGradients& results) {
            RECORD_FUNCTION("braid::sweep_backward", c10::ArrayRef<const c10::IValue>());
            run_sweep(sweep, [&] { sweep_backward(sweep, gradients, results); });
          }};
  return processor().kernels != nullptr ? &kSweeper : nullptr;
}

}  // namespace braid
