#include <algorithm>
#include <set>

#include "lowering/passes/passes.h"

namespace braid {
namespace {

/// Calls with their epilogues, whose parts will run in no fixed order. So apart from the images that they hand on, none
/// touches a buffer that another writes.
class Chain {
 public:
  explicit Chain(const std::vector<Step>& steps) : steps_(steps) {}

  /// Whether these steps and those of the chain are independent, but for that buffer.
  bool is_apart_from(size_t begin, size_t end, int handed_on) const {
    for (size_t index = begin; index < end; ++index) {
      for (const BufferUse& use : uses_of(steps_[index])) {
        if (use.buffer != handed_on && (use.writes ? used_ : written_).contains(use.buffer)) return false;
      }
    }
    return true;
  }

  void add(size_t begin, size_t end) {
    for (size_t index = begin; index < end; ++index) {
      for (const BufferUse& use : uses_of(steps_[index])) {
        used_.insert(use.buffer);
        if (use.writes) written_.insert(use.buffer);
      }
    }
  }

 private:
  const std::vector<Step>& steps_;
  std::set<int> used_, written_;
};

class CallChainer {
 public:
  CallChainer(Procedure& procedure, const CostModel& costs)
      : procedure_(procedure), steps_(procedure.steps), costs_(costs.chaining), users_(procedure) {}

  void run() {
    std::vector<size_t> order;
    for (size_t index = 0; index < steps_.size();) index = take_chain(index, order);
    std::vector<Step> steps;
    steps.reserve(order.size());
    for (const size_t index : order) steps.push_back(std::move(steps_[index]));
    steps_ = std::move(steps);
  }

 private:
  CallStep* call_by_lines(size_t index) const {
    auto* call = std::get_if<CallStep>(&steps_[index]);
    return call != nullptr && call->routine->may_go_line_by_line(*call) ? call : nullptr;
  }

  size_t end_of_epilogue(size_t index) const {
    const auto* call = std::get_if<CallStep>(&steps_[index]);
    return index + (call != nullptr && call->has_epilogue ? 2 : 1);
  }

  /// The call that alone reads this one's result, as the very image that was written, if that is large.
  std::optional<size_t> call_fed_by(size_t index) const {
    const CallStep* call = call_by_lines(index);
    if (call == nullptr) return std::nullopt;
    const View& image = call->results[0];
    const Buffer& buffer = procedure_.buffers[image.buffer];
    if (buffer.is_live || buffer.predates_run() || buffer.bytes.hint() < costs_.smallest_image_bytes)
      return std::nullopt;
    const size_t end = end_of_epilogue(index);
    const std::vector<size_t>&writers = users_.writers[image.buffer], &readers = users_.readers[image.buffer];
    const auto is_elsewhere = [&](size_t user) { return user < index || user >= end; };
    if (std::ranges::any_of(writers, is_elsewhere) || std::ranges::count_if(readers, is_elsewhere) != 1)
      return std::nullopt;
    // Two threads may compute the same lines, and must not both write them where others can see.
    const auto writes_another = [&](const BufferUse& use) { return use.writes && use.buffer != image.buffer; };
    const CallStep* next = readers.back() >= end ? call_by_lines(readers.back()) : nullptr;
    if (next == nullptr || std::ranges::any_of(uses_of(steps_[end - 1]), writes_another)) return std::nullopt;
    const auto is_the_image = [&](const Operand& operand) { return operand.view.buffer == image.buffer; };
    const bool takes_it_whole = is_the_image(next->operands[0]) &&
                                std::ranges::count_if(next->operands, is_the_image) == 1 &&
                                next->operands[0].view.encode() == image.encode();
    return takes_it_whole ? std::optional(readers.back()) : std::nullopt;
  }

  bool are_small_kernels(size_t begin, size_t end) const {
    return std::ranges::all_of(c10::ArrayRef(steps_).slice(begin, end - begin), [&](const Step& step) {
      const auto* kernel = std::get_if<te::Kernel>(&step);
      return kernel != nullptr && kernel->points() <= costs_.most_points_moved;
    });
  }

  /// Appends the longest chain that starts with this step, after the kernels that lay inside it. Returns where it ends.
  size_t take_chain(size_t index, std::vector<size_t>& order) {
    Chain chain(steps_);
    std::vector<size_t> members;
    while (true) {
      const size_t end = end_of_epilogue(index);
      for (size_t member = index; member < end; ++member) members.push_back(member);
      const std::optional<size_t> next = call_fed_by(index);
      if (!next || !are_small_kernels(end, *next)) break;
      auto& call = std::get<CallStep>(steps_[index]);
      chain.add(index, end);
      if (!chain.is_apart_from(end, end_of_epilogue(*next), call.results[0].buffer)) break;
      call.feeds_next_call = true;
      for (size_t between = end; between < *next; ++between) order.push_back(between);
      index = *next;
    }
    order.insert(order.end(), members.begin(), members.end());
    return members.back() + 1;
  }

  const Procedure& procedure_;
  std::vector<Step>& steps_;
  const CostModel::Chaining& costs_;
  const BufferUsers users_;
};

}  // namespace

void chain_calls(Procedure& procedure, const CostModel& costs) {
  if (procedure.loops.empty()) CallChainer(procedure, costs).run();
}

}  // namespace braid
