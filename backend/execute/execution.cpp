#include "backend/execute/execution.h"

#include <ATen/record_function.h>

#include <bit>

#include "backend/cuda/products/products.h"
#include "backend/cuda/replay/gpu.h"
#include "backend/cuda/replay/graph_cache.h"
#include "backend/execute/arguments.h"
#include "backend/execute/builtin_forms.h"
#include "backend/record/generator.h"
#include "backend/storage/lazy_buffer.h"
#include "backend/target/profiler_range.h"
#include "backend/target/target.h"

namespace braid {
namespace {

constexpr size_t kMaxSpares = 16;
/// The allocator serves blocks up to this size quickly, and without leaving gaps that matter.
constexpr int64_t kSmallBytes = 32 << 10;

int64_t table_entry(te::ScalarSource source, const Trace& trace) {
  using enum te::ScalarSource::Form;
  const int64_t bits = trace.scalars[source.index];
  if (source.form == AsGiven) return bits;
  const double number = source.form == ReciprocalOfLong ? static_cast<double>(bits) : std::bit_cast<double>(bits);
  return std::bit_cast<int64_t>(1 / number);
}

}  // namespace

Execution::Execution(const Trace& trace, const Plan& plan, c10::IntArrayRef values, std::vector<c10::Storage> storages)
    : trace_(trace), plan_(plan), values_(values), buffers_(std::move(storages)) {
  buffers_.resize(plan.buffers.size());
  scalars_.reserve(plan.scalar_table.size());
  for (const auto& source : plan.scalar_table) scalars_.push_back(source ? table_entry(*source, trace) : 0);
  scalar_address_ = scalars_.data();
}

Execution Execution::again_on(std::vector<c10::Storage> storages) const {
  Execution other(trace_, plan_, values_, std::move(storages));
  if (multiplier_ != nullptr) other.run_on(*multiplier_, scalar_address_);
  return other;
}

c10::Storage Execution::take_spare(int64_t bytes) {
  if (bytes <= kSmallBytes) return {};
  const auto fits = [&](const c10::Storage& spare) { return std::cmp_equal(spare.nbytes(), bytes); };
  const auto found = std::find_if(spares_.rbegin(), spares_.rend(), fits);
  if (found == spares_.rend()) {
    spares_.clear();
    return {};
  }
  c10::Storage spare = std::move(*found);
  spares_.erase(std::next(found).base());
  return spare;
}

c10::Storage& Execution::ensure(int buffer) {
  c10::Storage& storage = buffers_[buffer];
  if (storage) return storage;
  const int64_t bytes = plan_.buffers[buffer].bytes.in(values_);
  storage = take_spare(bytes);
  if (!storage) storage = allocate_backing(bytes);
  if (has_missing_values_ || zeroes_new_buffers_) tensor_on(storage, {c10::kByte, {bytes}, {1}}, 0).zero_();
  return storage;
}

void Execution::launch(const KernelCall& call) {
  RECORD_FUNCTION(call.name, c10::ArrayRef<const c10::IValue>());
  const ProfilerRange range(call.name.c_str());
  c10::SmallVector<void*, 32> pointers;
  for (const KernelCall::Pointer& pointer : call.pointers) {
    pointers.push_back(static_cast<char*>(ensure(pointer.buffer).mutable_data()) + pointer.byte_offset.in(values_));
  }
  call.executable->run({pointers, values_, scalar_address_ + call.first_scalar});
  for (const KernelCall::Check& check : call.checks) {
    if (scalars_[check.entry] != 0) report_bad_index(check.source, scalars_[check.entry]);
  }
}

/// Only the look-up fails, not its kernel. The error is eager's own, from calling the op on stand-ins.
void Execution::report_bad_index(te::IndexSource source, int64_t index) {
  const Call& call = *trace_.entries[source.position].call;
  try {
    const auto stand_in_at = [&](size_t k) {
      const at::Tensor stand_in = tensor_on(allocate_backing(call.operands[k].storage_bytes()), call.operands[k], 0);
      return k == 0 ? stand_in : stand_in.fill_(std::cmp_equal(k, source.operand) ? index : 0);
    };
    rebuild_arguments(trace_, source.position, stand_in_at, stack_);
    if (!call.op->name().ends_with("_backward")) call.op->handle.callBoxed(stack_);  // those may not check
    TORCH_CHECK_INDEX(false, "index ", index, " is out of range");
  } catch (...) {
    note_failure({source.position}, c10::str("aten::", call.op->name()));
  }
}

const ErrorFlow& Execution::error_flow() {
  if (error_flow_) return *error_flow_;
  std::vector<bool> is_builtin(trace_.entries.size());
  for (const PlanStep& step : plan_.steps) {
    if (const auto* builtin = std::get_if<Builtin>(&step.action)) is_builtin[builtin->position] = true;
  }
  return error_flow_.emplace(trace_, earlier_damage_, failures_, is_builtin);
}

void Execution::call_builtin(const Builtin& builtin) {
  // Eager would never have reached it, and some of ATen's backward kernels trust indices that forward has checked.
  if (has_missing_values_ && error_flow().is_lost[builtin.position]) return;
  const Trace::Entry& entry = trace_.entries[builtin.position];
  const Call& call = *entry.call;
  const auto operand_at = [&](size_t k) {
    return tensor_on(ensure(builtin.operands[k]), call.operands[k], trace_.operands[entry.first_operand + k].offset);
  };
  rebuild_arguments(trace_, builtin.position, operand_at, stack_);
  if (!call.op->effects.dropout_state_on_host.empty() && !is_captured_) move_arguments_to_host(entry);
  // Boxing drops the arguments before it reads a returned tuple of references to them.
  const torch::jit::Stack keep_alive = call.writes && call.returns.size() > 1 ? stack_ : torch::jit::Stack();
  const c10::OperatorHandle* out = builtin.results.size() == 1 ? out_form(*call.op) : nullptr;
  if (out != nullptr) {
    const at::Tensor result = tensor_on(ensure(builtin.results[0]), call.results[0], 0);
    if (multiplier_ == nullptr || !is_plain_product(*call.op) ||
        !multiply_on(*multiplier_, stack_, result, builtin.applies_relu, trace_.settings)) {
      stack_.emplace_back(result);
      out->callBoxed(stack_);
      if (builtin.applies_relu) result.relu_();
    }
  } else {
    spares_.clear();
    call.is_random ? call_random_op(call.op->handle, stack_) : call.op->handle.callBoxed(stack_);
    keep_results(builtin);
  }
  stack_.clear();
}

/// Assumes: the op takes no list of tensors.
void Execution::move_arguments_to_host(const Trace::Entry& entry) {
  const Trace::Operand* operand = trace_.operands_of(entry).data();
  for (size_t i = 0; i < stack_.size(); ++i) {
    if (entry.call->arguments[i].kind != Argument::Kind::Tensor) continue;
    const int slot = operand++->slot;
    if (reads_on_host(*entry.call->op, stack_, i)) stack_[i] = on_host(stack_[i].toTensor(), host_numbers_.at(slot));
  }
}

void Execution::keep_results(const Builtin& builtin) {
  const Trace::Entry& entry = trace_.entries[builtin.position];
  const Call& call = *entry.call;
  for (size_t k = 0; k < call.returns.size(); ++k) {
    if (call.returns[k].kind != Return::Kind::Fresh) continue;
    const at::Tensor& result = stack_[k].toTensor();
    const size_t index = call.returns[k].index;
    const bool is_dropout_state = call.op->effects.is_attention && call.results[index].sizes.empty();
    if (is_dropout_state) {
      if (!call.is_random) {  // without dropout, nothing has written it and nothing will read it
        ensure(builtin.results[index]);
        continue;
      }
      host_numbers_.note(trace_, entry.first_result + static_cast<int>(index), host_number_in(result));
    }
    keep_result(result, call.results[index], builtin.results[index]);
  }
}

/// Adopts the result's memory if it is laid out as was promised when the op was recorded, and copies it otherwise.
void Execution::keep_result(const at::Tensor& result, const Layout& layout, int buffer) {
  TORCH_CHECK(
      result.defined() && result.sizes() == c10::IntArrayRef(layout.sizes) && result.scalar_type() == layout.dtype,
      "braid: the result's shape or dtype differs from that of an earlier call with the same metadata");
  bool as_promised = result.storage_offset() == 0 && result.is_cuda() == on_cuda() &&
                     result.storage().use_count() == 1 && result.is_conj() == layout.is_conj &&
                     result.is_neg() == layout.is_neg;
  for (size_t d = 0; d < layout.sizes.size(); ++d)
    as_promised = as_promised && (layout.sizes[d] <= 1 || result.strides()[d] == layout.strides[d]);
  if (as_promised && !buffers_[buffer]) {
    buffers_[buffer] = result.storage();
  } else {
    tensor_on(ensure(buffer), layout, 0).copy_(result, /*non_blocking=*/true);
  }
}

void Execution::run_step(const PlanStep& step) {
  const auto* call = std::get_if<KernelCall>(&step.action);
  call != nullptr ? launch(*call) : call_builtin(std::get<Builtin>(step.action));
}

/// A kernel allocates before it runs.
bool Execution::can_repeat(const PlanStep& step) const {
  const auto* builtin = std::get_if<Builtin>(&step.action);
  if (builtin == nullptr) return true;
  const Call& call = *trace_.entries[builtin->position].call;
  return !call.writes && !call.is_random;
}

void Execution::note_failure(const std::vector<int>& positions, const std::string& name) {
  const auto fault = std::make_shared<Fault>(std::current_exception());
  try {
    throw;
  } catch (const c10::OutOfMemoryError&) {
    out_of_memory_ ? Fault::join(out_of_memory_, fault) : void(out_of_memory_ = fault);
    release_graphs();
  } catch (c10::Error& error) {
    error.add_context(
        c10::str("braid: raised by ", name, ", which was recorded earlier and ran when its result was needed"));
  } catch (...) {  // NOLINT(bugprone-empty-catch): kept below like the others
  }
  for (const int position : positions) {
    failures_.emplace(position, fault);
    if (!plan_.absorbed.contains(position)) continue;
    for (const int other : plan_.absorbed.at(position)) failures_.emplace(other, fault);
  }
  stack_.clear();
  error_flow_.reset();
  has_missing_values_ = true;
}

void Execution::run(size_t begin, size_t end) {
  for (size_t index = begin; index < end; ++index) {
    const PlanStep& step = plan_.steps[index];
    try {
      can_repeat(step) ? retrying_without_graphs([&] { run_step(step); }) : run_step(step);
    } catch (...) {
      if (const auto* call = std::get_if<KernelCall>(&step.action)) {
        note_failure(call->positions, call->name);
      } else {
        const auto& builtin = std::get<Builtin>(step.action);
        note_failure({builtin.position}, c10::str("aten::", trace_.entries[builtin.position].call->op->name()));
        for (const int half_written : builtin.results) buffers_[half_written] = {};
      }
    }
    release_buffers(step);
  }
}

void Execution::run_or_throw(size_t begin, size_t end) {
  for (size_t index = begin; index < end; ++index) {
    run_step(plan_.steps[index]);
    release_buffers(plan_.steps[index]);
  }
}

void Execution::release_buffers(const PlanStep& step) {
  for (const int buffer : step.releases) {
    c10::Storage released = std::move(buffers_[buffer]);
    // CUDA's allocator does the same, and repeats its addresses, on which replay depends.
    if (released && released.unique() && released.nbytes() > kSmallBytes && gpu() == nullptr &&
        spares_.size() < kMaxSpares)
      spares_.push_back(std::move(released));
  }
}

}  // namespace braid
