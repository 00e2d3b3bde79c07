#include "backend/program/program.h"

#include <ATen/TracerMode.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cstring>

#include "backend/program/capture.h"
#include "backend/program/record_again.h"
#include "backend/record/exports.h"
#include "backend/target/backing.h"

namespace braid {
namespace {

int64_t element_size_of(const Layout& layout) { return static_cast<int64_t>(c10::elementSize(layout.dtype)); }

/// Strides that address nothing do not count.
bool has_layout(const at::Tensor& tensor, const Layout& layout) {
  if (tensor.scalar_type() != layout.dtype || tensor.sizes() != c10::IntArrayRef(layout.sizes) ||
      tensor.is_conj() != layout.is_conj || tensor.is_neg() != layout.is_neg) {
    return false;
  }
  const c10::IntArrayRef strides = tensor.strides();
  for (size_t d = 0; d < strides.size(); ++d) {
    if (layout.sizes[d] > 1 && strides[d] != layout.strides[d]) return tensor.numel() == 0;
  }
  return true;
}

std::string describe(const Layout& layout) {
  return c10::str("a ", layout.is_conj ? "conjugated " : "", layout.is_neg ? "negated " : "", layout.dtype,
                  " tensor of size ", c10::IntArrayRef(layout.sizes), " and strides ",
                  c10::IntArrayRef(layout.strides));
}

/// Another tensor on the storage of `base`, which autograd ties to it as it did the one that was traced.
at::Tensor alias_of(const at::Tensor& base, const Layout& layout, int64_t offset, bool is_view) {
  if (is_view && !base.requires_grad() && base.scalar_type() == layout.dtype && base.is_conj() == layout.is_conj &&
      base.is_neg() == layout.is_neg) {
    return base.as_strided(layout.sizes, layout.strides, offset);
  }
  const c10::InferenceMode like_base(base.is_inference());
  at::Tensor alias = tensor_on(base.storage(), layout, offset);
  if (!base.is_inference())
    alias.unsafeGetTensorImpl()->set_version_counter(base.unsafeGetTensorImpl()->version_counter());
  return alias;
}

/// Stands in for an exported storage, which a plan may neither read later nor move. Only the bytes in use are copied.
class PrivateCopy {
 public:
  PrivateCopy(const c10::Storage& exported, int64_t begin, int64_t end, bool is_written) : is_written_(is_written) {
    const Layout used{c10::kByte, {end - begin}, {1}};
    exported_ = tensor_on(exported, used, begin);
    copy_ = tensor_on(new_lazy_storage(static_cast<int64_t>(exported.nbytes())), used, begin);
    const BackingScope scope;
    copy_.copy_(exported_);
  }

  const c10::Storage& storage() const { return copy_.storage(); }
  void write_back() const {
    const BackingScope scope;
    if (is_written_) exported_.copy_(copy_);
  }

 private:
  at::Tensor exported_, copy_;
  bool is_written_;
};

}  // namespace

int64_t ambient_state() {
  const at::Context& context = at::globalContext();
  int64_t code = Settings::current().code();
  for (const c10::DeviceType device : {kBraid, c10::kCPU})
    code = 64 * code + (at::autocast::is_autocast_enabled(device)
                            ? 1 + static_cast<int>(at::autocast::get_autocast_dtype(device))
                            : 0);
  for (const bool flag : {context.userEnabledFlashSDP(), context.userEnabledMemEfficientSDP(),
                          context.userEnabledMathSDP(), context.userEnabledCuDNNSDP()}) {
    code = 2 * code + (flag ? 1 : 0);
  }
  return code;
}

bool is_plain_tensor(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kWrappers({c10::DispatchKey::Python, c10::DispatchKey::Functionalize,
                                           c10::DispatchKey::FuncTorchBatched, c10::DispatchKey::FuncTorchGradWrapper,
                                           c10::DispatchKey::Batched, c10::DispatchKey::ZeroTensor});
  return tensor.defined() && !tensor.key_set().has_any(kWrappers) && tensor.layout() == c10::kStrided &&
         !tensor.is_nested() && !tensor.is_quantized();
}

bool has_tangent(const at::Tensor& tensor) { return tensor._fw_grad(/*level=*/0).defined(); }

std::string describe(const at::Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  if (!tensor.is_privateuseone()) return c10::str("a tensor on ", tensor.device());
  return is_plain_tensor(tensor) ? describe(Layout::of(tensor)) : "a sparse, nested or wrapped tensor";
}

bool has_same_values(const at::Tensor& tensor, const at::Tensor& copy) {
  if (!is_plain_tensor(tensor) || tensor.device() != copy.device() || tensor.dtype() != copy.dtype() ||
      tensor.sizes() != copy.sizes()) {
    return false;
  }
  const Capture::Pause pause;
  const BackingScope scope;
  const auto packed = [](const at::Tensor& any) { return any.resolve_conj().resolve_neg().cpu().contiguous(); };
  return copy.numel() == 0 ||
         std::memcmp(packed(tensor).const_data_ptr(), packed(copy).const_data_ptr(), copy.nbytes()) == 0;
}

CapturedProgram::CapturedProgram(Recording recording)
    : recording_(std::move(recording)), index_of_slot_(recording_.trace.slots.size(), -1), kept_(recording_.trace) {
  const Trace& trace = recording_.trace;
  for (int slot = 0; slot < std::ssize(trace.slots); ++slot) {
    if (!trace.slots[slot].is_live) continue;
    if (trace.slots[slot].is_input) {
      index_of_slot_[slot] = static_cast<int>(externals_.size());
      externals_.push_back({slot});
    } else {
      index_of_slot_[slot] = static_cast<int>(fresh_slots_.size());
      fresh_slots_.push_back(slot);
    }
  }
  const auto external_at = [&](int slot) -> External& { return externals_[index_of_slot_[slot]]; };
  const auto reach = [&](int slot, const Layout& layout, int64_t offset) {
    if (!trace.slots[slot].is_input || layout.numel() == 0) return;
    External& external = external_at(slot);
    external.begin = std::min(external.begin, offset * element_size_of(layout));
    external.end = std::max(external.end, offset * element_size_of(layout) + layout.storage_bytes());
    external.element_size = std::max(external.element_size, element_size_of(layout));
  };
  for (size_t index = 0; index < recording_.inputs.size() + recording_.captured.size(); ++index)
    external_at(place_at(index).slot).tensors.push_back(index);
  for (const Trace::Entry& entry : trace.entries) {
    for (uint32_t k = 0; k < entry.call->operands.size(); ++k) {
      const Trace::Operand& operand = trace.operands[entry.first_operand + k];
      if (!trace.slots[operand.slot].is_input) continue;
      reach(operand.slot, entry.call->operands[k], operand.offset);
      if (entry.call->is_written[k]) external_at(operand.slot).is_written = writes_externals_ = true;
    }
  }
  for (const Recording::Output& output : recording_.outputs)
    reach(output.place.slot, output.place.layout, output.place.offset);
  for (const int slot : recording_.pinned_slots) external_at(slot).is_pinned = true;
  for (const int slot : recording_.unversioned_slots) external_at(slot).is_versioned = false;
}

const at::Tensor& CapturedProgram::tensor_at(size_t index, at::TensorList inputs) const {
  return index < inputs.size() ? inputs[index] : recording_.captured[index - inputs.size()].current();
}

const Place& CapturedProgram::place_at(size_t index) const {
  const size_t count = recording_.inputs.size();
  return index < count ? recording_.inputs[index] : recording_.captured[index - count].place;
}

std::string CapturedProgram::name_at(size_t index) const {
  const size_t count = recording_.inputs.size();
  if (index < count) return c10::str("input ", index);
  return recording_.captured[index - count].owner.defined() ? "a gradient"
                                                            : "a parameter or other tensor that it holds";
}

/// How many bytes further into its storage the tensor lies than the traced one did.
int64_t CapturedProgram::shift_of(size_t index, at::TensorList inputs) const {
  const Place& place = place_at(index);
  return (tensor_at(index, inputs).storage_offset() - place.offset) * element_size_of(place.layout);
}

std::optional<std::string> CapturedProgram::why_not_placed(const External& external, at::TensorList inputs) const {
  const size_t first = external.tensors[0];
  const c10::Storage& storage = tensor_at(first, inputs).storage();
  const int64_t shift = shift_of(first, inputs);
  for (const size_t other : c10::ArrayRef(external.tensors).slice(1)) {
    if (tensor_at(other, inputs).storage().is_alias_of(storage) && shift_of(other, inputs) == shift) continue;
    return c10::str(name_at(first), " and ", name_at(other),
                    " shared memory when it was traced, and do not share it in the same way now");
  }
  if (shift != 0 && (external.is_pinned || shift % external.element_size != 0))
    return c10::str(name_at(first), " has another storage offset than was traced, and the function depends on that");
  if (external.end > 0 && (external.begin + shift < 0 || external.end + shift > static_cast<int64_t>(storage.nbytes())))
    return c10::str("the storage of ", name_at(first), " is too small for what the function does with it");
  return std::nullopt;
}

/// The plan may order a write freely against the uses of any other slot.
std::optional<std::string> CapturedProgram::why_not_apart(at::TensorList inputs) const {
  std::vector<std::pair<const c10::StorageImpl*, const External*>> storages;
  storages.reserve(externals_.size());
  for (const External& external : externals_)
    storages.emplace_back(tensor_at(external.tensors[0], inputs).storage().unsafeGetStorageImpl(), &external);
  std::ranges::sort(storages);
  const auto clash = std::ranges::adjacent_find(storages, [](const auto& a, const auto& b) {
    return a.first == b.first && (a.second->is_written || b.second->is_written);
  });
  if (clash == storages.end()) return std::nullopt;
  return c10::str(name_at(clash[0].second->tensors[0]), " and ", name_at(clash[1].second->tensors[0]),
                  " share memory that it writes, and did not when it was traced");
}

std::optional<std::string> CapturedProgram::why_not(at::TensorList inputs) const {
  if (inputs.size() != recording_.inputs.size())
    return c10::str("it was traced for ", recording_.inputs.size(), " tensors and got ", inputs.size());
  if (ambient_state() != recording_.ambient)
    return "it was traced under other settings for autocast, precision, determinism, attention or the default dtype";
  for (size_t index = 0; index < inputs.size() + recording_.captured.size(); ++index) {
    const at::Tensor& tensor = tensor_at(index, inputs);
    const Layout& layout = place_at(index).layout;
    if (!is_plain_braid_tensor(tensor) || !has_layout(tensor, layout))
      return c10::str(name_at(index), " was traced as ", describe(layout), ", and is ", describe(tensor));
    if (has_tangent(tensor))
      return c10::str(name_at(index), " has a forward-mode tangent, and a program computes none");
  }
  for (const Recording::Captured& captured : recording_.captured) {
    if (!captured.requires_grad || *captured.requires_grad == captured.tensor.requires_grad()) continue;
    return c10::str("requires_grad was turned ", *captured.requires_grad ? "off" : "on", " for a tensor of size ",
                    captured.tensor.sizes(), " since its backward was traced");
  }
  for (const GradientEffect& effect : recording_.gradients) {
    if (effect.found != GradientEffect::Found::Used || effect.may_be_missing || effect.leaf.grad().defined()) continue;
    return c10::str("it reads the gradient of a tensor of size ", effect.leaf.sizes(), ", which has none now");
  }
  for (const External& external : externals_) {
    if (std::optional<std::string> reason = why_not_placed(external, inputs)) return reason;
  }
  for (const Recording::Foreign& foreign : recording_.foreign) {
    if (has_same_values(foreign.tensor, foreign.copy)) continue;
    return c10::str("a tensor on ", foreign.copy.device(), " of size ", foreign.copy.sizes(),
                    " has changed since it was traced, and only updates on the braid device are followed");
  }
  return writes_externals_ ? why_not_apart(inputs) : std::nullopt;
}

std::vector<at::Tensor> CapturedProgram::leaves_that_need_no_gradient() const {
  std::vector<at::Tensor> leaves;
  for (const GradientEffect& effect : recording_.gradients) {
    if (effect.found == GradientEffect::Found::Unknown) leaves.push_back(effect.leaf);
  }
  return leaves;
}

void CapturedProgram::execute(at::TensorList inputs, const std::vector<c10::Storage>& fresh) {
  std::vector<KeptTrace::Binding> slots(recording_.trace.slots.size());
  std::vector<PrivateCopy> copies;
  for (const External& external : externals_) {
    const size_t first = external.tensors[0];
    const c10::Storage* storage = &tensor_at(first, inputs).storage();
    const int64_t shift = shift_of(first, inputs);
    if (external.end > 0 && is_exported(*storage))
      storage =
          &copies.emplace_back(*storage, external.begin + shift, external.end + shift, external.is_written).storage();
    slots[external.slot] = {&buffer_of(*storage->unsafeGetStorageImpl()), external.is_written, shift};
  }
  for (size_t k = 0; k < fresh.size(); ++k)
    slots[fresh_slots_[k]] = {&buffer_of(*fresh[k].unsafeGetStorageImpl()), true};
  if (kept_.run(slots)) {
    for (const PrivateCopy& copy : copies) copy.write_back();
    return;
  }
  std::vector<c10::Storage> storages(slots.size());
  for (const External& external : externals_)
    storages[external.slot] = tensor_at(external.tensors[0], inputs).storage();
  for (size_t k = 0; k < fresh.size(); ++k) storages[fresh_slots_[k]] = fresh[k];
  record_again(recording_.trace, placed_operands(recording_.trace, slots), std::move(storages));
}

std::vector<at::Tensor> CapturedProgram::make_outputs(at::TensorList inputs,
                                                      const std::vector<c10::Storage>& fresh) const {
  std::vector<at::Tensor> outputs(recording_.outputs.size());
  std::vector<const at::Tensor*> bases(fresh.size());
  for (const bool views : {false, true}) {
    for (size_t k = 0; k < outputs.size(); ++k) {
      const Recording::Output& output = recording_.outputs[k];
      const auto& [slot, layout, offset] = output.place;
      const int index = index_of_slot_[slot];
      if (output.is_view != views) continue;
      if (output.same_as_input >= 0) {
        outputs[k] = inputs[output.same_as_input];
      } else if (output.same_as_output >= 0) {
        outputs[k] = outputs[output.same_as_output];
      } else if (recording_.trace.slots[slot].is_input) {
        const size_t base = externals_[index].tensors[0];
        const int64_t moved = offset + shift_of(base, inputs) / element_size_of(layout);
        outputs[k] = alias_of(tensor_at(base, inputs), layout, moved, output.is_view);
      } else if (bases[index] != nullptr) {
        outputs[k] = alias_of(*bases[index], layout, offset, output.is_view);
      } else {
        outputs[k] = tensor_on(fresh[index], layout, offset);
        bases[index] = &outputs[k];
      }
    }
  }
  return outputs;
}

/// Makes this run part of the program that the thread is capturing.
void CapturedProgram::append_to(Capture& capture, at::TensorList inputs, const std::vector<c10::Storage>& fresh) const {
  const Trace& trace = recording_.trace;
  std::vector<c10::Storage> storages;
  std::vector<int64_t> shifts(trace.slots.size());
  for (size_t slot = 0; slot < trace.slots.size(); ++slot) {
    const int index = index_of_slot_[slot];
    if (!trace.slots[slot].is_input) {
      storages.push_back(index >= 0 ? fresh[index] : new_lazy_storage(trace.slots[slot].bytes));
      continue;
    }
    const External& external = externals_[index];
    storages.push_back(tensor_at(external.tensors[0], inputs).storage());
    shifts[slot] = shift_of(external.tensors[0], inputs);
    for (const size_t tensor : external.tensors) capture.note_argument(tensor_at(tensor, inputs));
    if (external.is_pinned) capture.pin(storages.back());
  }
  for (const Recording::Foreign& foreign : recording_.foreign) capture.note_argument(foreign.tensor);
  for (const std::shared_ptr<CallTable>& table : recording_.tables) capture.keep(table);
  for (const Trace::Entry& entry : trace.entries) {
    const Call& call = *entry.call;
    std::vector<Capture::Operand> operands;
    for (const auto& [slot, last_write, offset] : trace.operands_of(entry))
      operands.push_back({&storages[slot], offset + shifts[slot] / element_size_of(call.operands[operands.size()])});
    std::vector<const c10::Storage*> results;
    for (size_t k = 0; k < call.results.size(); ++k) results.push_back(&storages[entry.first_result + k]);
    capture.append(call, operands, trace.scalars_of(entry),
                   call.is_random ? &trace.generators[entry.generator] : nullptr, results);
  }
}

std::vector<at::Tensor> CapturedProgram::run_ops(at::TensorList inputs) {
  std::vector<c10::Storage> fresh;
  fresh.reserve(fresh_slots_.size());
  for (const int slot : fresh_slots_) fresh.push_back(new_lazy_storage(recording_.trace.slots[slot].bytes));
  Capture* capture = Capture::current();
  if (capture != nullptr) append_to(*capture, inputs, fresh);

  const Capture::Pause pause;
  for (const External& external : externals_) {
    if (!external.is_written || !external.is_versioned) continue;
    for (const size_t index : external.tensors) tensor_at(index, inputs).unsafeGetTensorImpl()->bump_version();
  }
  if (!recording_.trace.entries.empty()) execute(inputs, fresh);
  std::vector<at::Tensor> outputs = make_outputs(inputs, fresh);
  for (size_t k = 0; capture != nullptr && k < outputs.size(); ++k) capture->note_result(outputs[k]);
  return outputs;
}

void CapturedProgram::prepare_gradients() {
  using Found = GradientEffect::Found;
  for (const GradientEffect& effect : recording_.gradients) {
    if (Capture* capture = Capture::current()) capture->note_leaf(effect.leaf, effect.use);
    at::Tensor& gradient = effect.leaf.mutable_grad();
    if (effect.found == Found::Used && !gradient.defined()) {
      const auto& [slot, layout, offset] = recording_.captured[effect.captured].place;
      // Adding to -0 changes no number, not even -0.
      gradient = tensor_on(new_lazy_storage(recording_.trace.slots[slot].bytes), layout, offset).fill_(-0.0);
    }
    // Freed before the run, as the function would, so that the new gradient can take its memory.
    if (effect.found == Found::Dropped) gradient.reset();
  }
}

void CapturedProgram::assign_gradients(at::TensorList outputs) const {
  for (const GradientEffect& effect : recording_.gradients) {
    if (!effect.assigns) continue;
    at::Tensor& gradient = effect.leaf.mutable_grad();
    if (effect.output < 0) {
      gradient.reset();
    } else if (effect.found == GradientEffect::Found::AddedTo && gradient.defined()) {
      const at::NoGradGuard no_grad;
      gradient.add_(outputs[effect.output]);
    } else {
      gradient = outputs[effect.output];
    }
  }
}

std::vector<at::Tensor> CapturedProgram::run(at::TensorList inputs) {
  TORCH_CHECK(!at::tracer::impl::is_dispatch_enabled(),
              "braid: torch.jit.trace cannot see the ops of a program. Trace the function itself, or save the program");
  prepare_gradients();
  std::vector<at::Tensor> outputs = run_ops(inputs);
  assign_gradients(outputs);
  outputs.resize(recording_.result_count);
  return outputs;
}

}  // namespace braid
