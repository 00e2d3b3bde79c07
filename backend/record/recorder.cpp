#include "backend/record/recorder.h"

#include <ATen/MemoryOverlap.h>
#include <c10/util/ScopeExit.h>
#include <pthread.h>
#include <torch/csrc/autograd/graph_task.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "backend/cuda/replay/gpu.h"
#include "backend/cuda/replay/graph_cache.h"
#include "backend/program/capture.h"
#include "backend/record/cut_policy.h"
#include "backend/record/generator.h"
#include "backend/record/signals.h"
#include "backend/record/trace_trie.h"
#include "backend/run/trace_runner.h"
#include "backend/storage/recorder_lock.h"
#include "backend/target/target.h"
#include "lowering/codegen/cpu/subnormals.h"
#include "lowering/stats.h"

namespace braid {
namespace {

/// Past these sizes all that was learned is forgotten, which bounds memory and the number of loaded kernels.
constexpr size_t kMaxCalls = 1 << 15;
constexpr size_t kMaxVertices = 1 << 18;
constexpr size_t kMaxGraphOperands = 1 << 20;
constexpr int64_t kMaxPlans = 1 << 12;
/// Short enough for Ctrl-C to feel prompt, and long beside the wait for the GIL.
constexpr auto kRunBetweenPauses = std::chrono::milliseconds(100);

/// Whether a caller is ready for `Paused`. It must then hold no lock but the recorder's.
enum class Pauses : bool { No, Yes };
/// Thrown to unwind to where the lock can be let go, with the trace half run.
struct Paused {};

class Recorder {
 public:
  Recorded record(const Signature& signature, Results& results, const Call*& call) {
    if (runner_.is_running()) [[unlikely]]
      finish_run(Pauses::Yes);
    call = calls_->find(signature.words);
    if (call == nullptr) return Recorded::Unknown;
    if (!call->is_recordable || (call->writes && overlaps_itself(*call, signature))) return Recorded::No;
    const at::Generator* generator = call->is_random ? &backing_generator(signature.generator) : nullptr;
    c10::SmallVector<LazyBuffer*, 8> operands;
    for (size_t k = 0; k < signature.tensors.size(); ++k) {
      operands.push_back(&buffer_of(*signature.tensors[k]));
      check_fits_storage(*signature.tensors[k], operands.back()->bytes);
    }
    const CutPolicy::NextOp next{call->node->hash(), !signature.op.declared.is_fusible,
                                 torch::autograd::get_current_graph_task_id() >= 0,
                                 call->results.empty() ? 0 : call->result_bytes[0], signature.is_of_list};
    const char* reason = settings_changed(next.is_builtin) ? "PyTorch's settings changed" : cuts_.reason_to_cut(next);
    if (reason != nullptr) {
      const std::shared_ptr<CallTable> before = calls_;
      flush(reason, Pauses::Yes);
      if (calls_ != before) call = calls_->add(*call, signature.words);
    }
    if (trace_.entries.empty()) begin_trace();
    append(*call, signature, operands, generator, results);
    cuts_.note_op(next);
    stats().ops_recorded.store(stats().ops_recorded.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    return Recorded::Yes;
  }

  void flush(const char* reason, Pauses pauses = Pauses::No) {
    if (trace_.entries.empty()) return end_trace();
    if (!runner_.is_running()) {
      if (dumping(DumpTopic::Flush)) dump("flush", c10::str(trace_.entries.size(), " ops, because ", reason));
      trace_.flush_reason = reason;
      for (size_t slot = 0; slot < buffers_.size(); ++slot) trace_.slots[slot].is_live = !buffers_[slot]->is_orphan;
      runner_.start(trace_, buffers_, graph_at(*position_, trace_), codegen(), calls_);
    }
    finish_run(pauses);
  }

  void run_linked(LinkedTrace& linked, c10::ArrayRef<LazyBuffer*> buffers) {
    if (runner_.is_running()) finish_run(Pauses::No);
    if (!linked.trace.generators.empty() && has_random_ops()) flush("a program draws random numbers");
    if (linked.table != calls_) link(linked);
    runner_.start(linked.trace, buffers, *linked.graph, codegen(), calls_);
    runner_.resume(std::nullopt);
  }

  const Call* intern(const Call& call, c10::IntArrayRef words) {
    const Call* known = calls_->find(words);
    return known != nullptr && known->is_recordable ? known : calls_->add(call, words);
  }

  void settle(const LazyBuffer& buffer, Intent intent, const char* reason, Pauses pauses) {
    if (buffer.slot >= 0 && (intent != Intent::Read || is_written_[buffer.slot] || runner_.is_running()))
      flush(reason, pauses);
  }

  c10::Storage materialize(LazyBuffer& buffer, Intent intent, const char* reason) {
    settle(buffer, intent, reason, Pauses::Yes);
    if (intent == Intent::Replace) buffer.damage = {};
    if (intent != Intent::Read) buffer.host_number.reset();
    if (buffer.damage.blocks_reads()) {
      // Eager would not have reached what was recorded before the user learns of the fault, so that must meet it first.
      if (!buffer.damage.fault->is_delivered()) flush("an error is raised", Pauses::Yes);
      buffer.damage.fault->raise();
    }
    if (!buffer.backing) {
      const BackingScope scope;
      buffer.backing = retrying_without_graphs([&] { return allocate_backing(buffer.bytes); });
    }
    return buffer.backing;
  }

  void release(LazyBuffer* buffer) {
    if (buffer->slot < 0) {
      delete buffer;
      return;
    }
    buffer->is_orphan = true;
    // Backward frees what forward saved. Those bytes were counted in the step's peak already, and backward ends.
    if (trace_.slots[buffer->slot].is_input && torch::autograd::get_current_graph_task_id() < 0)
      cuts_.note_orphan(buffer->bytes);
  }

  void forget() {
    calls_ = std::make_shared<CallTable>();
    trie_ = {};
    graph_operands_ = 0;
    cuts_ = CutPolicy(gpu() != nullptr);
    plans_forgotten_ = plans_started();
    position_ = trie_.root();
  }

  CallTable& calls() { return *calls_; }
  const std::shared_ptr<CallTable>& shared_calls() const { return calls_; }
  bool has_random_ops() const { return !trace_.generators.empty(); }
  void set_codegen(Codegen& codegen) { codegen_ = &codegen; }

 private:
  void finish_run(Pauses pauses) {
    const auto reset = c10::make_scope_exit([&] {
      if (!runner_.is_running()) end_trace();
    });
    const Capture::Pause pause;
    bool may_pause = pauses == Pauses::Yes && gpu() == nullptr && RecorderLock::is_outermost();
    while (true) {
      runner_.resume(may_pause ? PauseTime(std::chrono::steady_clock::now() + kRunBetweenPauses) : std::nullopt);
      if (!runner_.is_running()) return;
      if (can_handle_signals()) throw Paused();
      may_pause = false;
    }
  }

  /// Of the flags, only the default dtype and the treatment of subnormals bear on fusible ops, which are most of the
  /// ops.
  bool settings_changed(bool is_builtin) const {
    if (trace_.entries.empty()) return false;
    return is_builtin ? trace_.settings != Settings::current()
                      : trace_.settings.default_dtype != c10::get_default_dtype_as_scalartype() ||
                            trace_.settings.subnormals != subnormal_mode();
  }

  Codegen& codegen() {
    if (codegen_ == nullptr) codegen_ = &find_codegen(options().codegen, options().target);
    return *codegen_;
  }

  void begin_trace() {
    codegen();  // a bad name is raised before anything is recorded
    trace_.settings = Settings::current();
  }

  /// Finds the trace's plans by the path through the trie that recording it would take.
  void link(LinkedTrace& linked) {
    Trace& trace = linked.trace;
    std::vector<const Call*> calls;
    TraceTrie::Vertex* vertex = trie_.root();
    for (const Trace::Entry& entry : trace.entries) {
      calls.push_back(intern(*entry.call, entry.call->words));
      TraceTrie::Wiring wiring;
      for (const Trace::Operand& operand : trace.operands_of(entry)) wiring.push_back(wire(trace, operand.slot));
      vertex = trie_.step(vertex, calls.back()->node, wiring);
    }
    linked.graph = &graph_at(*vertex, trace);
    for (size_t k = 0; k < calls.size(); ++k) trace.entries[k].call = calls[k];
    linked.table = calls_;
  }

  PhasedGraph& graph_at(TraceTrie::Vertex& end, const Trace& trace) {
    std::vector<bool> liveness(trace.slots.size());
    for (size_t slot = 0; slot < liveness.size(); ++slot) liveness[slot] = trace.slots[slot].is_live;
    const auto [graph, is_new] = end.graphs.try_emplace(std::move(liveness), trace, /*guards_writes=*/!on_cuda());
    if (is_new) graph_operands_ += trace.operands.size() + trace.slots.size();
    return graph->second;
  }

  static int32_t wire(const Trace& trace, int slot) { return 2 * slot + (trace.slots[slot].is_input ? 1 : 0); }

  void end_trace() {
    for (LazyBuffer* buffer : buffers_) {
      buffer->slot = -1;
      if (buffer->is_orphan) delete buffer;
    }
    buffers_.clear();
    is_written_.clear();
    trace_.clear();
    cuts_.note_cut();
    position_ = trie_.root();
    if (calls_->size() > kMaxCalls || trie_.size() > kMaxVertices || graph_operands_ > kMaxGraphOperands ||
        plans_started() - plans_forgotten_ > kMaxPlans) {
      forget();
    }
  }

  void add_slot(LazyBuffer& buffer, bool is_written) {
    buffer.slot = static_cast<int>(buffers_.size());
    buffers_.push_back(&buffer);
    is_written_.push_back(is_written);
    trace_.slots.push_back({buffer.bytes, buffer.backing || buffer.damage.fault});
  }

  void append(const Call& call, const Signature& signature, c10::ArrayRef<LazyBuffer*> operands,
              const at::Generator* generator, Results& results) {
    Trace::Entry entry{&call, static_cast<uint32_t>(trace_.operands.size()),
                       static_cast<uint32_t>(trace_.scalars.size()), static_cast<uint32_t>(trace_.generators.size()),
                       0};
    TraceTrie::Wiring wiring;
    for (size_t k = 0; k < operands.size(); ++k) {
      LazyBuffer& buffer = *operands[k];
      if (buffer.slot < 0) add_slot(buffer, !buffer.backing);
      if (call.is_written[k]) is_written_[buffer.slot] = true;
      trace_.operands.push_back({buffer.slot, signature.tensors[k]->storage_offset()});
      wiring.push_back(wire(trace_, buffer.slot));
    }
    trace_.scalars.insert(trace_.scalars.end(), signature.scalars.begin(), signature.scalars.end());
    if (generator != nullptr) trace_.generators.push_back(*generator);
    entry.first_result = static_cast<int>(buffers_.size());
    for (const Return& value : call.returns) {
      if (value.kind != Return::Kind::Fresh) {
        results.push_back(value.constant);
        continue;
      }
      c10::Storage storage = new_lazy_storage(call.result_bytes[value.index]);
      add_slot(buffer_of(*storage.unsafeGetStorageImpl()), true);
      results.emplace_back(tensor_on(std::move(storage), call.results[value.index], 0));
    }
    trace_.entries.push_back(entry);
    position_ = trie_.step(position_, call.node, wiring);
  }

  Trace trace_;
  /// By slot.
  std::vector<LazyBuffer*> buffers_;
  std::vector<bool> is_written_;
  std::shared_ptr<CallTable> calls_ = std::make_shared<CallTable>();
  TraceTrie trie_;
  /// While it is paused, it runs `trace_`.
  TraceRunner runner_;
  TraceTrie::Vertex* position_ = trie_.root();
  /// Of all graphs in the trie. Graphs that share their vertices still have a size pattern and plans each.
  size_t graph_operands_ = 0;
  int64_t plans_forgotten_ = 0;
  CutPolicy cuts_{gpu() != nullptr};
  Codegen* codegen_ = nullptr;
};

Recorder& recorder() {
  static Recorder& instance = *new Recorder;  // leaked: tensors outlive static destructors
  return instance;
}

/// Calls `use` with the lock held, again after each pause of a run.
template <typename Use>
auto with_pauses(const Use& use) {
  while (true) {
    try {
      const RecorderLock lock;
      return use();
    } catch (const Paused&) {  // NOLINT(bugprone-empty-catch): what the handlers raise is not its consequence
    }
    handle_signals();
  }
}

/// OpenMP's threads are missing in a forked child, whose first parallel op would wait for them for ever. Ended here,
/// they start again in each process when it needs them.
void prepare_to_fork() {
  RecorderLock::acquire();
#ifdef _OPENMP
  omp_pause_resource_all(omp_pause_soft);
#endif
}

}  // namespace

bool overlaps_itself(const Call& call, const Signature& signature) {
  const bool is_pointwise = call.op->declared.is_in_place && call.op->declared.can_probe;
  const c10::ArrayRef<c10::TensorImpl*> tensors = signature.tensors;
  if (tensors.size() > 16) {
    std::vector<const c10::StorageImpl*> storages;
    for (const c10::TensorImpl* tensor : tensors) storages.push_back(tensor->unsafe_storage().unsafeGetStorageImpl());
    std::ranges::sort(storages);
    return std::ranges::adjacent_find(storages) != storages.end();
  }
  for (size_t written = 0; written < tensors.size(); ++written) {
    for (size_t other = 0; call.is_written[written] && other < tensors.size(); ++other) {
      if (other == written || !tensors[written]->unsafe_storage().is_alias_of(tensors[other]->unsafe_storage()))
        continue;
      if (!is_pointwise || at::get_overlap_status(tensors[written], tensors[other]) == at::MemOverlapStatus::Partial)
        return true;
    }
  }
  return false;
}

Recorded try_record(const Signature& signature, Results& results) {
  if (!signature.is_recordable) return Recorded::No;
  // Recording has no device work to overlap, so handing backward to autograd's device thread only costs time.
  thread_local const bool backward_stays_here =
      (c10::AutogradState::get_tls_state().set_multithreading_enabled(false), true);
  static_cast<void>(backward_stays_here);
  Capture* capture = Capture::current();
  const Call* call = nullptr;
  const Recorded outcome = with_pauses([&] {
    const Recorded recorded = recorder().record(signature, results, call);
    if (recorded == Recorded::Yes && capture != nullptr) capture->keep(recorder().shared_calls());
    return recorded;
  });
  if (outcome == Recorded::Yes && capture != nullptr) capture->append(*call, signature, results);
  return outcome;
}

std::pair<const Call*, std::shared_ptr<CallTable>> intern_call(const Call& call, c10::IntArrayRef words) {
  const RecorderLock lock;
  return {recorder().intern(call, words), recorder().shared_calls()};
}

void run_linked(LinkedTrace& linked, c10::ArrayRef<LazyBuffer*> buffers) {
  const RecorderLock lock;
  recorder().run_linked(linked, buffers);
}

void settle(const LazyBuffer& buffer, Intent intent, const char* reason) {
  const RecorderLock lock;
  recorder().settle(buffer, intent, reason, Pauses::No);
}

void learn_call(Call call, c10::IntArrayRef words) {
  const RecorderLock lock;
  if (recorder().calls().size() > kMaxCalls) recorder().flush("the table of calls is full");
  recorder().calls().add(std::move(call), words);
}

std::optional<RuleCheck> find_rule_check(const std::vector<int64_t>& structure) {
  const RecorderLock lock;
  const auto& checks = recorder().calls().rule_checks;
  const auto found = checks.find(structure);
  return found == checks.end() ? std::nullopt : std::optional(found->second);
}

void learn_rule_check(std::vector<int64_t> structure, RuleCheck check) {
  const RecorderLock lock;
  recorder().calls().rule_checks.insert_or_assign(std::move(structure), std::move(check));
}

void flush(const char* reason) {
  with_pauses([&] { recorder().flush(reason, Pauses::Yes); });
}

void flush_random_ops() {
  refuse_capture("reads or sets the state of a random generator");
  const RecorderLock lock;
  if (recorder().has_random_ops()) recorder().flush("a generator's state is needed");
}

c10::Storage materialize(LazyBuffer& buffer, Intent intent, const char* reason) {
  return with_pauses([&] { return recorder().materialize(buffer, intent, reason); });
}

void release_buffer(LazyBuffer* buffer) noexcept {
  const RecorderLock lock;
  recorder().release(buffer);
}

void use_codegen(const std::string& name) {
  const RecorderLock lock;
  Codegen& codegen = find_codegen(name, options().target);
  recorder().flush("the codegen changed");
  recorder().forget();
  recorder().set_codegen(codegen);
}

void install_fork_handlers() {
  pthread_atfork(&prepare_to_fork, &RecorderLock::release, [] {
    RecorderLock::release();
    reset_planner_after_fork();
    note_fork();
  });
}

}  // namespace braid
