#include "backend/execute/builtin.h"
#include "backend/execute/frame.h"
#include "backend/storage/lazy_buffer.h"
#include "backend/storage/rearranged.h"
#include "backend/target/backing.h"
#include "backend/target/profiler_range.h"
#include "lowering/stats.h"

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
    : trace_(trace),
      plan_(plan),
      changing_values_(plan.loops.empty() ? std::vector<int64_t>() : values.vec()),
      values_(plan.loops.empty() ? values : changing_values_),
      buffers_(std::move(storages)) {
  buffers_.resize(plan.buffers.size());
  scalars_.reserve(plan.scalar_table.size());
  for (const auto& source : plan.scalar_table) scalars_.push_back(source ? table_entry(*source, trace) : 0);
}

Execution Execution::again_on(std::vector<c10::Storage> storages) const {
  Execution other(trace_, plan_, values_, std::move(storages));
  other.read_scalars_at(device_scalars_);
  return other;
}

c10::Storage Execution::take_spare(int64_t bytes) {
  if (bytes <= kSmallBytes) return {};
  const auto fits = [&](const c10::Storage& spare) { return std::cmp_equal(spare.nbytes(), bytes); };
  const auto found = std::find_if(spares_.rbegin(), spares_.rend(), fits);
  if (found == spares_.rend()) {
    if (!is_in_loop_) spares_.clear();
    return {};
  }
  c10::Storage spare = std::move(*found);
  spares_.erase(std::next(found).base());
  return spare;
}

c10::Storage& Execution::ensure(int buffer) {
  c10::Storage& storage = buffers_[buffer];
  if (is_rearranged(storage)) storage = plain_memory(storage);
  if (storage) return storage;
  const int64_t bytes = plan_.buffers[buffer].bytes.in(values_);
  storage = take_spare(bytes);
  if (!storage) storage = target().allocate(bytes);
  if (has_missing_values_ || zeroes_new_buffers_) tensor_on(storage, {c10::kByte, {bytes}, {1}}, 0).zero_();
  return storage;
}

Epilogue::Pointers Execution::pointers_of(const KernelCall& call) {
  Epilogue::Pointers pointers;
  for (const KernelCall::Pointer& pointer : call.pointers) {
    pointers.push_back(static_cast<char*>(ensure(pointer.buffer).mutable_data()) + pointer.byte_offset.in(values_));
  }
  return pointers;
}

Epilogue Execution::as_epilogue(const KernelCall& kernel) {
  return {*kernel.executable, pointers_of(kernel), values_, scalar_address() + kernel.first_scalar};
}

void Execution::launch(const KernelCall& call) {
  if (&call != last_call_.epilogue) {
    RECORD_FUNCTION(call.name, c10::ArrayRef<const c10::IValue>());
    const ProfilerRange range(call.name.c_str());
    call.executable->run({pointers_of(call), values_, scalar_address() + call.first_scalar});
  }
  for (const KernelCall::Check& check : call.checks) {
    if (scalars_[check.entry] != 0 && !failures_.contains(check.source.position))
      report_bad_index(check.source, scalars_[check.entry]);
  }
}

/// Only the look-up fails, not its kernel. The error is eager's own, from calling the op on stand-ins.
void Execution::report_bad_index(te::IndexSource source, int64_t index) {
  const Call& call = *trace_.entries[source.position].call;
  try {
    const auto stand_in_at = [&](size_t k) {
      const at::Tensor stand_in = tensor_on(target().allocate(call.operands[k].storage_bytes()), call.operands[k], 0);
      return k == 0 ? stand_in : stand_in.fill_(std::cmp_equal(k, source.operand) ? index : 0);
    };
    torch::jit::Stack stack;
    Builtin::as_recorded(trace_, source.position).bind_arguments(trace_, stand_in_at, stack);
    if (!call.op->name().ends_with("_backward")) call.op->handle.callBoxed(stack);  // those may not check
    TORCH_CHECK_INDEX(false, "index ", index, " is out of range");
  } catch (...) {
    note_failure({source.position}, c10::str("aten::", call.op->name()));
  }
}

const ErrorFlow& Execution::error_flow() {
  if (error_flow_) return *error_flow_;
  std::vector<bool> is_call(trace_.entries.size());
  for (const PlanStep& step : plan_.steps) {
    if (const auto* call = std::get_if<CallStep>(&step.action)) is_call[call->position] = true;
  }
  return error_flow_.emplace(trace_, earlier_damage_, failures_, is_call);
}

void Execution::make_call(const PlanStep& step) {
  const auto& call = std::get<CallStep>(step.action);
  last_call_ = {};
  // Eager would never have reached it, and some of ATen's backward kernels trust indices that forward has checked.
  if (has_missing_values_ && error_flow().is_lost[call.position]) return;
  const KernelCall* epilogue = call.has_epilogue ? &std::get<KernelCall>(std::next(&step)->action) : nullptr;
  Frame frame(*this, call, epilogue);
  call.routine->run(frame);
  last_call_ = {frame.is_left_to_aten() ? nullptr : call.routine.get(),
                frame.has_given_epilogue() ? epilogue : nullptr};
  stats().epilogues_applied += frame.has_given_epilogue() ? 1 : 0;
}

void Execution::run_step(const PlanStep& step) {
  is_in_loop_ = step.outermost_loop.has_value();
  if (const auto* kernel = std::get_if<KernelCall>(&step.action)) return launch(*kernel);
  make_call(step);
}

/// A kernel allocates before it runs.
bool Execution::can_repeat(const PlanStep& step) const {
  const auto* call = std::get_if<CallStep>(&step.action);
  if (call == nullptr) return true;
  return std::ranges::none_of(call->operands, &Operand::is_written) && !trace_.entries[call->position].call->is_random;
}

void Execution::note_failure(const std::vector<int>& positions, const std::string& name) {
  const auto fault = std::make_shared<Fault>(std::current_exception());
  try {
    throw;
  } catch (const c10::OutOfMemoryError&) {
    if (!out_of_memory_) out_of_memory_ = fault;
    Fault::join(out_of_memory_, fault);
    target().release_launcher_memory();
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
  error_flow_.reset();
  has_missing_values_ = true;
}

size_t Execution::advance(size_t index) {
  const PlanStep& step = plan_.steps[index];
  try {
    if (can_repeat(step)) {
      retrying_out_of_memory([&] { run_step(step); });
    } else {
      run_step(step);
    }
  } catch (...) {
    if (const auto* kernel = std::get_if<KernelCall>(&step.action)) {
      note_failure(kernel->positions, kernel->name);
    } else {
      const auto& call = std::get<CallStep>(step.action);
      note_failure({call.position}, c10::str("aten::", trace_.entries[call.position].call->op->name()));
      for (const View& half_written : call.results) {
        if (half_written.buffer >= 0) buffers_[half_written.buffer] = {};
      }
    }
  }
  return leave_step(index);
}

void Execution::run(size_t begin, size_t end) {
  for (size_t index = begin; index < end;) index = advance(index);
}

void Execution::run_or_throw(size_t begin, size_t end) {
  for (size_t index = begin; index < end; index = leave_step(index)) run_step(plan_.steps[index]);
}

bool Execution::is_in_last_block(const PlanStep& step) const {
  return std::ranges::all_of(step.loops_ended, [&](size_t ended) {
    return plan_.loops[ended].block.in(values_) + 1 == plan_.loops[ended].count.in(values_);
  });
}

size_t Execution::leave_step(size_t index) {
  release(plan_.steps[index].releases);
  for (const size_t ended : plan_.steps[index].loops_ended) {
    const PlanLoop& loop = plan_.loops[ended];
    const int64_t next = (loop.block.in(values_) + 1) % loop.count.in(values_);
    loop.block.set(next, changing_values_);
    if (next > 0) return loop.begin;
    release(loop.releases);
  }
  return index + 1;
}

void Execution::skip(size_t begin, size_t end) {
  for (size_t index = begin; index < end; ++index) {
    release(plan_.steps[index].releases);
    for (const size_t ended : plan_.steps[index].loops_ended) release(plan_.loops[ended].releases);
  }
}

void Execution::release(c10::ArrayRef<int> buffers) {
  for (const int buffer : buffers) {
    c10::Storage released = std::move(buffers_[buffer]);
    // A GPU's allocator does the same, and repeats its addresses, on which replay depends.
    if (released && released.unique() && released.nbytes() > kSmallBytes && !target().traits.is_asynchronous &&
        !is_rearranged(released) && spares_.size() < kMaxSpares)
      spares_.push_back(std::move(released));
  }
}

}  // namespace braid
