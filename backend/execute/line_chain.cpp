#include "backend/execute/line_chain.h"

#include <ATen/ceil_div.h>
#include <ATen/record_function.h>

#include <cstring>

#include "backend/execute/frame.h"
#include "backend/target/target.h"
#include "lowering/codegen/cpu/threads.h"
#include "lowering/cores.h"
#include "lowering/stats.h"

namespace braid {
namespace {

/// A band's lines take about kBandBytes. Smaller bands fit the L2 cache better, but were slower on a Zen 4, since each
/// band prepares its weights again. If even one line needs more than kMostBandBytes, the calls run one by one.
constexpr int64_t kBandBytes = 1536 << 10, kMostBandBytes = 2 * kBandBytes;
/// Neighbouring threads both compute the lines at their common boundary. To repay that, each needs this many lines of
/// the last result for itself.
constexpr int64_t kFewestLinesOfAThread = 6;
/// With this many bands for each thread, one more or less is no great imbalance.
constexpr int64_t kBandsThatBalance = 6;

}  // namespace

c10::SmallVector<Lines> LineChain::lines_needed(Lines last) const {
  c10::SmallVector<Lines> needed(links_.size(), last);
  for (size_t k = links_.size() - 1; k > 0; --k) needed[k - 1] = links_[k].call->lines_read(needed[k]);
  return needed;
}

int64_t LineChain::lay_out(int64_t band_lines) {
  band_lines_ = band_lines;
  const int64_t lines = links_.back().call->shape().lines;
  std::vector<int64_t> most(links_.size());
  for (int64_t first = 0; first < lines; first += band_lines) {
    const c10::SmallVector<Lines> needed = lines_needed({first, std::min(first + band_lines, lines)});
    for (size_t k = 0; k < most.size(); ++k) most[k] = std::max(most[k], needed[k].end - needed[k].first);
  }
  offsets_ = {0};
  for (size_t k = 0; k + 1 < links_.size(); ++k)
    offsets_.push_back(offsets_.back() + at::round_up(most[k] * links_[k].call->shape().line_bytes, kCacheLineBytes));
  return offsets_.back();
}

std::optional<LineChain> LineChain::make(std::vector<Link> links, int64_t threads) {
  const LineByLine::Shape last = links.back().call->shape();
  const int64_t lines_of_a_thread = last.images * last.lines / threads;
  if (lines_of_a_thread < kFewestLinesOfAThread) return std::nullopt;
  LineChain chain(std::move(links), threads);
  int64_t bands =
      at::ceil_div(last.lines, std::max<int64_t>(lines_of_a_thread / (threads > 1 ? kBandsThatBalance : 1), 1));
  while (chain.lay_out(at::ceil_div(last.lines, bands)) > kBandBytes && chain.band_lines_ > 1)
    bands = at::ceil_div(last.lines, chain.band_lines_ - 1);
  return chain.offsets_.back() <= kMostBandBytes ? std::optional(std::move(chain)) : std::nullopt;
}

/// One thread's part in a run.
class LineChain::Worker {
 public:
  /// Only the last link's epilogue has all its addresses. Each of the others still needs that of its link's result.
  Worker(const LineChain& chain, c10::ArrayRef<Epilogue> epilogues, void* operand, void* result, char* memory)
      : chain_(chain),
        epilogues_(epilogues),
        operand_(operand),
        result_(result),
        memory_(memory),
        held_(chain.links_.size()) {}

  void run_band(int64_t image, Lines band) {
    if (std::exchange(image_, image) != image) std::ranges::fill(held_, Lines());
    const c10::SmallVector<Lines> needed = chain_.lines_needed(band);
    void* from = operand_;
    for (size_t k = 0; k + 1 < needed.size(); ++k) from = hold_lines(k, needed[k], from);
    chain_.links_.back().call->run_lines(from, result_, image, band, epilogues_.back());
  }

 private:
  /// Makes the wanted lines of a link's result available, reusing those that the previous band left. Returns the
  /// address at which the whole result would start.
  void* hold_lines(size_t link, Lines wanted, void* operand) {
    const LineByLine& call = *chain_.links_[link].call;
    const LineByLine::Shape shape = call.shape();
    char* const start = memory_ + chain_.offsets_[link];
    const Lines before = std::exchange(held_[link], wanted);
    const int64_t kept =
        before.first <= wanted.first ? std::max<int64_t>(std::min(before.end, wanted.end) - wanted.first, 0) : 0;
    if (kept > 0)
      std::memmove(start, start + (wanted.first - before.first) * shape.line_bytes, kept * shape.line_bytes);
    char* const whole = start - (image_ * shape.lines + wanted.first) * shape.line_bytes;
    if (wanted.first + kept < wanted.end)
      call.run_lines(operand, whole, image_, {wanted.first + kept, wanted.end}, epilogues_[link].with_buffer_at(whole));
    return whole;
  }

  const LineChain& chain_;
  c10::ArrayRef<Epilogue> epilogues_;
  void *operand_, *result_;
  char* memory_;
  int64_t image_ = -1;
  /// By link, the lines of that image which are in memory.
  c10::SmallVector<Lines> held_;
};

size_t LineChain::run(Execution& execution) const {
  RECORD_FUNCTION("braid::chain", c10::ArrayRef<const c10::IValue>());
  const std::vector<PlanStep>& steps = execution.plan().steps;
  c10::SmallVector<std::shared_ptr<const void>> operands_held;
  std::vector<Epilogue> epilogues(links_.size());
  void *operand = nullptr, *result = nullptr;
  size_t end = 0;
  for (size_t k = 0; k < links_.size(); ++k) {
    const auto& call = std::get<CallStep>(steps[links_[k].step].action);
    Frame frame(execution, call, nullptr);
    if (k == 0) operand = frame.address(call.operands[0].view);
    if (k + 1 == links_.size()) result = frame.address(call.results[0]);
    operands_held.push_back(links_[k].call->begin(frame));
    end = links_[k].step + 1;
    if (!call.has_epilogue) continue;
    epilogues[k] = execution.as_epilogue(std::get<KernelCall>(steps[end++].action),
                                         k + 1 < links_.size() ? call.results[0].buffer : -1);
    ++stats().epilogues_applied;
  }
  const c10::Storage memory = target().allocate(threads_ * offsets_.back());
  const LineByLine::Shape last = links_.back().call->shape();
  const int64_t bands = at::ceil_div(last.lines, band_lines_);
  std::atomic<int64_t> workers = 0;
  TaskQueue::run(last.images * bands, threads_, [&](const auto& next) {
    Worker worker(*this, epilogues, operand, result,
                  static_cast<char*>(memory.mutable_data()) + workers++ * offsets_.back());
    while (const std::optional<int64_t> task = next()) {
      const int64_t first = *task % bands * band_lines_;
      worker.run_band(*task / bands, {first, std::min(first + band_lines_, last.lines)});
    }
  });
  stats().calls_chained += std::ssize(links_);
  return end;
}

}  // namespace braid
