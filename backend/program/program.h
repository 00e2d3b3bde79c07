#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/program/gradients.h"
#include "backend/record/kept_trace.h"
#include "backend/record/recorder.h"
#include "backend/trace/trace.h"

namespace braid {

class Capture;

/// Where a tensor lies among a trace's slots. The offset counts elements from the start of the slot's storage.
struct Place {
  int slot = 0;
  Layout layout;
  int64_t offset = 0;
};

/// What one run of a function did, with the sizes and offsets of that run.
struct Recording {
  /// A tensor that the function used without getting it as an input: a parameter, a buffer or a constant.
  struct Captured {
    /// What a call works on: the present gradient of `owner` if there is one, and otherwise `tensor`.
    const at::Tensor& current() const { return owner.defined() && owner.grad().defined() ? owner.grad() : tensor; }

    /// The user's own tensor, so that updates to it are seen.
    at::Tensor tensor;
    Place place;
    /// The leaf whose gradient it was, if any.
    at::Tensor owner = {};
    /// Set if the function's ops depend on it.
    std::optional<bool> requires_grad = {};
  };
  struct Output {
    Place place;
    /// If the function returned an input object itself, that input's number. Otherwise -1.
    int same_as_input = -1;
    /// The same for an object that it has already returned as an earlier output.
    int same_as_output = -1;
    bool is_view = false;
  };
  /// A tensor of another device. Its values are part of the trace, so they must stay those of `copy`.
  struct Foreign {
    at::Tensor tensor, copy;
  };

  c10::ArrayRef<Output> results() const { return c10::ArrayRef(outputs).slice(0, result_count); }

  /// Each slot with `is_input` has at least one input or captured tensor on it, and ops may reach any part of its
  /// storage. Any other slot starts without contents: it is an op's result, or came from `empty`. Slots that no op
  /// touches come last.
  Trace trace;
  std::vector<Place> inputs;
  std::vector<Captured> captured;
  /// The function's results, and then the gradients that it leaves.
  std::vector<Output> outputs;
  size_t result_count = 0;
  std::vector<GradientEffect> gradients;
  std::vector<Foreign> foreign;
  /// Slots that were addressed from the start of their storage, so that their tensors cannot move within it.
  std::vector<int> pinned_slots;
  /// Slots that are written without a new version, as the running statistics of batch norm are.
  std::vector<int> unversioned_slots;
  /// See `ambient_state`.
  int64_t ambient = 0;
  /// The tables that own the trace's calls.
  std::vector<std::shared_ptr<CallTable>> tables;
};

/// A code for the state that steers which ops a function runs: PyTorch's settings, autocast and the choice of
/// attention.
int64_t ambient_state();

/// It is dense, has a storage, and is no subclass or transform's wrapper.
bool is_plain_tensor(const at::Tensor& tensor);
inline bool is_plain_braid_tensor(const at::Tensor& tensor) {
  return tensor.is_privateuseone() && is_plain_tensor(tensor);
}
bool has_tangent(const at::Tensor& tensor);
/// For errors, as in "a tensor on cpu".
std::string describe(const at::Tensor& tensor);
/// Compares two tensors of another device, bit by bit.
bool has_same_values(const at::Tensor& tensor, const at::Tensor& copy);

/// A recording that can be run on other inputs.
class CapturedProgram {
 public:
  explicit CapturedProgram(Recording recording);

  /// Never changes.
  const Recording& recording() const { return recording_; }

  /// Why the recording does not hold for these inputs and the captured tensors as they are now, if it does not.
  std::optional<std::string> why_not(at::TensorList inputs) const;
  /// The leaves that must have no gradient at a call. They had none in the traced run, which therefore does not show
  /// whether the function would add to one or drop it.
  std::vector<at::Tensor> leaves_that_need_no_gradient() const;
  /// Assumes that `why_not` has no objection, and that those leaves have no gradient.
  std::vector<at::Tensor> run(at::TensorList inputs);

 private:
  /// A slot whose storage is the caller's.
  struct External {
    int slot;
    /// The inputs and captured tensors on it, numbered in that order.
    std::vector<size_t> tensors = {};
    /// The bytes that the program reaches, and the size of the widest element among them.
    int64_t begin = INT64_MAX, end = 0, element_size = 1;
    bool is_written = false, is_pinned = false, is_versioned = true;
  };

  const at::Tensor& tensor_at(size_t index, at::TensorList inputs) const;
  const Place& place_at(size_t index) const;
  std::string name_at(size_t index) const;
  int64_t shift_of(size_t index, at::TensorList inputs) const;
  std::optional<std::string> why_not_placed(const External& external, at::TensorList inputs) const;
  std::optional<std::string> why_not_apart(at::TensorList inputs) const;
  void prepare_gradients();
  void assign_gradients(at::TensorList outputs) const;
  std::vector<at::Tensor> run_ops(at::TensorList inputs);
  void execute(at::TensorList inputs, const std::vector<c10::Storage>& fresh);
  std::vector<at::Tensor> make_outputs(at::TensorList inputs, const std::vector<c10::Storage>& fresh) const;
  void append_to(Capture& capture, at::TensorList inputs, const std::vector<c10::Storage>& fresh) const;

  const Recording recording_;
  std::vector<External> externals_;
  /// The slots that are made by a run and outlive it.
  std::vector<int> fresh_slots_;
  /// For each slot, its place in whichever of those two lists has it, or -1.
  std::vector<int> index_of_slot_;
  bool writes_externals_ = false;
  KeptTrace kept_;
};

/// How Python holds a program: torch.ops.braid passes it as a Capsule, a c10::intrusive_ptr<torch::CustomClassHolder>.
struct ProgramHandle final : torch::CustomClassHolder {
  explicit ProgramHandle(std::shared_ptr<CapturedProgram> held) : program(std::move(held)) {}
  std::shared_ptr<CapturedProgram> program;
};

}  // namespace braid
