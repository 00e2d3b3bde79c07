#include "backend/execute/builtin.h"

#include <ATen/ScalarOps.h>

#include <algorithm>
#include <bit>

#include "backend/execute/fixed_places.h"
#include "backend/execute/frame.h"
#include "backend/execute/growing_caches.h"
#include "backend/target/backing.h"

namespace braid {
namespace {

c10::Scalar scalar_from(int64_t bits, c10::ScalarType dtype) {
  if (c10::isFloatingType(dtype)) return std::bit_cast<double>(bits);
  return dtype == c10::kBool ? c10::Scalar(bits != 0) : c10::Scalar(bits);
}

/// Gives each kind of input its value in one run.
struct Binder {
  c10::IValue operator()(const c10::IValue& constant) const { return constant; }
  c10::IValue operator()(TensorRef tensor) const { return operand_at(tensor.operand); }
  c10::IValue operator()(GeneratorRef generator) const { return trace.generators[generator.index]; }
  c10::IValue operator()(AttributeRef attribute) const {
    return trace.entries[attribute.position].call->arguments[attribute.argument].constant;
  }
  c10::IValue operator()(const TensorListRef& list) const {
    if (list.has_optional_elements) return list_of<std::optional<at::Tensor>>(list);
    return list_of<at::Tensor>(list);
  }
  c10::IValue operator()(ScalarRef scalar) const {
    const c10::Scalar number = scalar_from(trace.scalars[scalar.index], scalar.dtype);
    if (scalar.form == ScalarRef::Form::Number) return number;
    at::Tensor tensor = at::detail::scalar_tensor_static(number, scalar.dtype, c10::kCPU);
    if (scalar.form == ScalarRef::Form::WrappedNumber) tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
    return tensor;
  }

  template <class Element>
  c10::List<Element> list_of(const TensorListRef& list) const {
    c10::List<Element> tensors;
    for (const int operand : list.operands) tensors.push_back(operand >= 0 ? operand_at(operand) : Element());
    return tensors;
  }

  const Trace& trace;
  c10::function_ref<at::Tensor(size_t)> operand_at;
};

/// For a call that was recorded under another default dtype. That shows in factories, and where integers give floats.
void spell_out_default_dtype(const Call& call, torch::jit::Stack& arguments) {
  const c10::FunctionSchema& schema = call.op->schema();
  const c10::ScalarType result = call.results.empty() ? c10::ScalarType::Undefined : call.results[0].dtype;
  const std::optional<int> dtype = schema.argumentIndexWithName("dtype");
  if (dtype && call.operands.empty() && !call.results.empty()) arguments[*dtype] = result;

  const auto is_integral = [](const Layout& operand) {
    return c10::isIntegralType(operand.dtype, /*includeBool=*/true);
  };
  const c10::ScalarType common = c10::isFloatingType(call.promoted) ? call.promoted : result;
  const bool promotes = call.op->declared.is_fusible || call.op->handle.hasTag(at::Tag::pointwise);
  if (!promotes || call.writes || !c10::isFloatingType(common) || !std::ranges::all_of(call.operands, is_integral))
    return;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (call.arguments[i].kind == Argument::Kind::Tensor && schema.arguments()[i].name() != "condition")
      arguments[i] = arguments[i].toTensor().to(common);
  }
}

/// Chooses the layout from the image's sizes alone, so that the op's bits are the same whether or not a plan has made
/// the image channels-last.
at::Tensor laid_out_by_its_sizes(const at::Tensor& image) {
  constexpr int64_t kFewestDimsWithABatch = 4, kFewestChannelsWorthLanes = 4;
  if (image.dim() < kFewestDimsWithABatch) return image;
  if (image.size(1) < kFewestChannelsWorthLanes) return image.contiguous();
  const auto format =
      image.dim() == kFewestDimsWithABatch ? c10::MemoryFormat::ChannelsLast : c10::MemoryFormat::ChannelsLast3d;
  // `contiguous` would leave the strides of dimensions of size 1, by which ATen chooses too.
  return image.suggest_memory_format() == format ? image.contiguous(format) : image.clone(format);
}

ScalarRef::Form form_of(const Argument& argument) {
  if (argument.kind == Argument::Kind::Number) return ScalarRef::Form::Number;
  return argument.is_wrapped_number ? ScalarRef::Form::WrappedNumber : ScalarRef::Form::HostTensor;
}

}  // namespace

c10::IValue value_in(const Trace& trace, const Input& input) { return std::visit(Binder{trace, {}}, input); }

std::shared_ptr<const Builtin> Builtin::adding_to_total(bool has_start) const {
  if (has_start) return shared_from_this();
  std::vector<Input> shifted = arguments_;
  for (Input& input : shifted) {
    if (auto* tensor = std::get_if<TensorRef>(&input)) ++tensor->operand;
  }
  return std::make_shared<Builtin>(op_, std::move(shifted));
}

std::shared_ptr<const Builtin> Builtin::reading_across_gaps() const {
  const auto other = std::make_shared<Builtin>(op_, arguments_);
  other->reads_across_gaps_ = true;
  return other;
}

Builtin Builtin::as_recorded(const Trace& trace, int position) {
  using Kind = Argument::Kind;
  const Trace::Entry& entry = trace.entries[position];
  int next_operand = 0;
  auto next_scalar = static_cast<int>(entry.first_scalar);
  std::vector<Input> inputs;
  inputs.reserve(entry.call->arguments.size());
  for (const Argument& argument : entry.call->arguments) {
    switch (argument.kind) {
      case Kind::Constant:
        inputs.emplace_back(argument.constant);
        break;
      case Kind::Tensor:
        inputs.emplace_back(TensorRef{next_operand++});
        break;
      case Kind::Tensors:
      case Kind::OptionalTensors: {
        TensorListRef list{{}, argument.kind == Kind::OptionalTensors};
        for (const bool is_present : argument.is_present) list.operands.push_back(is_present ? next_operand++ : -1);
        inputs.emplace_back(std::move(list));
        break;
      }
      case Kind::Number:
      case Kind::HostTensor:
        inputs.emplace_back(ScalarRef{next_scalar++, argument.dtype, form_of(argument)});
        break;
      case Kind::Generator:
        inputs.push_back(entry.call->is_random ? Input(GeneratorRef{static_cast<int>(entry.generator)})
                                               : c10::IValue());
        break;
    }
  }
  return {*entry.call->op, std::move(inputs)};
}

void Builtin::bind_arguments(const Trace& trace, c10::function_ref<at::Tensor(size_t)> operand_at,
                             torch::jit::Stack& stack) const {
  stack.clear();
  stack.reserve(arguments_.size() + 1);  // and `out`
  for (const Input& input : arguments_) stack.push_back(std::visit(Binder{trace, operand_at}, input));
}

const char* Builtin::capture_obstacle() const {
  if (reads_across_gaps_) return kCacheGrowsInPlace;
  if (!op_.effects.is_capturable) return "it is not known to be safe in a CUDA graph";
  // A host tensor may be copied to the device, which a graph would replay from memory long freed.
  const bool takes_host_tensor = std::ranges::any_of(arguments_, [](const Input& input) {
    const auto* scalar = std::get_if<ScalarRef>(&input);
    return scalar != nullptr && scalar->form != ScalarRef::Form::Number;
  });
  return takes_host_tensor ? "it takes a host tensor" : nullptr;
}

void Builtin::run(Frame& frame) const {
  torch::jit::Stack stack;
  // A plan lays out the tensors of a fusible op for its formula, and ATen's kernel may count on eager's strides.
  const bool needs_recorded_strides = op_.declared.is_fusible && !op_.out_form && !op_.declared.is_in_place;
  const bool has_one_layout = op_.effects.rounds_by_layout && target().device().is_cpu();
  const auto operand_at = [&](size_t k) {
    if (reads_across_gaps_) return frame.operand_across_gaps(k);
    if (has_one_layout) return laid_out_by_its_sizes(frame.operand(k));
    return needs_recorded_strides ? frame.operand_as_recorded(k) : frame.operand(k);
  };
  bind_arguments(frame.trace(), operand_at, stack);
  if (frame.trace().settings.default_dtype != c10::get_default_dtype_as_scalartype())
    spell_out_default_dtype(frame.recorded(), stack);
  if (target().run_whole_op(op_.handle, stack)) return keep_results(frame, stack, op_.effects.is_random);
  frame.leave_to_aten();
  if (op_.out_form && frame.wants(0)) {
    stack.emplace_back(frame.result(0));
    return op_.out_form->callBoxed(stack);
  }
  if (!has_one_layout && write_to_fixed_places(op_, stack, frame)) return;
  if (!op_.effects.dropout_state_on_host.empty() && !frame.execution().is_captured())
    move_dropout_state_to_host(frame, stack);
  // Boxing drops the arguments before it reads a returned tuple of references to them.
  const bool returns_references = op_.schema().returns().size() > 1 && op_.schema().is_mutable();
  const torch::jit::Stack keep_alive = returns_references ? stack : torch::jit::Stack();
  frame.execution().free_spares();  // the op allocates for itself
  const bool is_random = braid::draws_random_numbers(op_, stack);
  if (is_random) {
    call_random_op(op_.handle, stack);
  } else {
    op_.handle.callBoxed(stack);
  }
  keep_results(frame, stack, is_random);
}

void Builtin::move_dropout_state_to_host(const Frame& frame, torch::jit::Stack& stack) const {
  for (size_t i = 0; i < stack.size(); ++i) {
    const auto* tensor = std::get_if<TensorRef>(&arguments_[i]);
    if (tensor == nullptr || !reads_on_host(op_, stack, i)) continue;
    const int buffer = frame.call().operands[tensor->operand].view.buffer;
    stack[i] = on_host(stack[i].toTensor(), frame.execution().host_numbers().at(buffer));
  }
}

void Builtin::keep_results(const Frame& frame, const torch::jit::Stack& results, bool is_random) const {
  for (size_t k = 0; k < results.size(); ++k) {
    if (!frame.wants(k)) continue;
    const View& place = frame.call().results[k];
    const bool is_dropout_state = op_.effects.is_attention() && place.dim() == 0;
    if (is_dropout_state && !is_random) {  // nothing has written it, and nothing will read it
      frame.execution().ensure(place.buffer);
      continue;
    }
    if (is_dropout_state)
      frame.execution().host_numbers().note(frame.trace(), place.buffer, host_number_in(results[k].toTensor()));
    frame.keep_result(k, results[k].toTensor());
  }
}

}  // namespace braid
