#include "backend/record/open_trace.h"

#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/graph_task.h>

#include <numeric>

#include "backend/record/generator.h"
#include "backend/trace/invariants.h"
#include "lowering/codegen/cpu/subnormals.h"
#include "lowering/stats.h"

namespace braid {
namespace {

/// The bytes of the smallest matrix that gets a prologue, at two 4-bit codes to a byte.
constexpr int64_t kFewestUnpackedBytes = CostModel::Prologues().fewest_elements / 2;

thread_local OpenTrace* this_threads_trace = nullptr;

/// The values of a thread's pending ops may still be wanted after it has ended.
struct RetireAtExit {
  ~RetireAtExit() {
    const RecorderLock lock;
    std::exchange(this_threads_trace, nullptr)->retire();
  }
};

/// Random ops must draw in the order of their calls, so one thread's pending draws have to run before another thread
/// records its own. If threads take turns at one generator, as with dropout, that would cut each trace at a new place
/// in each step. So after a conflict their random ops run immediately, until one thread has made kDrawsAlone in a row.
class SharedGenerator {
 public:
  void note_clash(const c10::GeneratorImpl* generator, Work& earlier, Work& later) {
    generator_ = generator;
    previous_drawer_ = earlier.weak_from_this();
    last_drawer_ = later.weak_from_this();
    draws_until_private_ = kDrawsAlone;
  }

  /// Notes a draw, and returns whether it must run at once.
  bool is_shared(const c10::GeneratorImpl* generator, Work& drawer) {
    if (generator != generator_ || draws_until_private_ == 0) return false;
    if (last_drawer_.lock().get() != &drawer) {
      previous_drawer_ = std::exchange(last_drawer_, drawer.weak_from_this());
      draws_until_private_ = kDrawsAlone;
    }
    const std::shared_ptr<Work> rival = previous_drawer_.lock();
    draws_until_private_ = rival != nullptr && !rival->is_retired() ? draws_until_private_ - 1 : 0;
    return draws_until_private_ > 0;
  }

 private:
  /// More than a large model draws in one step, during which the other threads may all be waiting for their results.
  static constexpr int kDrawsAlone = 256;

  const c10::GeneratorImpl* generator_ = nullptr;
  /// Those of two different threads.
  std::weak_ptr<Work> last_drawer_, previous_drawer_;
  int draws_until_private_ = 0;
};

/// Under the recorder's lock.
SharedGenerator shared_generator;

bool is_in_backward() { return torch::autograd::get_current_graph_task_id() >= 0; }

/// Only a backward that was given its inputs has a list of the nodes to run.
bool backward_returns_gradients() { return !torch::autograd::get_current_graph_task_exec_info()->empty(); }

bool needs_gradient(const Signature& signature) {
  return c10::GradMode::is_enabled() && std::ranges::any_of(signature.tensors, &c10::TensorImpl::requires_grad);
}

/// The elements of a weight that a product reads from memory for only a few rows, or 0.
int64_t streamed_weights_of(const Call& call) {
  // A smaller weight may stay in cache. With more rows, the GEMM takes far longer than the Python around it.
  constexpr int64_t kFewestWeights = 1 << 18, kMostRows = 16;
  const Computes computes = call.op->effects.computes;
  if ((computes != Computes::Product && computes != Computes::Int4Product) || call.results.empty()) return 0;
  const c10::DimVector& sizes = call.results[0].sizes;
  const int64_t weights = std::ranges::max_element(call.operands, {}, &Layout::numel)->numel();
  return sizes.size() == 2 && sizes[0] <= kMostRows && weights >= kFewestWeights ? weights : 0;
}

/// Whether the call fills its first operand's whole storage without reading it.
bool replaces_storage(const Call& call, int64_t storage_bytes) {
  RangeRule* const range = call.op->effects.range;
  return call.op->declared.is_in_place && (range == ranges::assignment || range == ranges::zeros) &&
         call.operands[0].fills(storage_bytes);
}

}  // namespace

OpenTrace& OpenTrace::of_this_thread() {
  if (this_threads_trace != nullptr) [[likely]]
    return *this_threads_trace;
  // Otherwise a server with a thread for each request would pile up those threads' last, unread ops.
  finish_each([](const Work& work) { return work.is_retired() && work.is_open(); }, "its thread has ended",
              Pauses::Yes);
  const auto trace = std::make_shared<OpenTrace>();
  const RecorderLock lock;
  enlist(trace);
  this_threads_trace = trace.get();
  thread_local const RetireAtExit retire_at_exit;
  return *trace;
}

OpenTrace::Attempt OpenTrace::record(const Signature& signature, Results& results, bool is_valid) {
  const auto after = [](Obstacle obstacle) { return Attempt{.obstacle = std::move(obstacle)}; };
  const auto refused = [](const char* cause) { return Attempt{{Recorded::No, cause}}; };
  if (!is_open()) [[unlikely]]
    return after({shared_from_this()});
  raise_failure();
  const Call* call = find_call(signature);
  if (call == nullptr) return {{Recorded::Unknown}};
  if (!call->is_recordable) return refused(why_not_recordable(*call));
  if (call->writes && overlaps_itself(*call, signature)) return refused("it writes memory that another operand shares");

  is_valid = is_valid || call->takes_any_values() || !target().traits.raises_for_bad_values;
  if (!is_valid && !call->requirements) return refused(kMayRefuseValues);
  if (call->is_random && draws_at_the_call(signature.generator)) return refused(kDrawsAtTheCall);
  const at::Generator* generator = call->is_random ? &backing_generator(signature.generator) : nullptr;
  if (generator != nullptr) {
    if (shared_generator.is_shared(generator->unsafeGetGeneratorImpl(), *this))
      return refused("several threads draw from its generator");
    for (const std::shared_ptr<Work>& other : all()) {
      if (other.get() == this || !other->draws_from(generator->unsafeGetGeneratorImpl())) continue;
      if (!other->is_retired()) shared_generator.note_clash(generator->unsafeGetGeneratorImpl(), *other, *this);
      return after({other, "another thread draws random numbers"});
    }
  }
  c10::SmallVector<LazyBuffer*, 8> operands;
  Recomputation* needed = nullptr;
  for (size_t k = 0; k < signature.tensors.size(); ++k) {
    LazyBuffer& buffer = buffer_of(*signature.tensors[k]);
    if (buffer.is_exported()) [[unlikely]]
      return refused("NumPy, DLPack or another process has its memory");
    if (buffer.transfers > 0) [[unlikely]]
      return refused("a collective is filling a part of its memory");
    if (signature.tensors[k]->storage_offset() != 0 || call->operand_bytes[k] > buffer.bytes)
      check_fits_storage(*signature.tensors[k], buffer.bytes);
    const bool writes = needs_writing_claim(buffer, call->is_written[k]);
    if (Obstacle other = claim_against(buffer, writes, this, "another thread uses one of its tensors")) {
      needed = to_take_over(*other.work);
      if (needed == nullptr) return after(std::move(other));
    }
    if (buffer.failure && !(k == 0 && replaces_storage(*call, buffer.bytes))) [[unlikely]]
      return {.failure = buffer.failure, .failed_tensor = signature.tensors[k]};
    operands.push_back(&buffer);
  }
  CutPolicy::NextOp next{call->node->hash(), !signature.op.declared.is_fusible, is_in_backward(),
                         call->results.empty() ? 0 : call->result_bytes[0], signature.is_of_list};
  next.has_unpacked_values = !unpacked_slots_.empty();
  if (const int64_t weights = streamed_weights_of(*call);
      weights > 0 && !target().traits.is_asynchronous && !needs_gradient(signature) && at::get_num_threads() > 1)
    next.streamed_weights = weights;
  if (next.is_in_backward) {
    next.returns_gradients = backward_returns_gradients();
  } else if (call->writes && holds_backward()) {
    next.updates_state = updates_state(*call, operands);
  }
  if (const CutPolicy::Cut due = cut_before(next); due.reason != nullptr) return cut(due);
  if (needed != nullptr) [[unlikely]] {
    take_over(*needed);
    return record(signature, results, is_valid);
  }
  if (!is_valid) {
    if (earlier_part()) return after({earlier_part()});  // the proof may have to read its results
    hold();
    return {.call = call, .to_be_proven_with = knowledge()};
  }
  if (trace_.entries.empty()) begin();
  append(*call, signature, operands, generator, results);
  cuts_.note_op(next);
  if (next.is_in_backward) first_slot_after_backward_ = static_cast<int>(trace_.slots.size());
  if (next.result_bytes >= wide_bytes_) [[unlikely]]
    note_wide_results(signature);
  if (next.result_bytes >= kFewestUnpackedBytes && !next.is_builtin) note_if_unpacked();
  if (next.result_bytes >= recomputing_->smallest_activation_bytes && needs_gradient(signature)) note_activation();
  // Only holders of the lock write it, so it needs no atomic addition.
  stats().ops_recorded.store(stats().ops_recorded.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  return {{Recorded::Yes}, call};
}

// Few ops come here, and it would triple the size of `try_record`.
[[gnu::noinline]] bool OpenTrace::shows_valid(const Call& call, const Signature& signature) {
  const auto leave = c10::make_scope_exit([&] {
    const RecorderLock lock;
    let_go();
  });
  ValueProof proof(trace_, buffers_, known_ranges_);
  return std::ranges::all_of(call.requirements.value(), [&](const Requirement& requirement) {
    const c10::TensorImpl& tensor = *signature.tensors[requirement.operand];
    LazyBuffer& buffer = buffer_of(tensor);
    Trace::Operand place{0, Trace::kBeforeTrace, tensor.storage_offset()};
    if (const RecorderLock lock; const Claim* claim = own_claim_on(buffer))
      place = {claim->slot, trace_.slots[claim->slot].last_write, place.offset};
    return proof.shows(requirement, {call.operands[requirement.operand], place, &buffer});
  });
}

void OpenTrace::keep_behind(const at::Tensor& pending, c10::Storage source) {
  const Claim* claim = is_open() ? own_claim_on(buffer_of(*pending.unsafeGetTensorImpl())) : nullptr;
  if (claim != nullptr) std::swap(kept_behind_[claim->slot], source);
}

std::optional<OpenTrace::Version> OpenTrace::version_of(const at::Tensor& tensor) const {
  const Claim* claim = is_open() ? own_claim_on(buffer_of(*tensor.unsafeGetTensorImpl())) : nullptr;
  if (claim == nullptr) return std::nullopt;
  return Version{number_, claim->slot, trace_.slots[claim->slot].last_write};
}

c10::Storage OpenTrace::kept_behind(const Version& version) const {
  const auto found = version.trace == number_ ? kept_behind_.find(version.slot) : kept_behind_.end();
  return found != kept_behind_.end() ? found->second : c10::Storage();
}

const Call* OpenTrace::find_call(const Signature& signature) const {
  const Call* expected = trace_.entries.empty() ? nullptr : position_->last_call;
  if (expected != nullptr && std::ranges::equal(expected->words, signature.words)) return expected;
  return knowledge()->calls()->find(signature.words);
}

bool OpenTrace::updates_state(const Call& call, c10::ArrayRef<LazyBuffer*> operands) const {
  for (size_t k = 0; k < operands.size(); ++k) {
    if (!call.is_written[k]) continue;
    const Claim* claim = own_claim_on(*operands[k]);
    if (has_contents(*operands[k]) || (claim != nullptr && claim->slot < first_slot_after_backward_)) return true;
  }
  return false;
}

bool OpenTrace::has_contents(const LazyBuffer& buffer) const {
  const auto is_earlier_write = [&](const Claim& claim) { return claim.writes && claim.by == earlier_part().get(); };
  return buffer.backing || (earlier_part() && std::ranges::any_of(buffer.claims, is_earlier_write));
}

/// If nothing needs the ops yet, the CPU runs them while the next are recorded, as a GPU does anyway. It does not after
/// a backward pass, whose out-of-memory error must be raised before anything else is recorded.
OpenTrace::Attempt OpenTrace::cut(const CutPolicy::Cut& due) {
  if (!due.may_overlap || target().traits.is_asynchronous || holds_backward() || draws_from(nullptr))
    return {.obstacle = {shared_from_this(), due.reason}};
  if (earlier_part()) return {.obstacle = {earlier_part(), due.reason}};
  return {.to_be_started = split_off(due.reason)};
}

CutPolicy::Cut OpenTrace::cut_before(const CutPolicy::NextOp& next) {
  if (trace_.entries.empty()) return {};
  // Of the flags, only these two bear on fusible ops, which are most of the ops.
  bool have_settings_changed = trace_.settings.default_dtype != c10::get_default_dtype_as_scalartype() ||
                               trace_.settings.subnormals != subnormal_mode();
  if (next.is_builtin) have_settings_changed = trace_.settings != Settings::current();
  return have_settings_changed ? CutPolicy::Cut{"PyTorch's settings changed"} : cuts_.cut_before(next);
}

void OpenTrace::begin() {
  // This also raises a bad codegen's name, before anything is recorded.
  const CostModel& costs = Knowledge::latest()->costs();
  wide_bytes_ = costs.streaming.wide_bytes;
  recomputing_ = &costs.recomputing;
  knowledge_ = Knowledge::latest();
  position_ = knowledge_->trie().root();
  trace_.settings = Settings::current();
  if (std::exchange(cuts_made_for_, knowledge_->id) != knowledge_->id)
    cuts_ = CutPolicy(target().traits.is_asynchronous);
}

Claim* OpenTrace::own_claim_on(LazyBuffer& buffer) const {
  Claim* const found = std::ranges::find(buffer.claims, this, &Claim::by);
  return found != buffer.claims.end() ? found : nullptr;
}

int OpenTrace::slot_of(LazyBuffer& buffer, bool writes) {
  if (Claim* const known = own_claim_on(buffer)) {
    known->writes = known->writes || writes;
    return known->slot;
  }
  if (buffer.failure) [[unlikely]]
    buffer.failure = nullptr;  // the op replaces all of it
  claim(&buffer, needs_writing_claim(buffer, writes));
  trace_.slots.push_back({buffer.bytes, /*is_input=*/has_contents(buffer)});
  return static_cast<int>(trace_.slots.size()) - 1;
}

void OpenTrace::append(const Call& call, const Signature& signature, c10::ArrayRef<LazyBuffer*> operands,
                       const at::Generator* generator, Results& results) {
  const Trace::Entry entry = trace_.begin_entry(call);
  for (size_t k = 0; k < operands.size(); ++k)
    trace_.add_operand(slot_of(*operands[k], call.is_written[k]), signature.tensors[k]->storage_offset());
  trace_.scalars.insert(trace_.scalars.end(), signature.scalars.begin(), signature.scalars.end());
  if (generator != nullptr) {
    trace_.generators.push_back(*generator);
    note_draw(*generator);
  }
  for (const Return& value : call.returns) {
    if (value.kind != Return::Kind::Fresh) {
      results.push_back(value.constant);
      continue;
    }
    c10::Storage storage = new_lazy_storage(call.result_bytes[value.index]);
    slot_of(buffer_of(*storage.unsafeGetStorageImpl()), /*writes=*/true);
    results.emplace_back(tensor_on(std::move(storage), call.results[value.index], 0));
  }
  end_entry(entry);
}

void OpenTrace::end_entry(const Trace::Entry& entry) {
  trace_.end_entry(entry);
  position_->last_call = entry.call;
  position_ = knowledge_->trie().step(position_, entry.call->node, TraceTrie::wiring_of(trace_, entry));
}

void OpenTrace::note_activation() {
  const Call& call = *trace_.entries.back().call;
  if (!target().traits.is_asynchronous || is_in_backward() || call.writes || !call.op->effects.matches_its_builtin)
    return;
  const auto is_double = [](const Layout& layout) { return layout.dtype == c10::kDouble; };
  if (std::ranges::none_of(call.operands, is_double) && std::ranges::none_of(call.results, is_double))
    activations_.push_back(static_cast<int>(trace_.entries.size()) - 1);
}

Recomputation* OpenTrace::to_take_over(Work& other) const {
  Recomputation* const waiting = Recomputation::waiting_as(other);
  if (waiting == nullptr || waiting->knowledge() != knowledge()) return nullptr;
  return waiting->trace().settings == (is_empty() ? Settings::current() : trace_.settings) ? waiting : nullptr;
}

/// Its ops do not count towards a cut, since the op that needs them comes next.
void OpenTrace::take_over(Recomputation& recomputation) {
  if (trace_.entries.empty()) begin();
  const Trace& recipe = recomputation.trace();
  const c10::ArrayRef<LazyBuffer*> buffers = recomputation.buffers();
  for (const Trace::Entry& original : recipe.entries) {
    const Trace::Entry entry = trace_.begin_entry(*original.call);
    for (const Trace::Operand& operand : recipe.operands_of(original))
      trace_.add_operand(slot_of(*buffers[operand.slot], /*writes=*/false), operand.offset);
    std::ranges::copy(recipe.scalars_of(original), std::back_inserter(trace_.scalars));
    slot_of(*buffers[original.first_result], /*writes=*/true);
    end_entry(entry);
    note_activation();
  }
  const std::shared_ptr<Work> held = recomputation.shared_from_this();
  held->discard();
}

void OpenTrace::note_wide_results(const Signature& signature) {
  const Trace::Entry& entry = trace_.entries.back();
  const Call& call = *entry.call;
  const auto is_wide = [&](const Trace::Operand& operand) { return wide_slots_.contains(operand.slot); };
  if (!widens(call, call.result_bytes[0]) && std::ranges::none_of(trace_.operands_of(entry), is_wide)) return;
  for (int k = 0; k < std::ssize(call.results); ++k) {
    if (call.result_bytes[k] < wide_bytes_) continue;
    wide_slots_.insert(entry.first_result + k);
    cuts_.note_wide_value(needs_gradient(signature));
  }
}

void OpenTrace::note_if_unpacked() {
  const Trace::Entry& entry = trace_.entries.back();
  const Call& call = *entry.call;
  for (size_t k = 0; k < call.operands.size(); ++k) {
    const int slot = trace_.operands_of(entry)[k].slot;
    const c10::ScalarType dtype = call.operands[k].dtype;
    const bool is_packed = te::compute_type(dtype) == c10::kInt || te::is_readable_float8(dtype);
    if ((is_packed && trace_.slots[slot].is_input) || unpacked_slots_.contains(slot))
      return void(unpacked_slots_.insert(entry.first_result));
  }
}

int64_t OpenTrace::pending_bytes() const {
  if (!is_open()) return 0;
  return std::transform_reduce(trace_.slots.begin(), trace_.slots.end(), int64_t{0}, std::plus(),
                               std::mem_fn(&Trace::Slot::bytes));
}

void OpenTrace::note_orphan(int slot) {
  if (!kept_behind_.empty()) kept_behind_.extract(slot);  // freeing it reenters this, so extract it first
  if (!unpacked_slots_.empty()) unpacked_slots_.erase(slot);
  if (wide_slots_.erase(slot) > 0) cuts_.note_wide_value_gone();
  // Backward frees what forward saved. Those bytes were counted in the step's peak already, and backward ends.
  if (is_open() && trace_.slots[slot].is_input && !is_in_backward())
    cuts_.note_orphan(trace_.slots[slot].bytes, buffers_[slot]->is_drawn);
}

std::shared_ptr<GraphPlans> OpenTrace::close() {
  std::exchange(kept_behind_, {});
  mark_live_slots();
  if (share_invariants(trace_, knowledge_->costs().invariants)) position_ = knowledge_->trie().follow(trace_);
  // At any other flush, the program is waiting for some value.
  if (!activations_.empty() && std::string_view(trace_.flush_reason) == kSegmentIsFull)
    recipes_ = find_recipes(trace_, activations_, *recomputing_);
  for (const Recipe& recipe : recipes_) {
    for (const int position : recipe.positions) trace_.slots[trace_.entries[position].first_result].is_live = false;
    for (const int slot : recipe.sources) trace_.slots[slot].is_live = true;
  }
  return {knowledge_, &knowledge_->graph_at(*position_, trace_)};
}

void OpenTrace::note_results(Trace& trace) {
  for (const Recipe& recipe : recipes_) {
    std::exception_ptr failure;
    for (const int slot : recipe.sources) failure = failure ? failure : buffers_[slot]->failure;
    for (const int position : recipe.positions)
      static_cast<Contents&>(*buffers_[trace.entries[position].first_result]) = {.failure = failure};
    if (failure) continue;
    const auto recomputation = std::make_shared<Recomputation>(trace, buffers_, recipe, knowledge_);
    enlist(recomputation);
    recomputation->retire();
    stats().ops_to_recompute += std::ssize(recipe.positions);
  }
}

}  // namespace braid
