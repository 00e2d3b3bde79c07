// Programs, for C++ and for Python.

#include <ATen/core/functional.h>
#include <ATen/core/grad_mode.h>

#include "backend/archive/archive.h"
#include "backend/program/capture.h"
#include "backend/program/program_cache.h"
#include "include/braid/program.h"
#include "register/registrations.h"

namespace braid {
namespace {

using Tensors = std::vector<at::Tensor>;
using Numbers = std::vector<c10::Scalar>;

struct CaptureHandle final : torch::CustomClassHolder {
  CaptureHandle(at::TensorList inputs, Capture::Mode mode) : capture(inputs, mode) {}
  Capture capture;
};

template <class Held>
Held& held_by(const c10::IValue& capsule) {
  auto* held = dynamic_cast<Held*>(capsule.toCapsule().get());
  TORCH_CHECK_TYPE(held != nullptr, "braid: this handle is of another kind");
  return *held;
}

template <class Held, class... Arguments>
c10::IValue new_capsule(Arguments&&... arguments) {
  return c10::IValue::make_capsule(c10::make_intrusive<Held>(std::forward<Arguments>(arguments)...));
}

Numbers numbers_in(const c10::IValue& list) {
  return c10::fmap(list.toListRef(), [](const c10::IValue& number) { return number.toScalar(); });
}

/// Returns the capture and the tensors to call the function with. A lenient capture gives way to one in progress.
torch::jit::Stack begin_capture(const torch::jit::Stack& arguments) {
  const bool is_strict = arguments[1].toBool();
  if (!is_strict && Capture::current() != nullptr) return {c10::IValue(), arguments[0]};
  const c10::IValue handle = new_capsule<CaptureHandle>(arguments[0].toTensorVector(),
                                                        is_strict ? Capture::Mode::Strict : Capture::Mode::Lenient);
  return {handle, held_by<CaptureHandle>(handle).capture.inputs()};
}

torch::jit::Stack stop_capture(const torch::jit::Stack& arguments) {
  held_by<CaptureHandle>(arguments[0]).capture.stop();
  return {};
}

/// Before the function begins. `is_fully_seen` promises a call of `note_leaf` for each access to their gradients.
torch::jit::Stack watch_leaves(const torch::jit::Stack& arguments) {
  for (const at::Tensor& leaf : arguments[1].toTensorVector())
    held_by<CaptureHandle>(arguments[0]).capture.note_leaf(leaf, {}, arguments[2].toBool());
  return {};
}

torch::jit::Stack note_leaf(const torch::jit::Stack& arguments) {
  const std::string_view access = arguments[2].toStringView();
  const LeafUse use{.reads_first = access == "read",
                    .clears_first = access == "clear",
                    .accesses = access != "requires_grad",
                    .sets_requires_grad = access == "requires_grad"};
  held_by<CaptureHandle>(arguments[0]).capture.note_leaf(arguments[1].toTensor(), use);
  return {};
}

/// Returns the program, if there is one; the tensors that it holds; the leaves whose gradients it follows; and those of
/// them that must have no gradient at a call.
torch::jit::Stack finish_capture(const torch::jit::Stack& arguments) {
  const std::shared_ptr<CapturedProgram> program =
      held_by<CaptureHandle>(arguments[0]).capture.finish(arguments[1].toTensorVector(), arguments[2].toTensorVector());
  if (!program) return {c10::IValue(), Tensors(), Tensors(), Tensors()};
  Tensors held;
  for (const Recording::Captured& captured : program->recording().captured) held.push_back(captured.tensor);
  for (const Recording::Foreign& foreign : program->recording().foreign) held.push_back(foreign.tensor);
  return {new_capsule<ProgramHandle>(program), held,
          c10::fmap(program->recording().gradients, [](const GradientEffect& effect) { return effect.leaf; }),
          program->leaves_that_need_no_gradient()};
}

void check_inputs(const CapturedProgram& program, at::TensorList inputs) {
  const std::optional<std::string> reason = program.why_not(inputs);
  TORCH_CHECK(!reason, "braid: this program cannot be called, because ", *reason, ". Trace it again");
  for (size_t k = 0; k < inputs.size() && c10::GradMode::is_enabled(); ++k) {
    TORCH_CHECK(!inputs[k].requires_grad(), "braid: input ", k,
                " requires a gradient, and a program computes none. Detach it, or train with "
                "torch.compile(backend=\"braid\")");
  }
}

torch::jit::Stack check_call(const torch::jit::Stack& arguments) {
  check_inputs(*held_by<ProgramHandle>(arguments[0]).program, arguments[1].toTensorVector());
  return {};
}

torch::jit::Stack call_program(const torch::jit::Stack& arguments) {
  return {Program(held_by<ProgramHandle>(arguments[0]).program)(arguments[1].toTensorVector())};
}

torch::jit::Stack is_capturing(const torch::jit::Stack& /*arguments*/) { return {Capture::current() != nullptr}; }

torch::jit::Stack new_program_cache(const torch::jit::Stack& /*arguments*/) { return {new_capsule<ProgramCache>()}; }

/// Returns the results, or None and whether the call is worth capturing.
torch::jit::Stack call_cached_program(const torch::jit::Stack& arguments) {
  const Tensors tensors = arguments[1].toTensorVector();
  const ProgramCache::Found found = held_by<ProgramCache>(arguments[0]).find(tensors, numbers_in(arguments[2]));
  if (!found.entry) return {c10::IValue(), Numbers(), found.should_capture};
  return {found.entry->program->run(tensors), found.entry->numbers, false};
}

torch::jit::Stack cache_program(const torch::jit::Stack& arguments) {
  held_by<ProgramCache>(arguments[0])
      .add(arguments[1].toTensorVector(), numbers_in(arguments[2]),
           {held_by<ProgramHandle>(arguments[3]).program, numbers_in(arguments[4])});
  return {};
}

template <torch::jit::Stack (*kBody)(const torch::jit::Stack&)>
void boxed(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const torch::jit::Stack results = kBody(torch::jit::pop(*stack, op.schema().arguments().size()));
  stack->insert(stack->end(), results.begin(), results.end());
}

template <torch::jit::Stack (*kBody)(const torch::jit::Stack&)>
void define(torch::Library& library, const std::string& name, const char* signature,
            c10::DispatchKey kernel_key = c10::DispatchKey::CompositeImplicitAutograd) {
  library.def((name + signature).c_str());
  library.impl(name.c_str(), kernel_key, torch::CppFunction::makeFromBoxedFunction<&boxed<kBody>>());
  // In inference mode these keys would come first, and replace the tensors with copies.
  for (const c10::DispatchKey key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative})
    library.impl(name.c_str(), key, torch::CppFunction::makeFallthrough());
}

}  // namespace

void define_program_ops(torch::Library& library) {
  define<begin_capture>(library, "_begin_capture", "(Tensor[] inputs, bool is_strict) -> (Capsule?, Tensor[])");
  define<watch_leaves>(library, "_watch_leaves", "(Capsule capture, Tensor[] leaves, bool is_fully_seen) -> ()");
  define<note_leaf>(library, "_note_leaf", "(Capsule capture, Tensor leaf, str access) -> ()");
  define<stop_capture>(library, "_stop_capture", "(Capsule capture) -> ()");
  define<finish_capture>(
      library, "_finish_capture",
      "(Capsule capture, Tensor[] outputs, Tensor[] known) -> (Capsule?, Tensor[], Tensor[], Tensor[])");
  define<is_capturing>(library, "_is_capturing", "() -> bool");
  define<check_call>(library, "_check_call", "(Capsule program, Tensor[] inputs) -> ()");
  // A dispatch mode sees this call, as it would not if the op were an implicit composite.
  define<call_program>(library, "_call_program", "(Capsule program, Tensor[] inputs) -> Tensor[]",
                       c10::DispatchKey::CompositeExplicitAutograd);
  library.impl("_call_program", c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
  define<new_program_cache>(library, "_new_program_cache", "() -> Capsule");
  define<call_cached_program>(library, "_call_cached_program",
                              "(Capsule cache, Tensor[] tensors, Scalar[] numbers) -> (Tensor[]?, Scalar[], bool)");
  define<cache_program>(library, "_cache_program",
                        "(Capsule cache, Tensor[] tensors, Scalar[] numbers, Capsule program, Scalar[] results) -> ()");
}

std::vector<at::Tensor> Program::operator()(at::TensorList inputs) const {
  check_inputs(*captured_, inputs);
  for (const at::Tensor& leaf : captured_->leaves_that_need_no_gradient()) {
    TORCH_CHECK(!leaf.grad().defined(), "braid: this program cannot be called, because a tensor of size ", leaf.sizes(),
                " has a gradient, and had none when the traced backward reached it. A trace cannot see whether the "
                "function drops gradients, so call zero_grad() before each call");
  }
  return captured_->run(inputs);
}

Program trace(const std::function<std::vector<at::Tensor>(at::TensorList)>& function, at::TensorList inputs) {
  const at::NoGradGuard no_grad;
  Capture capture(inputs, Capture::Mode::Strict);
  return Program(capture.finish(function(capture.inputs())));
}

void Program::save(const std::string& path) const {
  save_archive(captured_->recording(), plain_forward(captured_->recording()), {}, path);
}

}  // namespace braid
