// searchsorted and bucketize. A bisection waits for each comparison, so several go side by side, without branches.

#include <ATen/Dispatch.h>

#include <bit>

#include "backend/cpu/whole_ops/whole_ops.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

constexpr int64_t kSearchesAtOnce = 16, kSearchesOfAThread = 1 << 10;

/// Each search looks at the elements that ATen's does, so the answers are eager's even if the line is not sorted.
template <bool kPassesEqual, class Number, class Position>
void bisect(const Number* line, int64_t length, const Number* wanted, Position* found, int64_t count) {
  for (int64_t first = 0; first < count; first += kSearchesAtOnce) {
    const int64_t searches = std::min(kSearchesAtOnce, count - first);
    std::array<int64_t, kSearchesAtOnce> start{}, rest{};
    rest.fill(length);
    const auto narrow = [&](int64_t k) {
      const int64_t half = rest[k] >> 1;
      const Number middle = line[start[k] + half];
      const int64_t is_past = kPassesEqual ? !(middle > wanted[first + k]) : !(middle >= wanted[first + k]);
      start[k] += (half + 1) & -is_past;
      rest[k] = (rest[k] - is_past) >> 1;
    };
    // No search ends before these rounds do, and none needs more than one after them.
    for (int round = std::bit_width(static_cast<uint64_t>(length) + 1) - 1; round > 0; --round) {
      for (int64_t k = 0; k < searches; ++k) narrow(k);
    }
    for (int64_t k = 0; k < searches; ++k) {
      if (rest[k] > 0) narrow(k);
      found[first + k] = static_cast<Position>(start[k]);
    }
  }
}

template <class Number, class Position>
void search_lines(const at::Tensor& lines, const at::Tensor& wanted, bool passes_equal, const at::Tensor& found) {
  const int64_t length = lines.size(-1), searches_in_a_line = wanted.numel() / (lines.numel() / length);
  const auto search = passes_equal ? bisect<true, Number, Position> : bisect<false, Number, Position>;
  share_out(wanted.numel(), threads_for(wanted.numel(), kSearchesOfAThread), [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t line = begin / searches_in_a_line, stop = std::min(end, (line + 1) * searches_in_a_line);
      search(lines.const_data_ptr<Number>() + line * length, length, wanted.const_data_ptr<Number>() + begin,
             found.data_ptr<Position>() + begin, stop - begin);
      begin = stop;
    }
  });
}

std::optional<torch::jit::Stack> search(const at::Tensor& lines, const at::Tensor& wanted, bool gives_int32,
                                        bool passes_equal) {
  const c10::ScalarType dtype = lines.scalar_type();
  const auto suits = [&](const at::Tensor& tensor) {
    return is_contiguous_array(tensor) && tensor.scalar_type() == dtype;
  };
  const auto batch_of = [](const at::Tensor& tensor) { return tensor.sizes().slice(0, tensor.dim() - 1); };
  if (dtype != c10::kFloat && dtype != c10::kDouble && dtype != c10::kInt && dtype != c10::kLong) return std::nullopt;
  if (!suits(lines) || !suits(wanted) || (lines.dim() > 1 && batch_of(lines) != batch_of(wanted)) ||
      lines.size(-1) >= INT32_MAX)
    return std::nullopt;
  if (lines.dim() > 1 && wanted.size(-1) < kSearchesAtOnce / 2) return std::nullopt;  // too few to go side by side
  const at::Tensor found = new_contiguous_array(wanted.sizes(), gives_int32 ? c10::kInt : c10::kLong);
  AT_DISPATCH_FLOATING_TYPES_AND2(c10::kInt, c10::kLong, dtype, "searchsorted", [&] {
    (gives_int32 ? search_lines<scalar_t, int32_t> : search_lines<scalar_t, int64_t>)(lines, wanted, passes_equal,
                                                                                      found);
  });
  return torch::jit::Stack{found};
}

}  // namespace

std::optional<torch::jit::Stack> whole::searchsorted(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kLines, kWanted, kInt32, kRight, kSide, kSorter };
  const c10::IValue &side = arguments[kSide], &sorter = arguments[kSorter];
  const bool is_right = arguments[kRight].toBool() || (!side.isNone() && side.toStringView() == "right");
  const bool has_valid_side = side.isNone() || side.toStringView() == (is_right ? "right" : "left");
  if (!has_valid_side || (sorter.isTensor() && sorter.toTensor().defined())) return std::nullopt;
  return search(arguments[kLines].toTensor(), arguments[kWanted].toTensor(), arguments[kInt32].toBool(), is_right);
}

std::optional<torch::jit::Stack> whole::bucketize(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kWanted, kBoundaries, kInt32, kRight };
  const at::Tensor& boundaries = arguments[kBoundaries].toTensor();
  if (boundaries.dim() != 1) return std::nullopt;
  return search(boundaries, arguments[kWanted].toTensor(), arguments[kInt32].toBool(), arguments[kRight].toBool());
}

}  // namespace braid
