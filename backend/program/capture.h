#pragma once

#include <ATen/record_function.h>

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "backend/program/program.h"
#include "backend/record/watcher.h"

namespace braid {

/// Watches one thread while a function runs there as usual, and keeps a trace of its own of all the ops, whether they
/// were deferred or ran at once.
class Capture final : public Watcher {
 public:
  enum class Mode : uint8_t {
    /// An action that a program could not repeat raises an error where it happens.
    Strict,
    /// Such an action only ends the capture, and the function goes on.
    Lenient,
  };
  struct Operand {
    const c10::Storage* storage;
    int64_t offset;
  };

  Capture(at::TensorList inputs, Mode mode);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() { stop(); }

  static Capture* current() { return static_cast<Capture*>(current_); }

  /// The tensors to call the function with. A strict capture gives aliases of the inputs, so that it can tell an input
  /// from the same tensor reached in another way.
  const std::vector<at::Tensor>& inputs() const { return inputs_; }

  /// Ends the watch, on the thread that began it.
  void stop();
  /// Null if the run cannot be repeated, which a strict capture raises. `known` are tensors that the function may have
  /// used through an alias that no op made, such as `.data`.
  std::shared_ptr<CapturedProgram> finish(at::TensorList results, at::TensorList known = {});

  void keep(const std::shared_ptr<CallTable>& table) override;
  /// `results` are the storages of the call's fresh results.
  void append(const Call& call, c10::ArrayRef<Operand> operands, c10::IntArrayRef scalars,
              const at::Generator* generator, c10::ArrayRef<const c10::Storage*> results);
  void append(const Call& call, const Signature& signature, c10::ArrayRef<c10::IValue> returned) override;
  at::Tensor constant_of(const at::Tensor& foreign) override;
  void expect_draw(const c10::GeneratorImpl* generator) override;

  /// The function hands a tensor to an op, or gets one from it.
  void note_argument(const at::Tensor& tensor);
  void note_result(const at::Tensor& tensor);
  /// Notes a use of a leaf tensor that no op shows, such as an access to `.grad`. Anything but a leaf from outside the
  /// function is ignored. With `is_fully_seen`, the caller promises before the function begins to note every access to
  /// the gradient.
  void note_leaf(const at::Tensor& tensor, const LeafUse& use, bool is_fully_seen = false);
  /// Notes that the function uses an absolute offset into the storage, so its tensors cannot move within it.
  void pin(const c10::Storage& storage);

  void refuse(const std::string& what) override;

 private:
  /// A tensor that no op of the function made, as it was when first used.
  struct Outsider {
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
    Layout layout;
    int64_t offset = 0;
    const void* token = nullptr;
    std::optional<int64_t> version;
    at::Tensor foreign_copy;
  };

  static std::unique_ptr<at::ObserverContext> before_op(const at::RecordFunction& op);
  static void after_op(const at::RecordFunction& op, at::ObserverContext* context);

  void note_backward(const at::RecordFunction& step);
  bool is_outside_leaf(const at::Tensor& tensor) const;
  /// For where nothing may be thrown: `finish` reports it.
  void note_refusal(const std::string& what);
  void raise_refusal() const;
  /// Notes a refusal if something other than the ops has set the default generator.
  void check_default_generator();
  bool is_new(const at::Tensor& tensor);
  bool is_external(const void* token) const;
  int add_slot(const c10::Storage& storage, bool is_input);
  int slot_of(const c10::Storage& storage);
  Place place_of(const at::Tensor& tensor);
  void bind_outsiders();
  void bind_output(at::TensorList outputs, size_t index);
  void bind_bare_storages(at::TensorList known);
  std::vector<bool> written_slots() const;
  void bind_gradients(c10::ArrayRef<LeafWatch::Leaf> leaves);
  void bind_requires_grad();

  Mode mode_;
  std::vector<at::Tensor> inputs_;
  Recording recording_;
  std::optional<std::string> refusal_;
  std::optional<at::CallbackHandle> observer_;
  /// How many ATen ops are in progress. Only the outermost are the function's own.
  int depth_ = 0;
  bool had_grad_mode_;
  /// The default generator's state after the last random op, if the host shares it and the capture is strict.
  at::Tensor generator_state_;
  /// Tokens only grow, so a storage with a smaller one is older than the capture.
  const void* first_token_;
  std::unordered_map<const void*, int> slots_;
  std::unordered_set<const void*> constants_, pinned_;
  /// For each external slot that an op uses, its whole storage.
  std::map<int, at::Tensor> storages_;
  std::vector<Outsider> outsiders_;
  /// Only a strict capture fills it. The callers of lenient ones handle autograd themselves.
  LeafWatch leaves_;
  bool ran_backward_ = false;
  /// The tensors that ops of the function made.
  std::unordered_set<const c10::TensorImpl*> made_;
  /// Weak references keep the addresses from being used again.
  std::unordered_map<const c10::TensorImpl*, c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> seen_;
};

}  // namespace braid
