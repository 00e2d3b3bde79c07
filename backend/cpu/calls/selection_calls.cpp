// The few largest or smallest elements of long rows.

#include <cmath>

#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/calls/own_kernels.h"
#include "backend/cpu/products/matrices.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// With this many elements for each that is wanted, ATen too goes through a row once with a heap, and breaks ties
/// alike.
constexpr int64_t kElementsForEachResult = 64;
/// A thread with fewer elements to look at is not worth waking.
constexpr int64_t kCandidatesOfAThread = 1 << 15;

using Candidate = std::pair<float, int64_t>;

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

/// Where the rows along a view's last dimension start, and the distance between their elements.
struct Rows {
  Rows(const View* view, c10::IntArrayRef values) {
    if (view == nullptr) return;
    for (int64_t d = 0; d + 1 < view->dim(); ++d)
      starts.add_inner({view->sizes[d].in(values), view->strides[d].in(values)});
    step = view->strides.back().in(values);
  }
  int64_t place(int64_t row, int64_t k) const { return starts.offset_of(row) + k * step; }

  Walk starts;
  int64_t step = 0;
};

class PreparedSelection final : public OwnCall {
 public:
  PreparedSelection(const calls::Selection& call, c10::IntArrayRef values)
      : OwnCall("braid::topk"),
        call_(call),
        input_(&call.input, values),
        values_(call.values, values),
        positions_(call.positions, values),
        length_(call.input.sizes.back().in(values)),
        count_(call.count().in(values)),
        threads_(threads_for(input_.starts.size() * length_, kCandidatesOfAThread)) {
    threading = threading_of(std::min(threads_, input_.starts.size()));
  }

 private:
  bool compute(Frame& frame) override {
    const auto address_of = [&](const View* view) { return view != nullptr ? frame.address(*view) : nullptr; };
    const auto* const elements = static_cast<const float*>(frame.address(call_.input));
    auto* const value_at = static_cast<float*>(address_of(call_.values));
    auto* const position_at = static_cast<int64_t*>(address_of(call_.positions));
    share_out(input_.starts.size(), threads_, [&](int64_t begin, int64_t end) {
      std::vector<Candidate> found;
      for (int64_t row = begin; row < end; ++row) {
        select_best(elements + input_.place(row, 0), length_, count_, call_.wants_largest, found);
        for (int64_t k = 0; k < count_; ++k) {
          if (value_at != nullptr) value_at[values_.place(row, k)] = found[k].first;
          if (position_at != nullptr) position_at[positions_.place(row, k)] = found[k].second;
        }
      }
    });
    return true;
  }

  const calls::Selection call_;
  const Rows input_, values_, positions_;
  const int64_t length_, count_, threads_;
};

class OwnSelections final : public OwnKernels<calls::Selection> {
 public:
  bool accepts(const calls::Selection& call) const override {
    return call.input.dtype == c10::kFloat && call.dim == call.input.dim() - 1 &&
           are_plain({&call.input, call.values, call.positions});
  }

  std::unique_ptr<PreparedCall> prepare(const calls::Selection& call, c10::IntArrayRef values) const override {
    const bool suits = call.input.strides.back().in(values) == 1 &&
                       call.count().in(values)*kElementsForEachResult <= call.input.sizes.back().in(values);
    return suits ? std::make_unique<PreparedSelection>(call, values) : nullptr;
  }
};

}  // namespace

void add_selections(Implementations& implementations) { implementations.add(std::make_shared<OwnSelections>()); }

}  // namespace braid
