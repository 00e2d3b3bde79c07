#include "backend/record/recorder.h"

#include <ATen/MemoryOverlap.h>
#include <c10/core/AutogradState.h>
#include <pthread.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "backend/explain/explain.h"
#include "backend/record/open_trace.h"
#include "backend/record/watcher.h"
#include "backend/storage/rearranged.h"
#include "backend/target/backing.h"

namespace braid {
namespace {

/// Recording has no device work to overlap, so handing backward to autograd's device thread only costs time, and would
/// put forward and backward in two traces. It is set at each op, since leaving inference mode or any other guard of
/// autograd's state puts the old value back.
void keep_backward_on_this_thread() { c10::AutogradState::get_tls_state().set_multithreading_enabled(false); }

/// If a tensor that could not be computed is a gradient that backward is about to add to, this resets it to zero. In
/// eager it would not exist, since the failed backward would not have reached it.
[[gnu::noinline]] bool restart_gradient(const c10::TensorImpl& lost) {
  const auto node = torch::autograd::get_current_node();
  const auto* accumulation = dynamic_cast<const torch::autograd::AccumulateGrad*>(node.get());
  if (accumulation == nullptr || accumulation->variable.grad().unsafeGetTensorImpl() != &lost) return false;
  const BackingScope scope;
  tensor_on(lost.storage(), {c10::kByte, {static_cast<int64_t>(lost.storage().nbytes())}, {1}}, 0).zero_();
  return true;
}

/// OpenMP's threads are missing in a forked child, whose first parallel op would wait for them forever. So they are
/// stopped here, and each process starts them again when it needs them.
void prepare_to_fork() {
  Work::prepare_to_fork();
  Rearranged::prepare_to_fork();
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

const char* why_not_recordable(const Call& call) {
  if (call.op->effects.masks_set_sizes) return "a mask decides the size of its result";
  if (call.op->declared.shape_rule != nullptr) return "Braid cannot predict its result for these arguments";
  return call.writes ? "it resizes the tensor that it writes" : "its result is not a new dense tensor";
}

// Every op comes this way, so all that it calls in this folder is inlined.
[[gnu::flatten]] Recorded try_record(const Signature& signature, Results& results) {
  keep_backward_on_this_thread();
  if (signature.why_at_once != nullptr) return {Recorded::No, signature.why_at_once};
  const ExplainedRecording explained;
  OpenTrace& trace = OpenTrace::of_this_thread();
  Watcher* watcher = Watcher::current();
  OpenTrace::Attempt attempt;
  for (bool is_valid = false;;) {
    clear_obstacles(Pauses::Yes, [&] {
      attempt = trace.record(signature, results, is_valid);
      if (attempt.outcome == Recorded::Yes && watcher != nullptr) watcher->keep(trace.knowledge()->calls());
      if (explained.is_explained() && attempt.outcome == Recorded::Yes) [[unlikely]]
        trace.note_origin(explained.origin());
      return std::move(attempt.obstacle);
    });
    if (attempt.to_be_started) {
      attempt.to_be_started->start_in_background();
    } else if (attempt.to_be_proven_with) {
      is_valid = trace.shows_valid(*attempt.call, signature);
      if (!is_valid) return {Recorded::No, kMayRefuseValues};
    } else if (!attempt.failure) {
      break;
    } else if (!restart_gradient(*attempt.failed_tensor)) {
      std::rethrow_exception(attempt.failure);
    }
  }
  if (attempt.outcome != Recorded::Yes) return attempt.outcome;
  if (watcher != nullptr) watcher->append(*attempt.call, signature, results);
  explained.finish();
  return attempt.outcome;
}

std::pair<const Call*, std::shared_ptr<CallTable>> intern_call(const Call& call, c10::IntArrayRef words) {
  const OpenTrace& trace = OpenTrace::of_this_thread();
  const RecorderLock lock;
  return {trace.knowledge()->intern(call, words), trace.knowledge()->calls()};
}

void learn_call(Call call, c10::IntArrayRef words) {
  OpenTrace& trace = OpenTrace::of_this_thread();
  clear_obstacles(Pauses::No, [&]() -> Obstacle {
    if (trace.knowledge()->has_too_many_calls()) {
      if (!trace.is_empty()) return {trace.shared_from_this(), "Braid's table of ops and their sizes is full"};
      Knowledge::forget_if_full();
    }
    trace.knowledge()->calls()->add(std::move(call), words);
    return {};
  });
}

bool involves_wide_values(const Call& call, int64_t result_bytes) {
  const OpenTrace& trace = OpenTrace::of_this_thread();
  const RecorderLock lock;
  return trace.holds_wide_values() || (result_bytes >= trace.knowledge()->wide_bytes() && widens(call, result_bytes));
}

int64_t wide_bytes() {
  const RecorderLock lock;
  return Knowledge::latest()->wide_bytes();
}

std::optional<RuleCheck> find_rule_check(const std::vector<int64_t>& structure) {
  const RecorderLock lock;
  const auto& checks = Knowledge::latest()->calls()->rule_checks;
  const auto found = checks.find(structure);
  return found == checks.end() ? std::nullopt : std::optional(found->second);
}

void learn_rule_check(std::vector<int64_t> structure, RuleCheck check) {
  const RecorderLock lock;
  Knowledge::latest()->calls()->rule_checks.insert_or_assign(std::move(structure), std::move(check));
}

void flush(const char* reason) {
  finish_each([](const Work& /*work*/) { return true; }, reason, Pauses::Yes);
}

void flush_this_thread(const char* reason) { OpenTrace::of_this_thread().finish(reason, Pauses::Yes); }

void flush_if_worth_overlapping(const char* reason) {
  OpenTrace& trace = OpenTrace::of_this_thread();
  if (const RecorderLock lock; trace.pending_bytes() < CutPolicy::kBytesWorthACut) return;
  trace.finish(reason, Pauses::Yes);
}

void flush_if_backward_ended() {
  OpenTrace& trace = OpenTrace::of_this_thread();
  if (const RecorderLock lock; !trace.holds_backward() || torch::autograd::get_current_graph_task_id() >= 0) return;
  trace.finish(kBackwardEnded, Pauses::Yes);
}

void flush_if_holding_too_much() {
  OpenTrace& trace = OpenTrace::of_this_thread();
  if (const RecorderLock lock; !trace.holds_too_much()) return;
  trace.finish(kHoldsTooMuch, Pauses::Yes);
}

void keep_behind(const at::Tensor& pending, c10::Storage source) {
  OpenTrace& trace = OpenTrace::of_this_thread();
  const RecorderLock lock;
  trace.keep_behind(pending, std::move(source));
}

// The caller may hold the generator's mutex, which a signal's handler could need.
void flush_draws(const c10::GeneratorImpl* generator) {
  finish_each([&](const Work& work) { return work.draws_from(generator); }, "a generator's state is needed",
              Pauses::No);
}

void use_codegen(const std::string& name) {
  Codegen& codegen = find_codegen(name, options().target);
  flush("the codegen changed");
  const RecorderLock lock;
  Knowledge::start_again_with(codegen);
}

void install_fork_handlers() {
  const auto resume_in_parent = [] {
    Rearranged::resume_in_parent();
    Work::resume_in_parent();
  };
  pthread_atfork(&prepare_to_fork, resume_in_parent, [] {
    Rearranged::resume_in_child();
    Work::resume_in_child();
    reset_planner_after_fork();
  });
}

}  // namespace braid
