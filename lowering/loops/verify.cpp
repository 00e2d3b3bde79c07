#include <c10/util/Exception.h>

#include <algorithm>
#include <set>

#include "lowering/loops/nest.h"

namespace braid::loops {
namespace {

class Verifier {
 public:
  Verifier(const Nest& nest, const te::Kernel& kernel)
      : nest_(nest), kernel_(kernel), is_stored_(kernel.stores.size()) {
    for (const std::string& name : nest.given) declare(name);
  }

  void check_all() {
    check_block(nest_.body);
    require(std::ranges::count(is_stored_, false) == 0, "a store is never made");
  }

  void operator()(const Let& let) {
    check(let.value);
    declare(let.name);
  }
  void operator()(const BindAxis& bind) {
    require(bind.axis >= 0 && bind.axis < std::ssize(kernel_.axes), "it binds an axis that the kernel lacks");
    (*this)(Let{name_of_axis(bind.axis), bind.value});
  }
  void operator()(const Loop& loop) {
    for (const Index* bound : {&loop.first, &loop.end, &loop.step}) check(*bound);
    require(!loop.step.is(0), "the loop over ", loop.counter, " never ends");
    ++loops_open_;
    check_block(loop.body, loop.counter);
    --loops_open_;
  }
  void operator()(const When& when) {
    check(when.condition);
    check_block(when.body);
  }
  void operator()(const Leave& leave) {
    check(leave.condition);
    require(leave.what == Leave::What::Kernel || loops_open_ > 0, "it leaves a loop that it is not in");
  }
  void operator()(const Barrier& /*barrier*/) {}

  void operator()(const Compute& compute) {
    const te::Expr& expr = kernel_.exprs.at(compute.value);
    require(!expr.accumulates(), "it computes a reduction or a scan without a loop");
    for (const int operand : expr.operands()) need(named("value", operand));
    if (expr.has_access()) check_access(expr.payload, /*moves_lanes=*/expr.reads_memory());
    declare(named("value", compute.value));
  }
  void operator()(const Store& store) {
    need(named("value", store.value));
    check_access(kernel_.stores.at(store.store).access, /*moves_lanes=*/true);
    is_stored_[store.store] = true;
  }
  void operator()(const StorePair& pair) {
    for (const int store : {pair.first_store, pair.first_store + 1})
      (*this)(Store{store, kernel_.stores.at(store).value});
  }
  void operator()(const Prefetch& prefetch) {
    check(prefetch.elements_ahead);
    check_access(prefetch.access, /*moves_lanes=*/false);
  }
  void operator()(const DeclareStash& stash) { declare(named("the stash of", stash.value)); }
  void operator()(const Stash& stash) {
    check(stash.slot);
    need(named("the stash of", stash.value));
    need(named("value", stash.value));
    stashed_.insert(stash.value);
  }
  void operator()(const Fetch& fetch) {
    check(fetch.slot);
    need(named("the stash of", fetch.value));
    require(stashed_.contains(fetch.value), "it fetches value ", fetch.value, ", which was never stashed");
    declare(named("value", fetch.value));
  }
  void operator()(const DeclarePatch& patch) { declare(named("the patch of", patch.access)); }
  void operator()(const MovePatch& move) {
    check(move.along_lanes);
    check(move.rows);
    need(named("the patch of", move.access));
    check_access(move.access, /*moves_lanes=*/false);
  }

  void operator()(const DeclareAccumulators& accumulators) {
    require(te::is_reduction(kernel_.exprs.at(accumulators.reduction).op), "it accumulates what is no reduction");
    declare(named("the accumulators of", accumulators.reduction));
    if (accumulators.settles) declare(named("the settled total of", accumulators.reduction));
    if (accumulators.bundle > 1) declare(named("the bundle of", accumulators.reduction));
  }
  void operator()(const Accumulate& step) {
    using enum Accumulate::Action;
    const auto is_among = [&](std::initializer_list<Accumulate::Action> actions) {
      return std::ranges::count(actions, step.action) > 0;
    };
    if (step.action == Start) started_.insert(step.reduction);
    need_started(step.reduction);
    check(step.slot);
    check(step.number);
    if (is_among({Add, AddFirstLanes, AddLanesFrom, Bundle}))
      need(named("value", kernel_.exprs[step.reduction].args[0]));
    if (is_among({Bundle, AddBundle})) need(named("the bundle of", step.reduction));
    if (is_among({Settle, AddSettled})) need(named("the settled total of", step.reduction));
    if (is_among({FinishEachLane, FinishAllLanes})) declare(named("value", step.reduction));
  }
  void operator()(const FoldThreads& fold) { need_started(fold.reduction); }
  void operator()(const Exchange& exchange) {
    need_started(exchange.reduction);
    for (const Index* index : {&exchange.slot, &exchange.word, &exchange.element}) check(*index);
  }
  void operator()(const SumBand& step) {
    const te::Store& store = kernel_.stores.at(step.store);
    require(kernel_.sums_band(store), "it sums a band for a store that moves along it");
    check(step.slot);
    if (step.action == SumBand::Action::Declare) return declare(named("the band's sums for store", step.store));
    need(named("the band's sums for store", step.store));
    if (step.action == SumBand::Action::Add) need(named("value", store.value));
    if (step.action != SumBand::Action::Store) return;
    check_access(store.access, /*moves_lanes=*/true);
    is_stored_[step.store] = true;
  }

  void operator()(const DeclareScan& declared) {
    require(te::is_scan(kernel_.exprs.at(declared.scan).op), "it declares the totals of what is no scan");
    declare(named("the totals of", declared.scan));
  }
  void operator()(const AdvanceScan& step) {
    check(step.slot);
    need(named("the totals of", step.scan));
    for (const int operand : kernel_.exprs[step.scan].operands()) need(named("value", operand));
    declare(named("value", step.scan));
  }

 private:
  static std::string named(const char* kind, int64_t number) { return c10::str(kind, ' ', number); }

  template <class... Words>
  void require(bool holds, const Words&... fault) const {
    TORCH_CHECK(holds, "braid: a kernel's loops are wrong: ", fault..., '\n', kernel_);
  }

  void declare(std::string name) {
    require(std::find(names_.begin() + block_start_, names_.end(), name) == names_.end(), name, " is declared twice");
    names_.push_back(std::move(name));
  }
  void need(const std::string& name) const {
    require(std::find(names_.rbegin(), names_.rend(), name) != names_.rend(), name, " is used where it does not exist");
  }
  void need_started(int reduction) const {
    need(named("the accumulators of", reduction));
    require(started_.contains(reduction), "reduction ", reduction, " is used before its start");
  }

  void check(const Index& index) const {
    if (index.node().op == Index::Op::Variable) need(index.node().name);
    for (const Index& operand : index.node().operands) check(operand);
  }

  void check_access(int64_t number, bool moves_lanes) const {
    const te::Access& access = kernel_.accesses.at(number);
    for (size_t axis = 0; axis < kernel_.axes.size(); ++axis) {
      if (access.moves_along(axis)) need(name_of_axis(axis));
    }
    if (!moves_lanes) return;
    if (nest_.lane_axis >= 0 && access.moves_along(nest_.lane_axis)) need(kRealLanes);
    const auto route = nest_.routes.find(number);
    if (route == nest_.routes.end() || route->second.kind != Route::Kind::ThroughPatch) return;
    need(named("the patch of", number));
    check(route->second.place);
  }

  void check_block(const Block& block, const std::string& counter = {}) {
    const int64_t outer_start = std::exchange(block_start_, std::ssize(names_));
    if (!counter.empty()) declare(counter);
    for (const Statement& statement : block) std::visit(*this, statement.does);
    names_.resize(std::exchange(block_start_, outer_start));
  }

  const Nest& nest_;
  const te::Kernel& kernel_;
  /// All that exists at this point, and where the innermost block's own start.
  std::vector<std::string> names_;
  int64_t block_start_ = 0;
  int loops_open_ = 0;
  /// By any statement so far.
  std::set<int> stashed_, started_;
  std::vector<bool> is_stored_;
};

}  // namespace

void verify(const Nest& nest, const te::Kernel& kernel) { Verifier(nest, kernel).check_all(); }

}  // namespace braid::loops
