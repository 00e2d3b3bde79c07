// The few largest or smallest elements of long rows.

#include <c10/core/WrapDimMinimal.h>

#include <cmath>

#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/products/processor.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// With this many elements for each that is wanted, ATen too goes through a row once with a heap, and breaks ties
/// alike.
constexpr int64_t kElementsForEachResult = 64;
/// A thread with fewer elements to look at is not worth waking.
constexpr int64_t kCandidatesOfAThread = 1 << 15;

using Candidate = std::pair<float, int64_t>;

bool takes_candidates(const std::vector<Operand>& operands, const std::vector<View>& /*results*/) {
  return operands.size() == 1 && are_plain_floats(operands, {}) && operands[0].view.dtype == c10::kFloat;
}

/// Leaves the best `count` at the front, in order. Only an element that beats the worst of the best so far can matter,
/// and vectors find those.
void select_best(const float* row, int64_t length, int64_t count, bool wants_largest, std::vector<Candidate>& found) {
  const auto is_better = [&](const Candidate& a, const Candidate& b) {
    const auto [low, high] = wants_largest ? std::pair(b.first, a.first) : std::pair(a.first, b.first);
    return low < high || (std::isnan(high) && !std::isnan(low));  // NaN is the largest
  };
  found.clear();
  for (int64_t k = 0; k < count; ++k) found.emplace_back(row[k], k);
  std::vector<Candidate> best = found;
  std::ranges::make_heap(best, is_better);
  for (int64_t k = count;
       (k += kernels().skip_unless_beyond(row + k, length - k, best[0].first, wants_largest)) < length; ++k) {
    if (!is_better({row[k], k}, best[0])) continue;
    std::ranges::pop_heap(best, is_better);
    best.back() = found.emplace_back(row[k], k);
    std::ranges::push_heap(best, is_better);
  }
  std::partial_sort(found.begin(), found.begin() + count, found.end(), is_better);
}

bool run_top_k(c10::ArrayRef<c10::IValue> arguments, Frame& frame) {
  enum Argument : uint8_t { kSelf, kCount, kDim, kWantsLargest };
  const at::Tensor& self = arguments[kSelf].toTensor();
  const int64_t count = arguments[kCount].toInt();
  const bool is_along_rows =
      self.dim() > 0 && c10::maybe_wrap_dim(arguments[kDim].toInt(), self.dim()) == self.dim() - 1;
  if (!is_along_rows || !self.is_contiguous() || count == 0 || count * kElementsForEachResult > self.size(-1))
    return false;
  const at::Tensor values = frame.wants(0) ? frame.result(0) : at::Tensor();
  const at::Tensor indices = frame.wants(1) ? frame.result(1) : at::Tensor();
  const int64_t length = self.size(-1), rows = self.numel() / length;
  const auto place_in = [&](const at::Tensor& result, int64_t row, int64_t k) {
    int64_t place = k * result.stride(-1);
    for (int64_t d = result.dim() - 1; d-- > 0; row /= result.size(d)) place += row % result.size(d) * result.stride(d);
    return place;
  };
  const bool wants_largest = arguments[kWantsLargest].toBool();
  const auto* const elements = self.const_data_ptr<float>();
  float* const value_at = values.defined() ? values.mutable_data_ptr<float>() : nullptr;
  int64_t* const index_at = indices.defined() ? indices.mutable_data_ptr<int64_t>() : nullptr;
  const int64_t threads = threads_for(self.numel(), kCandidatesOfAThread);
  share_out(rows, (rows + threads - 1) / threads, [&](int64_t begin, int64_t end) {
    std::vector<Candidate> found;
    for (int64_t row = begin; row < end; ++row) {
      select_best(elements + row * length, length, count, wants_largest, found);
      for (int64_t k = 0; k < count; ++k) {
        if (value_at != nullptr) value_at[place_in(values, row, k)] = found[k].first;
        if (index_at != nullptr) index_at[place_in(indices, row, k)] = found[k].second;
      }
    }
  });
  return true;
}

}  // namespace

const OwnOp kTopK{.profile_name = "braid::topk", .run = run_top_k, .takes = takes_candidates};

}  // namespace braid
