#include <algorithm>

#include "lowering/passes/lifetimes.h"
#include "lowering/passes/substitute.h"
#include "lowering/streaming/streaming.h"

namespace braid {
namespace {

/// Takes h = x @ w, t = tanh(h) and g = h * t, all three of which backward reads. The stages are visited from the last:
/// g is computed again before its late reader, from h and t. That makes one more late reader of t, before which t is
/// computed again from h. Only h is left to be kept.
class ActivationRepeater {
 public:
  ActivationRepeater(Procedure& procedure, const CostModel& costs, size_t peak_step)
      : procedure_(procedure),
        costs_(costs),
        peak_step_(peak_step),
        users_(procedure),
        copies_before_(procedure.steps.size()),
        series_(procedure.buffers.size()) {}

  void run() {
    for (size_t index = peak_step_; index-- > 0;) {
      if (const std::optional<size_t> reader = place_to_repeat(index)) repeat(index, *reader);
    }
    std::vector<Step> steps;
    for (size_t index = 0; index < procedure_.steps.size(); ++index) {
      std::move(copies_before_[index].rbegin(), copies_before_[index].rend(), std::back_inserter(steps));
      steps.push_back(std::move(procedure_.steps[index]));
    }
    procedure_.steps = std::move(steps);
  }

 private:
  static int result_of(const te::Kernel& stage) { return stage.accesses[stage.stores[0].access].buffer; }

  /// The first reader after the peak, if the stage is worth repeating there.
  std::optional<size_t> place_to_repeat(size_t index) const {
    const CostModel::Recomputing& limits = costs_.recomputing;
    const auto* stage = std::get_if<te::Kernel>(&procedure_.steps[index]);
    if (stage == nullptr || stage->reduces()) return std::nullopt;
    const int buffer = result_of(*stage);
    const Buffer& facts = procedure_.buffers[buffer];
    if (facts.is_input || facts.is_live || facts.bytes.hint() < limits.smallest_activation_bytes ||
        users_.writers[buffer].size() != 1 || series_[buffer] >= limits.longest_series) {
      return std::nullopt;
    }
    const std::vector<size_t>& readers = users_.readers[buffer];
    const auto late = std::ranges::upper_bound(readers, peak_step_);
    if (late == readers.end() || readers.front() <= index) return std::nullopt;
    const size_t last_early_use = late == readers.begin() ? index : late[-1];
    const bool pays = *late - last_early_use >= limits.fewest_idle_steps &&
                      ProducerCost(*stage, costs_).compute <= limits.activation_compute &&
                      static_cast<double>(bytes_kept_instead(*stage)) <=
                          limits.most_share_kept_instead * static_cast<double>(facts.bytes.hint());
    return pays && !users_.sources_change(*stage, index, *late) ? std::optional(*late) : std::nullopt;
  }

  /// Of the sources that would otherwise be gone by the peak.
  int64_t bytes_kept_instead(const te::Kernel& stage) const {
    int64_t bytes = 0;
    for (const te::Access& access : stage.accesses) {
      if (access.buffer < 0 || procedure_.buffers[access.buffer].is_live) continue;
      if (users_.readers[access.buffer].back() <= peak_step_) bytes += procedure_.buffers[access.buffer].bytes.hint();
    }
    return bytes;
  }

  void repeat(size_t index, size_t first_reader) {
    Step copy = procedure_.steps[index];
    const int buffer = result_of(std::get<te::Kernel>(copy));
    for (const BufferUse& use : uses_of(copy)) {
      if (use.writes) continue;
      std::vector<size_t>& readers = users_.readers[use.buffer];
      readers.insert(std::ranges::upper_bound(readers, first_reader), first_reader);
      series_[use.buffer] = std::max(series_[use.buffer], series_[buffer] + 1);
    }
    copies_before_[first_reader].push_back(std::move(copy));
    const int second = procedure_.add_buffer_like(buffer, procedure_.buffers[buffer].bytes);
    for (const size_t reader : users_.readers[buffer]) {
      if (reader < first_reader) continue;
      replace_buffer(procedure_.steps[reader], buffer, second);
      for (Step& other : copies_before_[reader]) replace_buffer(other, buffer, second);
    }
  }

  Procedure& procedure_;
  const CostModel& costs_;
  size_t peak_step_;
  /// A copy counts as part of the step that it comes before.
  BufferUsers users_;
  /// The last to run first.
  std::vector<std::vector<Step>> copies_before_;
  /// By buffer, how many copies already depend on it, one through the other.
  std::vector<int> series_;
};

}  // namespace

void recompute_activations(Procedure& procedure, const CostModel& costs) {
  const Peak peak = peak_of(procedure);
  if (peak.bytes >= costs.recomputing.peak_worth_lowering) ActivationRepeater(procedure, costs, peak.step).run();
}

}  // namespace braid
