#pragma once

#include <ATen/core/Tensor.h>

#include "backend/execute/execution.h"

namespace braid {

/// One run of a call, as its routine sees it. All tensors are backing tensors.
class Frame {
 public:
  Frame(Execution& execution, const CallStep& call, const KernelCall* epilogue)
      : execution_(execution), call_(call), epilogue_(epilogue) {}

  at::Tensor operand(size_t index) const;
  /// The same, but a growing KV cache is returned with its gaps, and so with other strides.
  at::Tensor operand_across_gaps(size_t index) const;
  /// The same, or a copy with the recorded strides if a pass has moved a dense tensor that is only read.
  at::Tensor operand_as_recorded(size_t index) const;
  /// Takes one of the call's own views, of an operand or a result.
  at::Tensor tensor(const View& view) const;
  /// Where the first element of such a view lies in this run.
  void* address(const View& view) const {
    const auto element_bytes = static_cast<int64_t>(c10::elementSize(view.dtype));
    return execution_.address(view.buffer) + view.offset.in(execution_.values()) * element_bytes;
  }

  /// The view's sizes and strides in this run.
  Layout layout_of(const View& view, const Layout* recorded = nullptr) const;

  /// False for a return value that is no new tensor, or that nothing reads.
  bool wants(size_t result) const { return result < call_.results.size() && call_.results[result].buffer >= 0; }
  /// The place of a result, for a routine that can write there.
  at::Tensor result(size_t index) const;
  /// For a routine that makes its own. The tensor's memory is adopted if it is laid out as planned, and copied
  /// otherwise.
  void keep_result(size_t index, const at::Tensor& made) const;

  /// A routine that takes it must apply it to every part of its first result. It does nothing if the call has none.
  Epilogue take_epilogue();
  bool has_given_epilogue() const { return has_given_epilogue_; }

  /// A routine that has ATen do its work says so, for explanations.
  void leave_to_aten() { is_left_to_aten_ = true; }
  bool is_left_to_aten() const { return is_left_to_aten_; }

  /// The trace has the run's scalars, generators and settings.
  const Trace& trace() const { return execution_.trace(); }
  const Call& recorded() const { return *trace().entries[call_.position].call; }
  const CallStep& call() const { return call_; }
  Execution& execution() const { return execution_; }

 private:
  const Layout* recorded_result(size_t index) const;
  at::Tensor tensor_of(const View& view, const Layout* recorded) const;

  Execution& execution_;
  const CallStep& call_;
  const KernelCall* epilogue_;
  bool has_given_epilogue_ = false, is_left_to_aten_ = false;
};

}  // namespace braid
