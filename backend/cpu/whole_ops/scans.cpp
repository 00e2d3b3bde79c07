// cumsum, cumprod, cummax, cummin and logcumsumexp. ATen follows one line at a time. Along the last dimension each
// element then waits for the one before it, and along any other it takes a cache line. Here several lines advance
// together. A line's results depend on that line alone, so the number of threads changes nothing.

#include <ATen/Dispatch.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ceil_div.h>
#include <c10/util/Unroll.h>

#include "backend/cpu/products/processor.h"
#include "backend/cpu/whole_ops/whole_ops.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

constexpr int64_t kScannedElementsOfAThread = 1 << 15;
/// An element of logcumsumexp costs about eight of the others.
constexpr int64_t kLogSumsOfAThread = kScannedElementsOfAThread / 8;
/// The states of the most stay in the first-level cache. The fewest fill a cache line.
constexpr int64_t kMostLinesAtOnce = 1024, kFewestLinesAtOnce = 16;
/// Enough to hide the latency of an addition, and few enough that rows a power of two apart share the cache.
constexpr int kRowsAtOnce = 4;

/// Calls `scan(start, count)` for bundles of neighbouring lines, whose elements at each step are adjacent.
template <class Scan>
void for_each_bundle(const LinesAlong& lines, int64_t elements_of_a_thread, const Scan& scan) {
  const int64_t threads = threads_for(lines.count() * lines.length, elements_of_a_thread);
  const int64_t width =
      std::min(kMostLinesAtOnce,
               at::round_up(at::ceil_div(lines.inner, at::ceil_div(threads, lines.outer)), kFewestLinesAtOnce));
  const int64_t bundles = at::ceil_div(lines.inner, width);
  share_out(lines.outer * bundles, threads, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % bundles * width;
      scan(task / bundles * lines.length * lines.inner + first, std::min(width, lines.inner - first));
    }
  });
}

/// The total is kept in a double, as ATen's is.
template <class Number, class Combine>
struct RunningTotal {
  using State = double;

  State start(int64_t /*place*/) const { return identity; }
  void advance(State& total, int64_t place, int64_t /*step*/) const {
    total = Combine()(total, static_cast<double>(input[place]));
    output[place] = static_cast<Number>(total);
  }

  const Number* input;
  Number* output;
  double identity;
};

/// The latest of equal elements wins, and so does the latest NaN.
template <class Number, class IsAsGood>
struct RunningExtreme {
  struct State {
    Number value;
    int64_t position;
  };

  State start(int64_t place) const { return {input[place], 0}; }
  void advance(State& best, int64_t place, int64_t step) const {
    const Number number = input[place];
    if (std::isnan(number) || IsAsGood()(number, best.value)) best = {number, step};
    values[place] = best.value;
    positions[place] = best.position;
  }

  const Number* input;
  Number* values;
  int64_t* positions;
};

/// These two take a copy of the scan, which its own stores cannot alias.
template <int kRows, class Scan>
void scan_rows(const Scan scan, int64_t start, int64_t length) {
  std::array<typename Scan::State, kRows> states{};
  c10::ForcedUnroll<kRows>()([&](int row) { states[row] = scan.start(start + row * length); });
  for (int64_t step = 0; step < length; ++step)
    c10::ForcedUnroll<kRows>()([&](int row) { scan.advance(states[row], start + row * length + step, step); });
}

template <class Scan>
void scan_bundle(const Scan scan, const LinesAlong lines, int64_t start, int64_t count) {
  std::array<typename Scan::State, kMostLinesAtOnce> states;  // NOLINT(*-member-init): a bundle may use only two
  for (int64_t line = 0; line < count; ++line) states[line] = scan.start(start + line);
  for (int64_t step = 0; step < lines.length; ++step, start += lines.inner) {
#pragma omp simd
    for (int64_t line = 0; line < count; ++line) scan.advance(states[line], start + line, step);
  }
}

template <class Scan>
void scan_lines(const Scan& scan, const LinesAlong& lines) {
  if (lines.inner > 1) {
    return for_each_bundle(lines, kScannedElementsOfAThread,
                           [&](int64_t start, int64_t count) { scan_bundle(scan, lines, start, count); });
  }
  share_out(lines.outer, threads_for(lines.outer * lines.length, kScannedElementsOfAThread),
            [&](int64_t row, int64_t end) {
              for (; row + kRowsAtOnce <= end; row += kRowsAtOnce)
                scan_rows<kRowsAtOnce>(scan, row * lines.length, lines.length);
              for (; row < end; ++row) scan_rows<1>(scan, row * lines.length, lines.length);
            });
}

/// logcumsumexp in doubles, as `peak + log1p(rest)`. The peak is the largest element so far, and the rest is the sum of
/// the others' exponentials over its own. Neither function's result feeds the next call of it, so both can take a whole
/// patch of steps in vectors.
template <class Number>
void log_sums_of_bundle(const Number* input, Number* output, const LinesAlong lines, int64_t count) {
  // NOLINTBEGIN(*-member-init): a short line uses little of these
  std::array<double, kMostLinesAtOnce> peaks_so_far, rests_so_far, peaks, terms;
  std::array<bool, kMostLinesAtOnce> is_new_peak;
  // NOLINTEND(*-member-init)
  std::fill_n(peaks_so_far.begin(), count, -std::numeric_limits<double>::infinity());
  std::fill_n(rests_so_far.begin(), count, 0);
  const int64_t steps_in_patch = kMostLinesAtOnce / count;
  for (int64_t first = 0; first < lines.length; first += steps_in_patch) {
    const int64_t steps = std::min(steps_in_patch, lines.length - first);
    // The patch holds its lines one after another.
    for (int64_t line = 0, k = 0; line < count; ++line) {
      double peak = peaks_so_far[line];
      for (int64_t step = first; step < first + steps; ++step, ++k) {
        const double number = input[step * lines.inner + line];
        terms[k] = number == peak ? 0 : -std::abs(number - peak);  // equal infinities have no difference
        is_new_peak[k] = number > peak;
        peaks[k] = peak = std::max(peak, number);
      }
      peaks_so_far[line] = peak;
    }
    kernels().exp_of_doubles(terms.data(), steps * count);
    for (int64_t line = 0, k = 0; line < count; ++line) {
      double rest = rests_so_far[line];
      for (int64_t step = 0; step < steps; ++step, ++k)
        terms[k] = rest = (is_new_peak[k] ? rest * terms[k] : rest) + terms[k];
      rests_so_far[line] = rest;
    }
    kernels().log1p_of_doubles(terms.data(), steps * count);
    for (int64_t line = 0, k = 0; line < count; ++line) {
      for (int64_t step = first; step < first + steps; ++step, ++k)
        output[step * lines.inner + line] = static_cast<Number>(peaks[k] + terms[k]);
    }
  }
}

template <class Combine>
std::optional<torch::jit::Stack> running_totals(c10::ArrayRef<c10::IValue> arguments, double identity) {
  enum Argument : uint8_t { kSelf, kDim, kDtype };
  const at::Tensor& input = arguments[kSelf].toTensor();
  if (!has_floats_or_doubles(input) || !is_contiguous_array(input) || !arguments[kDtype].isNone()) return std::nullopt;
  const LinesAlong lines(input, arguments[kDim].toInt());
  if (lines.count() < kRowsAtOnce) return std::nullopt;
  const at::Tensor output = new_contiguous_array(input.sizes(), input.scalar_type());
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "scan", [&] {
    scan_lines(RunningTotal<scalar_t, Combine>{input.const_data_ptr<scalar_t>(), output.data_ptr<scalar_t>(), identity},
               lines);
  });
  return torch::jit::Stack{output};
}

template <class IsAsGood>
std::optional<torch::jit::Stack> running_extremes(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kSelf, kValues, kPositions, kDim };
  const at::Tensor &input = arguments[kSelf].toTensor(), &values = arguments[kValues].toTensor(),
                   &positions = arguments[kPositions].toTensor();
  const c10::ScalarType dtype = input.scalar_type();
  const auto are_apart = [](const at::Tensor& a, const at::Tensor& b) {
    return at::get_overlap_status(a, b) == at::MemOverlapStatus::No;
  };
  const auto can_take_results = [&](const at::Tensor& results, c10::ScalarType wanted) {
    return is_contiguous_array(results) && results.sizes() == input.sizes() && results.scalar_type() == wanted &&
           are_apart(input, results);
  };
  if ((!has_floats_or_doubles(input) && dtype != c10::kInt && dtype != c10::kLong) || !is_contiguous_array(input) ||
      !can_take_results(values, dtype) || !can_take_results(positions, c10::kLong) || !are_apart(values, positions))
    return std::nullopt;
  const LinesAlong lines(input, arguments[kDim].toInt());
  if (lines.count() == 1) return std::nullopt;
  AT_DISPATCH_FLOATING_TYPES_AND2(c10::kInt, c10::kLong, dtype, "scan", [&] {
    scan_lines(RunningExtreme<scalar_t, IsAsGood>{input.const_data_ptr<scalar_t>(), values.data_ptr<scalar_t>(),
                                                  positions.data_ptr<int64_t>()},
               lines);
  });
  return torch::jit::Stack{};
}

}  // namespace

std::optional<torch::jit::Stack> whole::cumsum(c10::ArrayRef<c10::IValue> arguments) {
  return running_totals<std::plus<>>(arguments, 0);
}

std::optional<torch::jit::Stack> whole::cumprod(c10::ArrayRef<c10::IValue> arguments) {
  return running_totals<std::multiplies<>>(arguments, 1);
}

std::optional<torch::jit::Stack> whole::cummax(c10::ArrayRef<c10::IValue> arguments) {
  return running_extremes<std::greater_equal<>>(arguments);
}

std::optional<torch::jit::Stack> whole::cummin(c10::ArrayRef<c10::IValue> arguments) {
  return running_extremes<std::less_equal<>>(arguments);
}

std::optional<torch::jit::Stack> whole::logcumsumexp(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kSelf, kDim };
  const at::Tensor& given = arguments[kSelf].toTensor();
  if (!has_floats_or_doubles(given) || !is_plain_array(given)) return std::nullopt;
  // ATen's last bits differ, and a plan may change the strides, so this takes every layout.
  const at::Tensor input = given.contiguous(), output = new_contiguous_array(input.sizes(), input.scalar_type());
  const LinesAlong lines(input, arguments[kDim].toInt());
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "logcumsumexp", [&] {
    const scalar_t* const numbers = input.const_data_ptr<scalar_t>();
    scalar_t* const sums = output.data_ptr<scalar_t>();
    for_each_bundle(lines, kLogSumsOfAThread, [&](int64_t start, int64_t count) {
      log_sums_of_bundle(numbers + start, sums + start, lines, count);
    });
  });
  return torch::jit::Stack{output};
}

}  // namespace braid
