// cumsum and cumprod along a dimension that is not the last. ATen follows one line at a time, which then reads a cache
// line for each element. Here neighbouring lines advance together. Each keeps its total in a double, as ATen's does.

#include <ATen/Dispatch.h>
#include <ATen/ceil_div.h>
#include <c10/util/strides.h>

#include "backend/cpu/whole_ops/whole_ops.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

constexpr int64_t kScannedElementsOfAThread = 1 << 15;
/// The totals of the most stay in the first-level cache. The fewest fill a cache line.
constexpr int64_t kMostLinesAtOnce = 1024, kFewestLinesAtOnce = 16;

template <class Number, class Combine>
void advance_lines(const Number* input, double* totals, Number* output, int64_t count, Combine combine) {
#pragma omp simd
  for (int64_t line = 0; line < count; ++line) {
    totals[line] = combine(totals[line], static_cast<double>(input[line]));
    output[line] = static_cast<Number>(totals[line]);
  }
}

template <class Number, class Combine>
void scan_lines(const Number* input, Number* output, const LinesAlong& lines, double start, Combine combine) {
  const int64_t threads = threads_for(lines.count() * lines.length, kScannedElementsOfAThread);
  const int64_t width =
      std::min(kMostLinesAtOnce,
               at::round_up(at::ceil_div(lines.inner, at::ceil_div(threads, lines.outer)), kFewestLinesAtOnce));
  const int64_t bundles = at::ceil_div(lines.inner, width);
  share_out(lines.outer * bundles, threads, [&](int64_t begin, int64_t end) {
    std::array<double, kMostLinesAtOnce> totals{};
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % bundles * width, count = std::min(width, lines.inner - first);
      int64_t place = lines.start_of(task / bundles * lines.inner + first);
      std::fill_n(totals.begin(), count, start);
      for (int64_t step = 0; step < lines.length; ++step, place += lines.inner) {
        advance_lines(input + place, totals.data(), output + place, count, combine);
      }
    }
  });
}

template <class Combine>
std::optional<torch::jit::Stack> scan(c10::ArrayRef<c10::IValue> arguments, double start, Combine combine) {
  enum Argument : uint8_t { kSelf, kDim, kDtype };
  const at::Tensor& input = arguments[kSelf].toTensor();
  const c10::ScalarType dtype = input.scalar_type();
  if ((dtype != c10::kFloat && dtype != c10::kDouble) || !is_plain_array(input) || !input.is_contiguous() ||
      !arguments[kDtype].isNone())
    return std::nullopt;
  const LinesAlong lines(input, arguments[kDim].toInt());
  if (lines.inner < kFewestLinesAtOnce) return std::nullopt;
  const at::Tensor output = new_array(input.sizes(), c10::contiguous_strides(input.sizes()), dtype);
  AT_DISPATCH_FLOATING_TYPES(dtype, "scan", [&] {
    scan_lines(input.const_data_ptr<scalar_t>(), output.data_ptr<scalar_t>(), lines, start, combine);
  });
  return torch::jit::Stack{output};
}

}  // namespace

std::optional<torch::jit::Stack> whole::cumsum(c10::ArrayRef<c10::IValue> arguments) {
  return scan(arguments, 0, std::plus());
}

std::optional<torch::jit::Stack> whole::cumprod(c10::ArrayRef<c10::IValue> arguments) {
  return scan(arguments, 1, std::multiplies());
}

}  // namespace braid
