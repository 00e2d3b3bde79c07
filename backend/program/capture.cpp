#include "backend/program/capture.h"

#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <algorithm>

#include "backend/record/generator.h"
#include "backend/record/knowledge.h"
#include "backend/record/sparse_parts.h"
#include "backend/storage/recorder_lock.h"
#include "backend/target/backing.h"
#include "backend/trace/invariants.h"
#include "ops/tensor_lists.h"

namespace braid {
namespace {

/// Null for a storage of no bytes.
const void* token_of(const c10::Storage& storage) { return storage.data(); }

std::optional<int64_t> version_of(const at::Tensor& tensor) {
  return tensor.is_inference() ? std::nullopt : std::optional(tensor._version());
}

bool has_contents(const at::Tensor& tensor) {
  const RecorderLock lock;
  const LazyBuffer& buffer = buffer_of(*tensor.unsafeGetTensorImpl());
  return buffer.backing || !buffer.claims.empty();
}

c10::ArrayRef<c10::IValue> arguments_of(const at::RecordFunction& op) {
  const c10::IValue* first = op.inputs().data();
  return c10::ArrayRef(first, op.inputs().size());
}

/// The tensor whose storage the op addresses from its start, if there is one.
const at::Tensor* addressed_absolutely(const at::RecordFunction& op) {
  const std::string_view name = op.name();
  const c10::ArrayRef<c10::IValue> arguments = arguments_of(op);
  if (name.starts_with("aten::as_strided") && !arguments.back().isNone()) return &arguments[0].toTensor();
  const bool sets_window = name == "aten::set_" && arguments.size() > 2 && arguments[1].isTensor();
  return sets_window ? &arguments[1].toTensor() : nullptr;
}

at::Tensor default_generator_state() {
  const Watcher::Pause pause;
  const BackingScope scope;
  return default_backing_generator().get_state();
}

bool draws_elsewhere(const at::RecordFunction& op) {
  if (op.outputs().empty() || !op.outputs()[0].isTensor() || op.outputs()[0].toTensor().is_privateuseone())
    return false;
  return c10::Dispatcher::singleton().findSchema(op.operator_name().value())->hasTag(at::Tag::nondeterministic_seeded);
}

}  // namespace

Capture::Capture(at::TensorList inputs, Mode mode)
    : mode_(mode), had_grad_mode_(c10::GradMode::is_enabled()), first_token_(allocate_lazy(1).get()) {
  TORCH_CHECK(current_ == nullptr, "braid: a function that is being traced cannot start another trace");
  for (size_t k = 0; k < inputs.size(); ++k) {
    TORCH_CHECK(is_plain_braid_tensor(inputs[k]),
                "braid: a program takes plain tensors on the braid device, and input ", k, " is ", describe(inputs[k]));
    const auto first = static_cast<size_t>(
        std::ranges::find_if(inputs, [&](const at::Tensor& input) { return input.is_same(inputs[k]); }) -
        inputs.begin());
    const bool is_repeated = first < k;
    if (is_repeated) {
      inputs_.push_back(inputs_[first]);
    } else {
      inputs_.push_back(mode == Mode::Strict ? inputs[k].detach() : inputs[k]);
    }
    note_argument(inputs_.back());
  }
  recording_.trace.settings = Settings::current();
  recording_.ambient = ambient_state();
  if (mode == Mode::Strict && draws_at_the_call(nullptr)) generator_state_ = default_generator_state();
  // A cached cast would hide the weight that it was made from.
  at::autocast::clear_cache();
  // Backward has to run where it is watched.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  observer_ = at::addThreadLocalCallback(at::RecordFunctionCallback(&before_op, &after_op)
                                             .needsInputs(true)
                                             .needsOutputs(true)
                                             .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}));
  current_ = this;
}

void Capture::stop() {
  if (!observer_) return;
  current_ = nullptr;
  at::removeCallback(*std::exchange(observer_, std::nullopt));
  if (!recording_.trace.generators.empty()) check_default_generator();
  if (ambient_state() != recording_.ambient || c10::GradMode::is_enabled() != had_grad_mode_)
    note_refusal("leaves autograd, autocast or another of PyTorch's settings changed");
}

// Kernels see storages and the views that composite ops make. Only an observer sees the user's own tensors.
std::unique_ptr<at::ObserverContext> Capture::before_op(const at::RecordFunction& op) {
  Capture* capture = current();
  if (capture != nullptr && op.scope() == at::RecordScope::BACKWARD_FUNCTION) capture->note_backward(op);
  if (capture == nullptr || !std::string_view(op.name()).starts_with("aten::") || !op.operator_name()) return nullptr;
  if (capture->depth_++ == 0) {
    for_each_tensor(arguments_of(op), [&](const at::Tensor& tensor) { capture->note_argument(tensor); });
    const at::Tensor* addressed = addressed_absolutely(op);
    if (addressed != nullptr && is_plain_braid_tensor(*addressed)) capture->pin(addressed->storage());
  }
  struct Counted final : at::ObserverContext {};
  return std::make_unique<Counted>();
}

void Capture::after_op(const at::RecordFunction& op, at::ObserverContext* context) {
  Capture* capture = current();
  if (capture == nullptr || context == nullptr || --capture->depth_ > 0) return;
  for_each_tensor(op.outputs(), [&](const at::Tensor& tensor) { capture->note_result(tensor); });
  if (draws_elsewhere(op)) capture->note_refusal(c10::str("draws random numbers on another device, in ", op.name()));
}

bool Capture::is_new(const at::Tensor& tensor) {
  return seen_.try_emplace(tensor.unsafeGetTensorImpl(), tensor.getIntrusivePtr()).second;
}

void Capture::note_result(const at::Tensor& tensor) {
  if (is_new(tensor)) made_.insert(tensor.unsafeGetTensorImpl());
}

bool Capture::is_outside_leaf(const at::Tensor& tensor) const {
  if (mode_ != Mode::Strict || !is_plain_braid_tensor(tensor) || !tensor.is_leaf()) return false;
  const auto is_it = [&](const at::Tensor& input) { return input.is_same(tensor); };
  const bool is_older = tensor.storage().nbytes() == 0 || is_external(token_of(tensor.storage()));
  return is_older && !made_.contains(tensor.unsafeGetTensorImpl()) && std::ranges::none_of(inputs_, is_it);
}

void Capture::note_leaf(const at::Tensor& tensor, const LeafUse& use, bool is_fully_seen) {
  if (is_outside_leaf(tensor)) leaves_.note(tensor, use, is_fully_seen);
}

void Capture::note_backward(const at::RecordFunction& step) {
  ran_backward_ = true;
  const auto node = torch::autograd::get_current_node();
  const auto* accumulation = dynamic_cast<const torch::autograd::AccumulateGrad*>(node.get());
  // The engine also reports each node that it visits, under a longer name, whether or not it then runs it.
  if (accumulation != nullptr && node->name() == step.name() && is_outside_leaf(accumulation->variable))
    leaves_.note_accumulation(accumulation->variable);
}

void Capture::note_argument(const at::Tensor& tensor) {
  if (refusal_ || tensor.unsafeGetTensorImpl()->is_wrapped_number() || !is_new(tensor)) return;
  Outsider outsider{decltype(Outsider::tensor)(tensor.getIntrusivePtr())};
  if (is_plain_braid_tensor(tensor)) {
    outsider.token = token_of(tensor.storage());
    outsider.version = version_of(tensor);
    if (tensor.requires_grad()) note_leaf(tensor, {});
    if (outsider.token != nullptr && !is_external(outsider.token)) {
      if (!slots_.contains(outsider.token) && has_contents(tensor)) note_refusal("uses the work of another thread");
      return;
    }
  } else if (!tensor.is_privateuseone() && !tensor.is_meta() && is_plain_tensor(tensor)) {
    const Pause pause;
    const BackingScope scope;
    outsider.foreign_copy = tensor.clone();
  } else {
    // A write can give it other indices and values, and a program would go on reading the old ones.
    if (tensor.is_privateuseone() && has_sparse_layout(tensor)) note_refusal("uses a sparse tensor");
    return;
  }
  outsider.layout = Layout::of(tensor);
  outsider.offset = tensor.storage_offset();
  outsiders_.push_back(std::move(outsider));
}

void Capture::pin(const c10::Storage& storage) { pinned_.insert(token_of(storage)); }

void Capture::note_refusal(const std::string& what) {
  if (!refusal_) refusal_ = what;
}

void Capture::raise_refusal() const {
  TORCH_CHECK(!refusal_ || mode_ == Mode::Lenient, "braid: this function cannot be traced, because it ", *refusal_,
              ". Move that out of it, or use torch.compile(backend=\"braid\"), which runs such parts as usual");
}

void Capture::refuse(const std::string& what) {
  note_refusal(what);
  raise_refusal();
}

bool Capture::is_external(const void* token) const {
  return token != nullptr && (std::less()(token, first_token_) || constants_.contains(token));
}

int Capture::add_slot(const c10::Storage& storage, bool is_input) {
  std::vector<Trace::Slot>& slots = recording_.trace.slots;
  if (token_of(storage) != nullptr) slots_[token_of(storage)] = static_cast<int>(slots.size());
  slots.push_back({static_cast<int64_t>(storage.nbytes()), is_input, /*is_live=*/is_input});
  return static_cast<int>(slots.size()) - 1;
}

/// A storage of no bytes carries nothing from op to op, so each use of one gets a slot of its own.
int Capture::slot_of(const c10::Storage& storage) {
  const auto found = slots_.find(token_of(storage));
  return found != slots_.end() ? found->second : add_slot(storage, is_external(token_of(storage)));
}

Place Capture::place_of(const at::Tensor& tensor) {
  return {slot_of(tensor.storage()), Layout::of(tensor), tensor.storage_offset()};
}

void Capture::append(const Call& call, c10::ArrayRef<Operand> operands, c10::IntArrayRef scalars,
                     const at::Generator* generator, c10::ArrayRef<const c10::Storage*> results) {
  Trace& trace = recording_.trace;
  if (trace.settings != Settings::current()) refuse("changes PyTorch's settings for precision, determinism or dtype");
  if (refusal_) return;
  const Trace::Entry entry = trace.begin_entry(call);
  for (size_t k = 0; k < operands.size(); ++k) {
    const c10::Storage& storage = *operands[k].storage;
    const int slot = slot_of(storage);
    trace.add_operand(slot, operands[k].offset);
    if (!trace.slots[slot].is_input || storages_.contains(slot)) continue;
    const c10::ScalarType dtype = call.operands[k].dtype;
    const auto elements = static_cast<int64_t>(storage.nbytes() / c10::elementSize(dtype));
    storages_.emplace(slot, tensor_on(storage, {dtype, {elements}, {1}}, 0));
  }
  trace.scalars.insert(trace.scalars.end(), scalars.begin(), scalars.end());
  if (generator != nullptr) trace.generators.push_back(*generator);
  if (generator != nullptr && generator_state_.defined()) generator_state_ = default_generator_state();
  for (size_t k = 0; k < results.size(); ++k) trace.slots[add_slot(*results[k], false)].bytes = call.result_bytes[k];
  trace.end_entry(entry);
}

void Capture::append(const Call& call, const Signature& signature, c10::ArrayRef<c10::IValue> returned) {
  c10::SmallVector<Operand, 8> operands;
  for (const c10::TensorImpl* tensor : signature.tensors)
    operands.push_back({&tensor->unsafe_storage(), tensor->storage_offset()});
  c10::SmallVector<const c10::Storage*, 3> results;
  for (size_t k = 0; k < call.returns.size(); ++k) {
    if (call.returns[k].kind == Return::Kind::Fresh) results.push_back(&returned[k].toTensor().storage());
  }
  append(call, operands, signature.scalars, call.is_random ? &backing_generator(signature.generator) : nullptr,
         results);
}

void Capture::check_default_generator() {
  if (generator_state_.defined() && !has_same_values(default_generator_state(), generator_state_))
    note_refusal("sets the state of the default generator, or another thread draws from that meanwhile");
}

void Capture::expect_draw(const c10::GeneratorImpl* generator) {
  if (generator != nullptr && generator->device().type() != kBraid)
    note_refusal("draws from a generator of another device, whose seeding a program would miss");
  check_default_generator();
  raise_refusal();
}

void Capture::keep(const std::shared_ptr<CallTable>& table) {
  if (std::ranges::count(recording_.tables, table) == 0) recording_.tables.push_back(table);
}

at::Tensor Capture::constant_of(const at::Tensor& foreign) {
  const Pause pause;
  const BackingScope scope;
  at::Tensor constant = foreign.to(foreign.options().device(braid_device()));
  constants_.insert(token_of(constant.storage()));
  return constant;
}

/// Adds the outside tensors that the function used to the recording. Those that are gone by now were temporaries.
void Capture::bind_outsiders() {
  const Trace& trace = recording_.trace;
  std::unordered_set<const c10::TensorImpl*> inputs;
  for (const at::Tensor& input : inputs_) inputs.insert(input.unsafeGetTensorImpl());
  std::unordered_set<int> versioned;
  for (const Outsider& outsider : outsiders_) {
    const at::Tensor tensor(outsider.tensor.lock());
    if (!tensor.defined()) continue;
    if (outsider.foreign_copy.defined()) {
      if (!has_same_values(tensor, outsider.foreign_copy))
        refuse(c10::str("changes a tensor on ", tensor.device(), " in place"));
      recording_.foreign.push_back({tensor, outsider.foreign_copy});
      continue;
    }
    if (!is_plain_braid_tensor(tensor) || Layout::of(tensor) != outsider.layout ||
        tensor.storage_offset() != outsider.offset || token_of(tensor.storage()) != outsider.token) {
      return refuse("changes the shape or the storage of a tensor that it did not make");
    }
    if (outsider.token != nullptr && (!outsider.version || outsider.version != version_of(tensor)))
      versioned.insert(slot_of(tensor.storage()));
    if (!inputs.contains(tensor.unsafeGetTensorImpl())) recording_.captured.push_back({tensor, place_of(tensor)});
  }
  for (int slot = 0; slot < std::ssize(trace.slots); ++slot) {
    if (trace.slots[slot].is_input && !versioned.contains(slot)) recording_.unversioned_slots.push_back(slot);
  }
}

void Capture::bind_output(at::TensorList outputs, size_t index) {
  const at::Tensor& tensor = outputs[index];
  const auto index_in = [&](at::TensorList tensors) {
    const auto found = std::ranges::find_if(tensors, [&](const at::Tensor& other) { return other.is_same(tensor); });
    return found == tensors.end() ? -1 : static_cast<int>(found - tensors.begin());
  };
  Recording::Output output{place_of(tensor), index_in(inputs_), index_in(outputs.slice(0, index)), tensor.is_view()};
  Trace::Slot& slot = recording_.trace.slots[output.place.slot];
  if (mode_ == Mode::Lenient && !slot.is_input && output.same_as_input < 0 && tensor.requires_grad())
    refuse("returns a tensor that requires a gradient");
  slot.is_live = true;
  if (slot.is_input) storages_.try_emplace(output.place.slot, tensor.detach());
  recording_.outputs.push_back(std::move(output));
}

/// Gives a tensor to each external slot that has none yet: the user's if it is known, or else one of our own.
void Capture::bind_bare_storages(at::TensorList known) {
  std::map<int, at::Tensor> bare = storages_;
  for (const Place& input : recording_.inputs) bare.erase(input.slot);
  for (const Recording::Captured& captured : recording_.captured) bare.erase(captured.place.slot);
  for (const at::Tensor& tensor : known) {
    const auto found = is_plain_braid_tensor(tensor) ? slots_.find(token_of(tensor.storage())) : slots_.end();
    if (found != slots_.end() && bare.erase(found->second) > 0)
      recording_.captured.push_back({tensor, place_of(tensor)});
  }
  for (const auto& [slot, tensor] : bare) recording_.captured.push_back({tensor, place_of(tensor)});
}

std::vector<bool> Capture::written_slots() const {
  const Trace& trace = recording_.trace;
  std::vector<bool> is_written(trace.slots.size());
  for (const Trace::Entry& entry : trace.entries) {
    for (size_t k = 0; k < entry.call->operands.size(); ++k) {
      if (entry.call->is_written[k]) is_written[trace.operands_of(entry)[k].slot] = true;
    }
  }
  return is_written;
}

/// The gradients that the function left follow its results among the outputs, in the order of the leaves.
void Capture::bind_gradients(c10::ArrayRef<LeafWatch::Leaf> leaves) {
  std::unordered_map<const c10::TensorImpl*, size_t> used_by_ops;
  std::map<int, int> tensors_on_slot;
  for (const Place& input : recording_.inputs) ++tensors_on_slot[input.slot];
  for (size_t k = 0; k < recording_.captured.size(); ++k) {
    const Recording::Captured& captured = recording_.captured[k];
    ++tensors_on_slot[captured.place.slot];
    if (storages_.contains(captured.place.slot)) used_by_ops.emplace(captured.tensor.unsafeGetTensorImpl(), k);
  }
  size_t next_output = recording_.result_count;
  for (const LeafWatch::Leaf& leaf : leaves) {
    GradientEffect effect{leaf.tensor, leaf.use};
    effect.assigns = leaf.has_new_gradient() || leaf.is_cleared();
    if (leaf.has_new_gradient()) effect.output = static_cast<int>(next_output++);
    if (const auto used = used_by_ops.find(leaf.found.unsafeGetTensorImpl()); used != used_by_ops.end()) {
      Recording::Captured& gradient = recording_.captured[used->second];
      gradient.owner = leaf.tensor;
      effect.captured = used->second;
      effect.may_be_missing = (leaf.use.accumulates || leaf.use.clears_first) && !leaf.use.reads_first &&
                              tensors_on_slot[gradient.place.slot] == 1;
    } else if (effect.assigns) {
      effect.found = fate_of_found_gradient(leaf);
    } else {
      continue;
    }
    recording_.gradients.push_back(std::move(effect));
  }
}

/// `requires_grad` decides which gradients backward computes. The program depends on that only if it stores gradients
/// or updates weights with them.
void Capture::bind_requires_grad() {
  const std::vector<bool> is_written = written_slots();
  const bool accumulates = std::ranges::any_of(recording_.gradients, &LeafUse::accumulates, &GradientEffect::use);
  const bool trains = ran_backward_ && std::ranges::any_of(recording_.captured, [&](const auto& captured) {
                        return captured.tensor.requires_grad() && is_written[captured.place.slot];
                      });
  if (!accumulates && !trains) return;
  for (Recording::Captured& captured : recording_.captured) {
    if (!leaves_.sets_requires_grad(captured.tensor)) captured.requires_grad = captured.tensor.requires_grad();
  }
}

std::shared_ptr<CapturedProgram> Capture::finish(at::TensorList results, at::TensorList known) {
  stop();
  recording_.result_count = results.size();
  const std::vector<LeafWatch::Leaf> leaves = leaves_.survivors();
  std::vector<at::Tensor> outputs = results.vec();
  std::vector<at::Tensor> known_and_gradients = known.vec();
  for (const LeafWatch::Leaf& leaf : leaves) {
    if (leaf.has_new_gradient()) outputs.push_back(leaf.tensor.grad());
    if (leaf.found.defined()) known_and_gradients.push_back(leaf.found);
  }
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (is_plain_braid_tensor(outputs[k])) {
      note_argument(outputs[k]);
    } else {
      note_refusal(c10::str("returns ", describe(outputs[k]), ", and not a plain braid tensor"));
    }
  }
  if (!refusal_) {
    for (const at::Tensor& input : inputs_) recording_.inputs.push_back(place_of(input));
    bind_outsiders();
    for (size_t k = 0; k < outputs.size(); ++k) bind_output(outputs, k);
    bind_bare_storages(known_and_gradients);
    bind_gradients(leaves);
    bind_requires_grad();
  }
  raise_refusal();
  if (const RecorderLock lock; !recording_.trace.entries.empty())
    share_invariants(recording_.trace, Knowledge::latest()->costs().invariants);
  if (refusal_) {
    if (dumping(DumpTopic::Fallback)) dump("not a program", c10::str("it ", *refusal_));
    return nullptr;
  }
  // The slots of empty tensors are not shared, and have yet to be marked.
  std::vector<Trace::Slot>& slots = recording_.trace.slots;
  const auto mark = [&](const Place& place) { slots[place.slot].is_input = slots[place.slot].is_live = true; };
  for (const Place& input : recording_.inputs) mark(input);
  for (const Recording::Captured& captured : recording_.captured) mark(captured.place);
  for (const void* token : pinned_) {
    if (is_external(token) && slots_.contains(token)) recording_.pinned_slots.push_back(slots_.at(token));
  }
  return std::make_shared<CapturedProgram>(std::move(recording_));
}

}  // namespace braid
