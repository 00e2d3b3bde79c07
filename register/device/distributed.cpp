// Collectives on braid tensors. The process group's own backend, such as Gloo or NCCL, gets the backing tensors.

#include "register/device/distributed.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <list>
#include <mutex>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "backend/plan/plan_cache.h"
#include "backend/record/loan.h"
#include "backend/record/recorder.h"
#include "backend/target/backing.h"
#include "ops/tensor_lists.h"
#include "register/registrations.h"

namespace braid {
namespace {

using c10::ivalue::Future;

/// The tensors that one collective works on. It keeps their storages alive, so no plan takes their memory for scratch.
class CollectiveLoan {
 public:
  explicit CollectiveLoan(const std::string& op)
      : op_(op),
        loan_(Loan::Borrower::Library, op.c_str(), [&] { return c10::str("calls ", op, ", which communicates"); }) {}

  at::Tensor lend(const at::Tensor& tensor, bool is_written) {
    TORCH_CHECK(tensor.is_privateuseone(),
                "Expected all tensors to be on the same device, but found at least two devices, ", braid_device(),
                " and ", tensor.device(), "! (in ", op_, ")");
    // A backend may use its inputs for scratch.
    at::Tensor backing = loan_.lend(tensor, Intent::Write);
    if (is_written && tensor.nbytes() < tensor.storage().nbytes()) {
      transfers_.emplace_back(tensor.storage());
      fills_parts_ = true;
    }
    return backing;
  }

  /// A backend returns the tensors that it was given, views of them, or new ones.
  c10::IValue to_braid(c10::IValue value) const {
    torch::jit::Stack values{std::move(value)};
    loan_.adopt(values);
    return values[0];
  }

  /// Once the collective is done. The backend's thread and the program's may both call it.
  void settle() {
    std::call_once(is_settled_, [&] { transfers_.clear(); });
  }

  /// In a callback of the future, whose current streams follow the collective. Only the work that uses its tensors will
  /// wait for it, so DistributedDataParallel's transfers overlap with backward. Returns false if that cannot be.
  bool settle_lazily(Future& done) {
    const c10::Device device = target().device();
    if (done.hasError() || fills_parts_ || std::ranges::count(done.devices(), device) == 0) return false;
    bool is_all_lent = true;
    map_tensors(done.value(), [&](const at::Tensor& result) {
      is_all_lent = is_all_lent && loan_.has_lent(result.storage());
      return result;
    });
    if (!is_all_lent) return false;
    c10::Event event(device.type());
    event.record(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
    loan_.return_at(std::move(event));
    return true;
  }

 private:
  const std::string& op_;
  Loan loan_;
  std::list<Transfer> transfers_;
  bool fills_parts_ = false;
  std::once_flag is_settled_;
};

/// Collectives whose handles were dropped while they ran. NCCL asks the allocator not to reuse their memory, but plans
/// and the arena would not know, so their loans last until they are done.
struct DroppedCollectives {
  static DroppedCollectives& instance() {
    static auto& only = *new DroppedCollectives;  // leaked: CUDA is gone by the time of static destructors
    return only;
  }

  using List = std::list<std::pair<c10::intrusive_ptr<c10d::Work>, std::shared_ptr<CollectiveLoan>>>;
  std::mutex mutex;
  List running;
};

/// The backend's Work, with braid tensors for results. Every way of waiting for it settles the loan, and on CUDA makes
/// Braid's stream wait. With a future, the stream waits only when it uses the tensors.
class BraidWork final : public c10d::Work {
 public:
  BraidWork(c10::intrusive_ptr<c10d::Work> work, std::shared_ptr<CollectiveLoan> loan, bool is_async)
      : Work(/*rank=*/-1, work->retrieveOpType()),
        work_(std::move(work)),
        loan_(std::move(loan)),
        is_async_(is_async) {}

  ~BraidWork() override {
    if (is_followed_ || !target().stream()) return;
    DroppedCollectives& dropped = DroppedCollectives::instance();
    const std::lock_guard lock(dropped.mutex);
    dropped.running.emplace_back(std::move(work_), std::move(loan_));
  }

  bool wait(std::chrono::milliseconds timeout) override {
    // What was recorded since the call is the work that the caller meant to overlap with it.
    if (is_async_) flush_this_thread("a collective is awaited");
    const BackingScope scope;
    const bool is_done = work_->wait(timeout);
    if (is_done) finished();
    return is_done;
  }
  void synchronize() override {
    const BackingScope scope;
    work_->synchronize();
    finished();
  }
  void blockCurrentStream() override {
    const BackingScope scope;
    work_->blockCurrentStream();
    if (target().stream()) settle();
  }
  bool isCompleted() override {
    const BackingScope scope;
    const bool is_done = work_->isCompleted();
    if (is_done) settle();
    return is_done;
  }

  std::vector<at::Tensor> result() override {
    std::vector<at::Tensor> tensors;
    {
      const BackingScope scope;
      tensors = work_->result();
    }
    return loan_->to_braid(tensors).toTensorVector();
  }

  c10::intrusive_ptr<Future> getFuture() override {
    const c10::intrusive_ptr<Future> backends = work_->getFuture();
    is_followed_ = true;
    auto ours = c10::make_intrusive<Future>(backends->elementType());
    backends->addCallback([ours, loan = loan_](Future& done) {
      c10::IValue value;
      try {
        if (!loan->settle_lazily(done)) {
          const BackingScope scope;
          done.waitAndThrow();
          loan->settle();
        }
        value = loan->to_braid(done.value());
      } catch (...) {
        return ours->setError(std::current_exception());
      }
      ours->markCompleted(std::move(value));
    });
    return ours;
  }

  bool isSuccess() const override { return work_->isSuccess(); }
  std::exception_ptr exception() const override { return work_->exception(); }
  int sourceRank() const override { return work_->sourceRank(); }
  void abort() override { work_->abort(); }
  c10::intrusive_ptr<Future> getFutureResult() override { return work_->getFutureResult(); }
  float getDuration() const override { return work_->getDuration(); }
  uint64_t getSequencenumber() const override { return work_->getSequencenumber(); }

 private:
  void settle() {
    loan_->settle();
    is_followed_ = true;
  }
  void finished() {
    settle();
    Work::synchronize();  // leaves c10d's registry of unfinished work
  }

  c10::intrusive_ptr<c10d::Work> work_;
  std::shared_ptr<CollectiveLoan> loan_;
  bool is_async_;
  /// Later work on its memory will wait for it.
  std::atomic<bool> is_followed_ = false;
};

/// For a blocking collective on a side stream, as FSDP makes them. It runs on the backend's own stream instead, and
/// whatever uses its tensors waits for it. Python waits for any Work that it is given, so this returns null if waiting
/// on use is enough.
c10::intrusive_ptr<c10d::Work> unless_awaited_by_use(c10::intrusive_ptr<c10d::Work> work) {
  const c10::intrusive_ptr<Future> future = work->getFuture();
  return future->completed() && !future->hasError() ? nullptr : std::move(work);
}

void run_collective(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (!keys.has(c10::DispatchKey::PrivateUse1)) {
    return op.redispatchBoxed(keys.remove(c10::DispatchKey::BackendSelect), stack);
  }
  take_plans_at_fixed_runs();
  forget_finished_collectives();
  const c10::FunctionSchema& schema = op.schema();
  const auto loan = std::make_shared<CollectiveLoan>(schema.name());
  bool is_async = true, overlaps = false;
  {
    const BackingScope scope;
    c10::IValue* value = &torch::jit::peek(*stack, 0, schema.arguments().size());
    for (const c10::Argument& argument : schema.arguments()) {
      if (argument.name() == "async_op") {
        is_async = value->toBool();
        overlaps = !is_async && asks_for_overlap();
        *value = is_async || overlaps;
      }
      // These schemas do not mark what they write.
      const bool is_written = schema.name() != "c10d::send" && !argument.name().starts_with("input");
      *value = map_tensors(*value, [&](const at::Tensor& tensor) { return loan->lend(tensor, is_written); });
      ++value;
    }
    op.redispatchBoxed(c10::DispatchKeySet(backing_dispatch_key()), stack);
  }
  for (size_t k = 0; k < schema.returns().size(); ++k) {
    c10::IValue& result = torch::jit::peek(*stack, k, schema.returns().size());
    if (!result.isCustomClass()) {
      result = loan->to_braid(result);
    } else if (auto work = result.toCustomClass<c10d::Work>()) {  // NCCL has none for a call on the caller's stream
      work = c10::make_intrusive<BraidWork>(std::move(work), loan, is_async);
      result = overlaps ? unless_awaited_by_use(std::move(work)) : std::move(work);
    }
  }
}

/// For DistributedDataParallel's statistics. A timing event would cut the trace, so these are the host's times.
class HostTimer final : public c10d::Timer {
 public:
  std::optional<int64_t> measureDifference(Event start, Event end) override {
    const std::optional<int64_t> from = getTimestamp(start);
    const std::optional<int64_t> to = getTimestamp(end);
    return from && to && *to >= *from ? std::optional(*to - *from) : std::nullopt;
  }
};

}  // namespace

void forget_finished_collectives() {
  DroppedCollectives& dropped = DroppedCollectives::instance();
  DroppedCollectives::List looked_at;  // outside the lock, since dropping a tensor can take the GIL
  {
    const std::lock_guard lock(dropped.mutex);
    looked_at.swap(dropped.running);
  }
  std::erase_if(looked_at, [](const auto& collective) { return collective.first->isCompleted(); });
  const std::lock_guard lock(dropped.mutex);
  dropped.running.splice(dropped.running.end(), looked_at);
}

void register_distributed() {
  // c10d has its own PrivateUse1 kernels, which a second registration would override with a warning.
  torch::Library& library = library_for("c10d", c10::DispatchKey::BackendSelect);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (!name.name.starts_with("c10d::")) continue;
    library.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<&run_collective>());
  }
  c10d::TimerRegistry()->Register(kBraid, [](c10::Device /*device*/) { return std::make_unique<HostTimer>(); });
}

}  // namespace braid
