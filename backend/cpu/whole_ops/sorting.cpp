// sort, with eager's order for ties and NaN.

#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/arange.h>

#include <bit>
#include <climits>
#include <cmath>

#include "backend/cpu/products/scratch.h"
#include "backend/cpu/whole_ops/line_sorters.h"
#include "backend/cpu/whole_ops/whole_ops.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// ATen is as fast on shorter ones.
constexpr int64_t kShortestSortedLine = 10;
constexpr int64_t kSortedElementsOfAThread = 1 << 12;
/// Threads that share one line wait for each other several times, and hand its elements from cache to cache.
constexpr int64_t kElementsOfAThreadInOneLine = 1 << 15;

template <class Number>
using KeyOf = std::conditional_t<sizeof(Number) <= sizeof(uint32_t), uint32_t, uint64_t>;

/// Keys ascend as eager's order does: the two zeros are equal, and so are all NaNs, which come last.
template <class Number>
KeyOf<Number> key_of(Number number) {
  using Key = KeyOf<Number>;
  using Signed = std::make_signed_t<Key>;
  constexpr int kSignShift = sizeof(Key) * CHAR_BIT - 1;
  constexpr Key kSign = Key{1} << kSignShift;
  if constexpr (std::is_integral_v<Number>) {
    return static_cast<Key>(static_cast<Signed>(number)) ^ kSign;
  } else {
    const at::opmath_type<Number> wide = number;
    const Signed bits = wide == 0 ? 0 : std::bit_cast<Signed>(wide);
    return std::isnan(wide) ? ~Key{0} : static_cast<Key>(bits) ^ (static_cast<Key>(bits >> kSignShift) | kSign);
  }
}

struct SortOrder {
  bool descends, is_stable;
};

template <class Number>
void sort_lines(const at::Tensor& input, const LinesAlong& lines, SortOrder order, const at::Tensor& values,
                const at::Tensor& positions) {
  using Key = KeyOf<Number>;
  const Key inversion = order.descends ? ~Key{0} : 0;
  const int64_t length = lines.length, step = lines.inner;
  const bool shares_lines = threads_for(length, kElementsOfAThreadInOneLine) > lines.count();
  const int64_t threads_in_a_line = shares_lines ? threads_for(length, kElementsOfAThreadInOneLine) : 1;
  const auto sort_line = [&](int64_t start, Keyed<Key>* memory) {
    const Number* const from = input.const_data_ptr<Number>() + start;
    share_out(length, threads_in_a_line, [=](int64_t begin, int64_t end) {
      for (int64_t k = begin; k < end; ++k) memory[k] = {key_of(from[k * step]) ^ inversion, static_cast<uint32_t>(k)};
    });
    std::span sorted(memory, length);
    if (order.is_stable) {
      sorted = sort_stably(sorted, memory + length, threads_in_a_line);
    } else {
      sort_as_introsort(sorted, memory + length, threads_in_a_line);
    }
    Number* const value_at = values.data_ptr<Number>() + start;
    int64_t* const position_at = positions.data_ptr<int64_t>() + start;
    share_out(length, threads_in_a_line, [=](int64_t begin, int64_t end) {
      for (int64_t k = begin; k < end; ++k) {
        value_at[k * step] = from[sorted[k].position * step];
        position_at[k * step] = sorted[k].position;
      }
    });
  };
  const int64_t threads = shares_lines ? 1 : threads_for(input.numel(), kSortedElementsOfAThread);
  share_out(lines.count(), threads, [&](int64_t begin, int64_t end) {
    Scratch<Keyed<Key>> memory;
    for (int64_t line = begin; line < end; ++line) sort_line(lines.start_of(line), memory.at_least(2 * length));
  });
}

std::pair<at::Tensor, at::Tensor> sort_along(const at::Tensor& input, int64_t dim, SortOrder order) {
  const at::Tensor values = new_array(input.sizes(), input.strides(), input.scalar_type());
  const at::Tensor positions = new_array(input.sizes(), input.strides(), c10::kLong);
  AT_DISPATCH_FLOATING_TYPES_AND4(c10::kBFloat16, c10::kHalf, c10::kInt, c10::kLong, input.scalar_type(), "sort", [&] {
    sort_lines<scalar_t>(input, LinesAlong(input, dim), order, values, positions);
  });
  return {values, positions};
}

/// Another build of PyTorch may have another std::sort, or none there.
bool aten_orders_ties_the_same() {
  constexpr int64_t kTrialLength = 1000, kDistinctValues = 37;
  const at::Tensor line = at::arange(kTrialLength, c10::kFloat).square().remainder(kDistinctValues);
  return sort_along(line, 0, {.descends = false, .is_stable = false}).second.equal(std::get<1>(line.sort()));
}

}  // namespace

std::optional<torch::jit::Stack> whole::sort(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kSelf, kStable, kDim, kDescending };
  const at::Tensor& input = arguments[kSelf].toTensor();
  const c10::ScalarType dtype = input.scalar_type();
  const bool has_keys = dtype == c10::kFloat || dtype == c10::kDouble || dtype == c10::kBFloat16 ||
                        dtype == c10::kHalf || dtype == c10::kInt || dtype == c10::kLong;
  if (!has_keys || !is_contiguous_array(input) || arguments[kStable].isNone()) return std::nullopt;
  const int64_t dim = arguments[kDim].toInt();
  const SortOrder order{arguments[kDescending].toBool(), arguments[kStable].toBool()};
  // ATen has a radix sort for these.
  const bool is_long_line_of_integers =
      !input.is_floating_point() && input.dim() == 1 && !order.descends && input.numel() >= at::internal::GRAIN_SIZE;
  if (is_long_line_of_integers || input.size(dim) < kShortestSortedLine || input.size(dim) > INT32_MAX)
    return std::nullopt;
  static const bool knows_order_of_ties = aten_orders_ties_the_same();
  if (!order.is_stable && !knows_order_of_ties) return std::nullopt;
  const auto [values, positions] = sort_along(input, dim, order);
  return torch::jit::Stack{values, positions};
}

}  // namespace braid
