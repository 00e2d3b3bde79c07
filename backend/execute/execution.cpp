#include "backend/execute/builtin.h"
#include "backend/execute/frame.h"
#include "backend/storage/lazy_buffer.h"
#include "backend/storage/rearranged.h"
#include "backend/target/backing.h"
#include "backend/target/out_of_memory.h"
#include "backend/target/profiler_range.h"
#include "lowering/codegen/cpu/team.h"
#include "lowering/stats.h"

namespace braid {
namespace {

constexpr size_t kMaxSpares = 16;
/// The allocator serves blocks up to this size quickly, and without leaving gaps that matter.
constexpr int64_t kSmallBytes = 32 << 10;

void count_if_interpreted(const KernelCall& kernel) {
  if (kernel.executable->is_interpreted()) ++stats().kernels_interpreted;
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
  for (const te::ScalarSource source : plan.scalar_table) scalars_.push_back(source.entry_from(trace.scalars));
}

void Execution::follow(PreparedPlan& prepared) {
  prepared_ = &prepared;
  try {
    if (prepared.arena().bytes > 0) arena_ = target().allocate(prepared.arena().bytes);
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the steps that fit can still run
  }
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
  if (is_in_arena(buffer)) {
    return storage = {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes),
                      c10::DataPtr(address_in_arena(buffer), arena_.device())};
  }
  storage = take_spare(bytes);
  if (!storage) storage = target().allocate(bytes);
  if (zeroes_new_buffers_) tensor_on(storage, {c10::kByte, {bytes}, {1}}, 0).zero_();
  return storage;
}

Epilogue::Pointers Execution::pointers_of(const KernelCall& call, int unplaced_buffer) {
  Epilogue::Pointers pointers;
  for (const KernelCall::Pointer& pointer : call.pointers)
    pointers.push_back(pointer.buffer != unplaced_buffer ? address(pointer.buffer) + pointer.byte_offset.in(values_)
                                                         : nullptr);
  return pointers;
}

Epilogue Execution::as_epilogue(const KernelCall& kernel, int unplaced_buffer) {
  Epilogue::Unplaced unplaced;
  for (size_t k = 0; k < kernel.pointers.size(); ++k) {
    if (kernel.pointers[k].buffer == unplaced_buffer)
      unplaced.emplace_back(k, kernel.pointers[k].byte_offset.in(values_));
  }
  return {*kernel.executable, pointers_of(kernel, unplaced_buffer), std::move(unplaced), values_,
          scalar_address() + kernel.first_scalar};
}

bool Execution::launch(const KernelCall& call) {
  if (&call == last_call_.epilogue) return true;
  RECORD_FUNCTION(call.name, c10::ArrayRef<const c10::IValue>());
  const ProfilerRange range(call.name.c_str());
  count_if_interpreted(call);
  const bool is_over =
      call.executable->run_slice({pointers_of(call), values_, scalar_address() + call.first_scalar}, progress_);
  if (is_over) progress_ = {};
  return is_over;
}

void Execution::make_call(const PlanStep& step) {
  const auto& call = std::get<CallStep>(step.action);
  last_call_ = {};
  const PlanStep* next = call.has_epilogue ? std::next(&step) : nullptr;
  const KernelCall* epilogue = next != nullptr && !must_skip(*next) ? &std::get<KernelCall>(next->action) : nullptr;
  Frame frame(*this, call, epilogue);
  const std::unique_ptr<PreparedCall> for_once = prepared_ == nullptr ? call.routine->prepare(call, values_) : nullptr;
  PreparedCall* const prepared = prepared_ != nullptr ? prepared_->call(&step - plan_.steps.data()) : for_once.get();
  if (prepared != nullptr && prepared->run(frame)) {
    last_call_.computed_by = prepared->computed_by;
  } else {
    call.routine->run(frame);
    if (!frame.is_left_to_aten()) last_call_.routine = call.routine.get();
  }
  if (!frame.has_given_epilogue()) return;
  last_call_.epilogue = epilogue;
  ++stats().epilogues_applied;
  count_if_interpreted(*epilogue);
}

bool Execution::run_slice(const PlanStep& step) {
  is_in_loop_ = step.outermost_loop.has_value();
  const size_t index = &step - plan_.steps.data();
  if (index < end_of_chain_) return true;
  if (const auto* kernel = std::get_if<KernelCall>(&step.action)) return launch(*kernel);
  // After a failure, a later link may have to be skipped.
  if (const LineChain* chain = prepared_ != nullptr && chains_calls_ && !failure_ ? prepared_->chain(index) : nullptr) {
    end_of_chain_ = chain->run(*this);
  } else {
    make_call(step);
  }
  return true;
}

void Execution::run_step(const PlanStep& step) {
  while (!run_slice(step)) continue;
}

bool Execution::run_slice_making_room(const PlanStep& step) {
  const at::Generator* generator = nullptr;
  // A kernel allocates before it runs.
  if (const auto* call = std::get_if<CallStep>(&step.action)) {
    const Trace::Entry& entry = trace_.entries[call->position];
    if (std::ranges::any_of(call->operands, &Operand::is_written) && !entry.call->op->effects.allocates_before_writing)
      return run_slice(step);
    if (entry.call->is_random) generator = &trace_.generators[entry.generator];
  }
  bool is_over = true;
  retrying_out_of_memory([&] { is_over = run_slice(step); }, generator);
  return is_over;
}

void Execution::note_failure(const PlanStep& step) {
  const auto* call = std::get_if<CallStep>(&step.action);
  try {
    throw;
  } catch (const c10::OutOfMemoryError&) {
    target().release_launcher_memory();
  } catch (c10::Error& error) {
    const std::string name = call != nullptr ? c10::str("aten::", trace_.entries[call->position].call->op->name())
                                             : std::get<KernelCall>(step.action).name;
    error.add_context(
        c10::str("braid: raised by ", name, ", which was recorded earlier and ran when its result was needed"));
  } catch (...) {  // NOLINT(bugprone-empty-catch): kept below like the others
  }
  if (!failure_) failure_ = std::current_exception();
  spoil_writes(step);
}

bool Execution::must_skip(const PlanStep& step) const {
  if (!failure_) [[likely]]
    return false;
  return trace_.is_one_call ||
         std::ranges::any_of(step.uses, [&](const BufferUse& use) { return is_spoiled_[use.buffer]; });
}

void Execution::spoil_writes(const PlanStep& step) {
  last_call_ = {};
  progress_ = {};
  is_spoiled_.resize(buffers_.size());
  for (const BufferUse& use : step.uses) {
    if (!use.writes) continue;
    is_spoiled_[use.buffer] = true;
    if (!plan_.buffers[use.buffer].is_kept) buffers_[use.buffer] = {};
  }
}

void Execution::spoil(int slot, const std::exception_ptr& error) {
  failure_ = error;
  is_spoiled_.resize(buffers_.size());
  is_spoiled_[slot] = true;
}

void Execution::abandon(std::exception_ptr error) {
  if (!failure_) failure_ = std::move(error);
  for (const PlanStep& step : plan_.steps) spoil_writes(step);
}

Contents Execution::take_contents(int slot) {
  const int last = plan_.final_buffers[slot];
  if (!is_spoiled(slot)) return {.backing = std::move(buffers_[last]), .host_number = host_numbers_.at(slot)};
  // The first of a tensor's buffers that is still there is complete: see `release`.
  for (int buffer = slot; buffer >= 0 && plan_.buffers[buffer].is_kept; buffer = plan_.buffers[buffer].moves_to) {
    if (buffers_[buffer]) return {.backing = std::move(buffers_[buffer])};
  }
  return {.failure = failure_};
}

size_t Execution::advance(size_t index) {
  const PlanStep& step = plan_.steps[index];
  bool is_over = true;
  try {
    if (must_skip(step)) {
      spoil_writes(step);
    } else {
      is_over = run_slice_making_room(step);
    }
  } catch (...) {
    note_failure(step);
  }
  return is_over ? leave_step(index) : index;
}

size_t Execution::run(size_t begin, size_t end, PauseTime pause) {
  size_t index = begin;
  bool has_paused = false;
  const auto is_next = [&](Threading threading) {
    return (prepared_ != nullptr ? prepared_->threading(index) : Threading::Own) == threading;
  };
  const auto run_until = [&](Threading threading) {
    while (index < end && !has_paused && !is_next(threading)) {
      index = advance(index);
      has_paused = pause && std::chrono::steady_clock::now() > *pause;
    }
  };
  for (run_until(Threading::Team); index < end && !has_paused; run_until(Threading::Team))
    with_team([&] { run_until(Threading::Own); });
  return index;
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
    // A plan releases a kept buffer once the next is complete, which after a failure it may never be.
    if (failure_ && plan_.buffers[buffer].is_kept) continue;
    c10::Storage released = std::move(buffers_[buffer]);
    // A GPU's caching allocator reuses memory itself, and gives the same addresses in each run, which replay depends
    // on.
    if (released && !is_in_arena(buffer) && released.unique() && released.nbytes() > kSmallBytes &&
        !target().traits.is_asynchronous && !is_rearranged(released) && spares_.size() < kMaxSpares)
      spares_.push_back(std::move(released));
  }
}

}  // namespace braid
