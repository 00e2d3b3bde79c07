// bincount and unique. Integers in a narrow range are counted in a table, and other numbers are sorted.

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

bool is_worth_counting(const at::Tensor& input) {
  return is_plain_array(input) && input.is_contiguous() && input.numel() >= kFewestCountedElements;
}

/// The integers from `least` on.
struct Bins {
  int64_t least, count;
};

/// Those that hold all the elements, if they are integers and need no more bins than their own number.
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

/// Each thread has a table of its own, so it takes at least as many elements as there are bins.
at::Tensor count_in(const at::Tensor& input, Bins bins) {
  const int64_t count = input.numel(), parts = threads_for(count, std::max(kCountedElementsOfAThread, bins.count));
  const at::Tensor tables = at::zeros({parts, bins.count}, c10::kLong);
  AT_DISPATCH_INTEGRAL_TYPES(input.scalar_type(), "count", [&] {
    share_out(parts, parts, [&](int64_t first_part, int64_t end_part) {
      int64_t* const table = tables.data_ptr<int64_t>() + first_part * bins.count;
      const scalar_t* const numbers = input.const_data_ptr<scalar_t>();
      const int64_t least = bins.least, end = count * end_part / parts;
      for (int64_t k = count * first_part / parts; k < end; ++k) ++table[numbers[k] - least];
    });
  });
  return tables.sum(0);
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

/// The order of ties says which zero stands for both, and which NaN is which, so it is eager's sort.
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
  // Weights must be added in their order, and one thread is what ATen has already.
  const bool has_weights = arguments[kWeights].isTensor() && arguments[kWeights].toTensor().defined();
  if (has_weights || !is_worth_counting(input) || input.dim() != 1 || arguments[kFewestBins].toInt() < 0 ||
      threads_for(input.numel(), kCountedElementsOfAThread) == 1)
    return std::nullopt;
  const std::optional<Bins> bins = bins_for(input);
  if (!bins || bins->least < 0 || bins->least > input.numel()) return std::nullopt;
  return torch::jit::Stack{count_in(input, {0, std::max(bins->least + bins->count, arguments[kFewestBins].toInt())})};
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
