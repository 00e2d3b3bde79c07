// bincount, histc and unique. Integers in a narrow range are counted in a table, and other numbers are sorted.

#include <ATen/Dispatch.h>
#include <ATen/ops/aminmax.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/unique_consecutive.h>
#include <ATen/ops/zeros.h>

#include "backend/cpu/whole_ops/whole_ops.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// With fewer, ATen is done before the tensors here are made.
constexpr int64_t kFewestCountedElements = 1 << 10;
constexpr int64_t kCountedElementsOfAThread = 1 << 15;
/// Eager counts in the input's dtype, and a float32 count cannot be incremented past this.
constexpr int64_t kLargestCountOfAFloat = 1 << 24;
/// With up to this many bins, rounding cannot move a number past the bin of the upper edge.
constexpr int64_t kMostHistogramBins = 1 << 20;

bool is_worth_counting(const at::Tensor& input) {
  return is_contiguous_array(input) && input.numel() >= kFewestCountedElements;
}

/// The integers from `least` on.
struct Bins {
  int64_t least, count;
};

/// A bin for each integer in the input's range. Nothing unless it has integers, and at least as many elements as bins.
std::optional<Bins> bins_for(const at::Tensor& input) {
  if (!c10::isIntegralType(input.scalar_type(), /*includeBool=*/false) ||
      c10::isBarebonesUnsignedType(input.scalar_type()))
    return std::nullopt;
  const auto [smallest, largest] = at::aminmax(input);
  const int64_t least = smallest.item<int64_t>();
  const uint64_t span = static_cast<uint64_t>(largest.item<int64_t>()) - static_cast<uint64_t>(least);
  if (span >= static_cast<uint64_t>(input.numel())) return std::nullopt;
  return Bins{least, static_cast<int64_t>(span) + 1};
}

/// `count_range(table, begin, end)` adds those elements to a table. Each thread has a table of its own, so it takes at
/// least as many elements as there are bins.
template <class CountRange>
at::Tensor count_on_threads(int64_t elements, int64_t bins, const CountRange& count_range) {
  const int64_t parts = threads_for(elements, std::max(kCountedElementsOfAThread, bins));
  const at::Tensor tables = at::zeros({parts, bins}, c10::kLong);
  share_out(parts, parts, [&](int64_t first_part, int64_t end_part) {
    count_range(tables.data_ptr<int64_t>() + first_part * bins, elements * first_part / parts,
                elements * end_part / parts);
  });
  return tables.sum(0);
}

at::Tensor count_in(const at::Tensor& input, Bins bins) {
  return AT_DISPATCH_INTEGRAL_TYPES(input.scalar_type(), "count", [&] {
    return count_on_threads(input.numel(), bins.count, [&](int64_t* table, int64_t begin, int64_t end) {
      const scalar_t* const numbers = input.const_data_ptr<scalar_t>();
      const int64_t least = bins.least;
      for (int64_t k = begin; k < end; ++k) ++table[numbers[k] - least];
    });
  });
}

/// Equal bins from `low` to `high`, of which the last includes its upper edge. A number finds its bin with eager's
/// roundings. Nothing if that could overflow, or the range is empty.
template <class Number>
std::optional<torch::jit::Stack> histogram_of(const at::Tensor& input, int32_t bins, Number low, Number high) {
  const Number span = high - low, scale = bins;
  if (!(span > 0) || !std::isnormal(span) || !std::isfinite(span * scale)) return std::nullopt;
  // One more bin takes the upper edge, and another whatever is outside the range or NaN.
  const int32_t upper_edge = bins, outside = bins + 1;
  const at::Tensor counts =
      count_on_threads(input.numel(), outside + 1, [&](int64_t* table, int64_t begin, int64_t end) {
        const Number* const numbers = input.const_data_ptr<Number>();
        for (int64_t k = begin; k < end; ++k) {
          const Number number = numbers[k];
          ++table[number >= low && number <= high ? static_cast<int32_t>((number - low) * scale / span) : outside];
        }
      });
  int64_t* const totals = counts.data_ptr<int64_t>();
  totals[bins - 1] += totals[upper_edge];
  return torch::jit::Stack{counts.slice(0, 0, bins).to(input.scalar_type())};
}

/// The results of `_unique2`, of which the last two are made only if they are wanted.
struct Distinct {
  at::Tensor values, inverse, counts;
};

Distinct distinct_by_counting(const at::Tensor& input, Bins bins, bool wants_inverse) {
  const at::Tensor counts = count_in(input, bins), used = counts.nonzero().squeeze(1);
  Distinct distinct{used.add(bins.least).to(input.scalar_type()), {}, counts.index_select(0, used)};
  if (!wants_inverse) return distinct;
  const at::Tensor ranks = counts.ne(0).cumsum(0).sub_(1);
  distinct.inverse = at::empty(input.sizes(), c10::kLong);
  AT_DISPATCH_INTEGRAL_TYPES(input.scalar_type(), "unique", [&] {
    share_out(input.numel(), threads_for(input.numel(), kCountedElementsOfAThread), [&](int64_t begin, int64_t end) {
      const scalar_t* const numbers = input.const_data_ptr<scalar_t>();
      std::transform(numbers + begin, numbers + end, distinct.inverse.data_ptr<int64_t>() + begin,
                     [rank_of = ranks.const_data_ptr<int64_t>(), least = bins.least](scalar_t number) {
                       return rank_of[number - least];
                     });
    });
  });
  return distinct;
}

/// Uses eager's order of ties, which decides whether 0 or -0 is kept, and how NaNs are numbered.
std::optional<Distinct> distinct_by_sorting(const at::Tensor& input, bool wants_inverse, bool wants_counts) {
  const auto sorted = whole::sort({input.flatten(), /*stable*/ false, /*dim*/ 0, /*descending*/ false});
  if (!sorted) return std::nullopt;
  const auto [values, ranks, counts] = at::unique_consecutive(sorted->front().toTensor(), wants_inverse, wants_counts);
  if (!wants_inverse) return Distinct{values, {}, counts};
  const at::Tensor inverse = at::empty(input.sizes(), c10::kLong);
  inverse.view(-1).scatter_(0, sorted->back().toTensor(), ranks);
  return Distinct{values, inverse, counts};
}

}  // namespace

std::optional<torch::jit::Stack> whole::bincount(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kSelf, kWeights, kFewestBins };
  const at::Tensor& input = arguments[kSelf].toTensor();
  // Weights must be added in order, on one thread, which ATen does already.
  const bool has_weights = arguments[kWeights].isTensor() && arguments[kWeights].toTensor().defined();
  if (has_weights || !is_worth_counting(input) || input.dim() != 1 || arguments[kFewestBins].toInt() < 0 ||
      threads_for(input.numel(), kCountedElementsOfAThread) == 1)
    return std::nullopt;
  const std::optional<Bins> bins = bins_for(input);
  if (!bins || bins->least < 0 || bins->least > input.numel()) return std::nullopt;
  return torch::jit::Stack{count_in(input, {0, std::max(bins->least + bins->count, arguments[kFewestBins].toInt())})};
}

std::optional<torch::jit::Stack> whole::histc(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kSelf, kBins, kLow, kHigh };
  const at::Tensor& input = arguments[kSelf].toTensor();
  const int64_t bins = arguments[kBins].toInt();
  const bool has_exact_counts = input.scalar_type() == c10::kDouble ||
                                (input.scalar_type() == c10::kFloat && input.numel() <= kLargestCountOfAFloat);
  if (!has_exact_counts || !is_worth_counting(input) || bins < 1 || bins > std::min(input.numel(), kMostHistogramBins))
    return std::nullopt;
  double low = arguments[kLow].toScalar().toDouble(), high = arguments[kHigh].toScalar().toDouble();
  if (low == high) {
    const auto [smallest, largest] = at::aminmax(input);
    low = smallest.item<double>();
    high = largest.item<double>();
  }
  return AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "histc", [&] {
    return histogram_of(input, static_cast<int32_t>(bins), static_cast<scalar_t>(low), static_cast<scalar_t>(high));
  });
}

std::optional<torch::jit::Stack> whole::unique(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kSelf, kSorted, kWantsInverse, kWantsCounts };
  const at::Tensor& input = arguments[kSelf].toTensor();
  const bool wants_inverse = arguments[kWantsInverse].toBool(), wants_counts = arguments[kWantsCounts].toBool();
  if (!is_worth_counting(input)) return std::nullopt;
  const std::optional<Bins> bins = bins_for(input);
  const std::optional<Distinct> distinct = bins ? distinct_by_counting(input, *bins, wants_inverse)
                                                : distinct_by_sorting(input, wants_inverse, wants_counts);
  if (!distinct) return std::nullopt;
  const auto if_wanted = [](bool is_wanted, const at::Tensor& result) {
    return is_wanted ? result : at::empty({0}, c10::kLong);
  };
  return torch::jit::Stack{distinct->values, if_wanted(wants_inverse, distinct->inverse),
                           if_wanted(wants_counts, distinct->counts)};
}

}  // namespace braid
