#include "backend/record/work.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "backend/record/signals.h"
#include "backend/record/watcher.h"
#include "backend/storage/rearranged.h"
#include "lowering/stats.h"

namespace braid {
namespace {

/// Short enough for Ctrl-C to feel prompt, and long beside the wait for the GIL.
constexpr auto kRunBetweenPauses = std::chrono::milliseconds(100);

/// While a thread waits to fork, no job is taken up.
int forks_waiting = 0;

std::vector<std::shared_ptr<Work>>& all_work() {
  static auto& instance = *new std::vector<std::shared_ptr<Work>>;  // leaked: tensors outlive static destructors
  return instance;
}

}  // namespace

/// It is closed from the start.
class Work::Part final : public Work {
  void note_orphan(int /*slot*/) override {}
  std::shared_ptr<GraphPlans> close() override { TORCH_INTERNAL_ASSERT(false); }
};

const std::vector<std::shared_ptr<Work>>& Work::all() { return all_work(); }

void Work::enlist(std::shared_ptr<Work> work) { all_work().push_back(std::move(work)); }

void Work::retire() {
  is_retired_ = true;
  if (is_empty()) std::erase(all_work(), shared_from_this());
}

bool Work::draws_from(const c10::GeneratorImpl* generator) const {
  return generator == nullptr ? !generators_.empty() : std::ranges::count(generators_, generator) > 0;
}

void Work::note_draw(const at::Generator& generator) {
  if (!draws_from(generator.unsafeGetGeneratorImpl())) generators_.push_back(generator.unsafeGetGeneratorImpl());
}

[[gnu::noinline]] void Work::note_origin(const Origin& origin) { op_origins_.resize(trace_.entries.size(), origin); }

Claim& Work::claim_on(int slot) const {
  return *std::ranges::find_if(buffers_[slot]->claims,
                               [&](const Claim& claim) { return claim.by == this && claim.slot == slot; });
}

std::shared_ptr<GraphPlans> Work::end_trace(const char* reason) {
  if (dumping(DumpTopic::Flush)) dump("flush", c10::str(trace_.entries.size(), " ops, because ", reason));
  trace_.flush_reason = reason;
  return close();
}

std::shared_ptr<Work> Work::split_off(const char* reason) {
  const std::shared_ptr<Work> part = std::make_shared<Part>();
  enlist(part);
  std::shared_ptr<GraphPlans> graph = end_trace(reason);
  for (int slot = 0; slot < std::ssize(buffers_); ++slot) claim_on(slot).by = part.get();
  std::swap(part->trace_, trace_);
  std::swap(part->buffers_, buffers_);
  std::swap(part->op_origins_, op_origins_);
  std::swap(part->knowledge_, knowledge_);
  part->hand_over(std::move(graph));
  part->retire();
  part->later_part_ = shared_from_this();
  earlier_part_ = part;
  reopen();
  return part;
}

void Work::hand_over(std::shared_ptr<GraphPlans> graph) {
  std::vector<Contents> contents(buffers_.size());
  for (int slot = 0; slot < std::ssize(buffers_); ++slot) {
    LazyBuffer* buffer = buffers_[slot];
    if (buffer == nullptr) continue;
    // Contents that other work may read are copied. The rest are moved into the job, which can then free or reuse them
    // early.
    const bool is_ours_alone =
        claim_on(slot).writes || (buffer->is_orphan && !trace_.slots[slot].is_live && buffer->claims.size() == 1);
    contents[slot] = is_ours_alone ? std::exchange<Contents>(*buffer, {}) : Contents(*buffer);
  }
  // The graph keeps its knowledge alive.
  const auto find_graph = [knowledge = knowledge_.get()](Trace& piece) -> GraphPlans& {
    const RecorderLock lock;
    return knowledge->graph_at(*knowledge->trie().follow(piece), piece);
  };
  job_.emplace(std::move(trace_), std::move(contents), std::move(graph), find_graph, knowledge_->plan_context(),
               earlier_plan());
}

void Work::hand_back() {
  for (int slot = 0; slot < std::ssize(buffers_); ++slot) {
    LazyBuffer* buffer = buffers_[slot];
    if (buffer == nullptr) continue;
    Contents& contents = job_->contents()[slot];
    if (claim_on(slot).writes) {
      static_cast<Contents&>(*buffer) = std::move(contents);
    } else if (contents.backing && buffer->backing &&
               (is_rearranged(contents.backing) || is_rearranged(buffer->backing))) {
      buffer->backing = std::move(contents.backing);  // the same values, perhaps in another form
    }
  }
  if (job_->failure()) (later_part_ ? later_part_->failure_ : failure_) = job_->failure();
  if (later_part_) later_part_->earlier_part_.reset();
  trace_ = job_->take_trace();
  note_results(trace_);
  job_.reset();
  discard();
}

void Work::discard() {
  for (int slot = 0; slot < std::ssize(buffers_); ++slot) {
    LazyBuffer* buffer = buffers_[slot];
    if (buffer == nullptr) continue;
    buffer->claims.erase(&claim_on(slot));
    if (buffer->is_orphan && buffer->claims.empty()) delete buffer;
  }
  trace_.clear();
  buffers_.clear();
  op_origins_.clear();
  generators_.clear();
  knowledge_.reset();
  ++jobs_done_;
  Knowledge::forget_if_full();
  reopen();
  if (is_retired_) retire();
}

void Work::discard_unwanted() {
  for (size_t k = all().size(); k-- > 0;) {
    if (!all()[k]->waits_for_a_use() || !all()[k]->is_open() || !all()[k]->is_in_vain()) continue;
    const std::shared_ptr<Work> unwanted = all()[k];
    unwanted->discard();
  }
}

void Work::mark_live_slots() {
  for (size_t slot = 0; slot < buffers_.size(); ++slot) trace_.slots[slot].is_live = !buffers_[slot]->is_orphan;
}

bool Work::is_in_vain() const {
  for (int slot = 0; slot < std::ssize(buffers_); ++slot) {
    const LazyBuffer* buffer = buffers_[slot];
    // A later part may claim it too.
    if (buffer != nullptr && (!buffer->is_orphan || buffer->claims.size() > 1) && claim_on(slot).writes) return false;
  }
  return generators_.empty();
}

bool Work::attend(const char* reason, Pauses pauses) {
  bool is_attended = false;
  clear_obstacles(pauses, [&]() -> Obstacle {
    TORCH_CHECK(attendant_ != std::this_thread::get_id(), "braid: the device was used from inside one of its own ops");
    const int64_t done_before = jobs_done_;
    RecorderLock::wait_until([&] { return jobs_done_ != done_before || (!attendant_ && forks_waiting == 0); });
    if (jobs_done_ != done_before) return {};
    if (earlier_part_) return {earlier_part_, reason};
    if (is_empty()) return {};
    if (is_open()) {
      hand_over(end_trace(reason));
      discard_unwanted();
    } else if (!errand_ && is_in_vain()) {
      job_->skip_rest();
    }
    hold();
    is_attended = true;
    return {};
  });
  return is_attended;
}

void Work::start_in_background() {
  const Watcher::Pause unwatched;
  const ActivityScope flushing(Activity::Flushing);
  if (!attend("", Pauses::No)) return;
  {
    const auto leave = c10::make_scope_exit([&] {
      const RecorderLock lock;
      let_go();
    });
    // This thread finds the plan and takes its first step, so plans are made in the same order in every process.
    if (!job_->resume(std::chrono::steady_clock::time_point()) && job_->suits_an_errand())
      errand_ = Errand::start([this] { job_->resume(std::chrono::steady_clock::now() + kRunBetweenPauses); });
    if (errand_) return void(++stats().graphs_overlapped);
  }
  finish("", Pauses::Yes);
}

bool Work::run(Pauses pauses) {
  errand_.reset();
  bool may_pause = pauses == Pauses::Yes && !target().traits.is_asynchronous;
  while (!job_->resume(may_pause ? PauseTime(std::chrono::steady_clock::now() + kRunBetweenPauses) : std::nullopt)) {
    if (can_handle_signals()) return false;
    may_pause = false;
  }
  return true;
}

void Work::let_go() {
  attendant_.reset();
  RecorderLock::notify();
}

void Work::finish(const char* reason, Pauses pauses) {
  const Watcher::Pause unwatched;
  const ActivityScope flushing(Activity::Flushing);
  bool is_over = false;
  while (!is_over && attend(reason, pauses)) {
    std::vector<Origin> op_origins;
    {
      const auto leave = c10::make_scope_exit([&] {
        const RecorderLock lock;
        if (is_over) {
          op_origins.swap(op_origins_);
          hand_back();
        }
        let_go();
      });
      is_over = run(pauses);
    }
    is_over ? explain_flush(op_origins) : handle_signals();
  }
  const RecorderLock lock;
  Work& whole = later_part_ ? *later_part_ : *this;
  if (owner_ == std::this_thread::get_id()) whole.raise_failure();
  if (whole.is_retired_ && is_over && whole.failure_) std::rethrow_exception(whole.failure_);  // its thread may be gone
}

void Work::prepare_to_fork() {
  RecorderLock::acquire();
  ++forks_waiting;
  RecorderLock::wait_until([] {
    return std::ranges::none_of(all(), [](const std::shared_ptr<Work>& work) {
      return work->attendant_ && work->attendant_ != std::this_thread::get_id();
    });
  });
  wait_for_errand();
}

void Work::resume_in_parent() {
  --forks_waiting;
  RecorderLock::notify();
  RecorderLock::release();
}

void Work::resume_in_child() {
  forks_waiting = 0;
  RecorderLock::forget_waiters();
  forget_crew_after_fork();
  RecorderLock::release();
}

void finish_each(c10::function_ref<bool(const Work&)> is_wanted, const char* reason, Pauses pauses) {
  c10::SmallVector<std::shared_ptr<Work>, 2> wanted;
  {
    const RecorderLock lock;
    Work::discard_unwanted();
    for (const std::shared_ptr<Work>& work : Work::all()) {
      if ((!work->is_empty() || work->has_failed()) && !work->waits_for_a_use() && is_wanted(*work))
        wanted.push_back(work);
    }
  }
  for (const std::shared_ptr<Work>& work : wanted) work->finish(reason, pauses);
}

}  // namespace braid
