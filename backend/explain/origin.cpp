#include "backend/explain/origin.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <deque>
#include <optional>

#include "backend/explain/python_stack.h"

namespace braid {
namespace {

/// Where one thread made its autograd nodes. Autograd numbers a thread's nodes in order, and makes an op's node just
/// before Braid sees the op. The nodes of views, which Braid does not see, count as those of the next op.
class NodeOrigins {
 public:
  void note_new_nodes(const Origin& origin) {
    const uint64_t end = at::sequence_number::peek();
    if (!next_ || *next_ < end) {
      if (ranges_.size() == kMostRanges) ranges_.pop_front();
      if (end > 0) ranges_.push_back({next_.value_or(end - 1), end, origin});
    }
    next_ = end;
  }

  void skip_earlier_nodes() { next_.reset(); }

  std::optional<Origin> find(const torch::autograd::Node& node) const {
    if (node.thread_id() != at::RecordFunction::currentThreadId()) return std::nullopt;
    const auto range = std::ranges::upper_bound(ranges_, node.sequence_nr(), {}, &Range::end);
    if (range == ranges_.end() || node.sequence_nr() < range->begin) return std::nullopt;
    return range->origin;
  }

 private:
  /// Far more ops than a forward pass has, in 16 MiB.
  static constexpr size_t kMostRanges = 1 << 18;

  struct Range {
    uint64_t begin, end;
    Origin origin;
  };
  std::deque<Range> ranges_;
  /// The number of the first node that has no origin yet.
  std::optional<uint64_t> next_;
};
thread_local NodeOrigins node_origins;

struct BackwardCall {
  int graph_task = -1;
  Origin origin;
};
thread_local BackwardCall last_backward;

Origin origin_in_backward(int graph_task) {
  if (graph_task != last_backward.graph_task) last_backward = {graph_task, read_python_stack(Frames::OutsideBackward)};
  if (read_python_stack(Frames::InsideBackward).line.file != nullptr) return read_python_stack(Frames::All);
  const std::shared_ptr<torch::autograd::Node> node = torch::autograd::get_current_node();
  std::optional<Origin> forward = node ? node_origins.find(*node) : std::nullopt;
  if (!forward) return last_backward.origin;
  forward->is_gradient = true;
  return *forward;
}

}  // namespace

Origin current_origin() {
  const int graph_task = torch::autograd::get_current_graph_task_id();
  const Origin origin = graph_task < 0 ? read_python_stack(Frames::All) : origin_in_backward(graph_task);
  node_origins.note_new_nodes(origin);
  return origin;
}

Origin origin_of_last_backward() { return last_backward.origin; }

void skip_earlier_autograd_nodes() { node_origins.skip_earlier_nodes(); }

}  // namespace braid
