#include <algorithm>
#include <map>

#include "lowering/passes/passes.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/schedule.h"
#include "lowering/tensorexpr/term.h"

namespace braid {
namespace {

using te::DType;
using te::Expr;
using te::Kernel;
using te::Op;
using te::Term;

/// One reduction of a kernel under construction, along its one reduced axis.
///
///     s = sum over c of (c == t ? f(x[c], c) : 0)    becomes    s = 0 <= t < size ? f(x[t], t) : 0
class OneHot {
 public:
  OneHot(Kernel& kernel, const Kernel& original, size_t axis, const Expr& reduction)
      : kernel_(kernel), original_(original), axis_(axis), reduction_(reduction), varies_(te::Passes(kernel).varies) {}

  std::optional<int> look_up() {
    const std::vector<bool> is_used = kernel_.reachable(reduction_.args[0]);
    for (int id = 0; id < std::ssize(is_used); ++id) {
      if (is_used[id] && finds_a_place(id) && is_identity_elsewhere(id)) return value_at_place(id);
    }
    return std::nullopt;
  }

 private:
  /// Whether it compares the axis's index with a number that is the same all along it.
  bool finds_a_place(int id) const {
    const Expr& test = kernel_.exprs[id];
    if (test.op != Op::Eq || !varies_[id] || varies_[test.args[1]]) return false;
    const Expr& index = kernel_.exprs[test.args[0]];
    return index.op == Op::Index && kernel_.accesses[index.payload].strides[axis_].is(1);
  }

  /// The operand with the test's answer put in. `leaf` gives what stands for each access that moves along the axis.
  std::optional<int> operand_if(int test, bool answer, c10::function_ref<std::optional<int>(int)> leaf) {
    const int root = reduction_.args[0];
    std::map<int, std::optional<int>> known{{test, kernel_.constant(answer ? 1 : 0, DType::Bool)}};
    const std::vector<bool> is_used = kernel_.reachable(root);
    for (int id = 0; id <= root; ++id) {
      if (!is_used[id] || id == test) continue;
      Expr expr = kernel_.exprs[id];
      if (!varies_[id] || expr.has_access()) {
        known[id] = varies_[id] ? leaf(id) : id;
      } else if (std::ranges::all_of(expr.operands(), [&](int operand) { return known[operand].has_value(); })) {
        for (size_t k = 0; k < expr.operands().size(); ++k) expr.args[k] = known[expr.args[k]].value_or(-1);
        known[id] = kernel_.add(expr);
      }
    }
    return known[root];
  }

  bool is_identity_elsewhere(int test) {
    const std::optional<int> elsewhere = operand_if(test, false, [](int id) { return id; });
    return elsewhere && kernel_.exprs[*elsewhere] == te::identity_of(reduction_);
  }

  Term at_start(Expr index) {
    index.payload = kernel_.add_access(te::pin_axis(kernel_.accesses[index.payload], axis_, 0));
    return {&kernel_, kernel_.add(index)};
  }

  Term number(Sym size) { return {&kernel_, kernel_.add_size(size)}; }

  bool is_overwritten(int buffer) const {
    return std::ranges::any_of(
        original_.stores, [&](const te::Store& store) { return original_.accesses[store.access].buffer == buffer; });
  }

  std::optional<int> element_at(int id, Term place, int test) {
    const Expr expr = kernel_.exprs[id];
    te::Access access = kernel_.accesses[expr.payload];
    const Sym stride = access.strides[axis_];
    if (expr.op == Op::Index) return (at_start(expr) + widen(place * number(stride), expr.type)).id;
    if (expr.op != Op::Load || !at_most(0, stride)) return std::nullopt;
    if (is_overwritten(access.buffer)) {
      // A look-up might come after the store. The first sweep finds the element instead, at little cost.
      if (!c10::isFloatingType(expr.type)) return std::nullopt;
      const Term lone = select(Term{&kernel_, test}, Term{&kernel_, id}, -std::numeric_limits<double>::infinity());
      return apply(Op::ReduceMax, lone).id;
    }
    access.strides[axis_] = 0;
    access.gather_step = stride;
    access.gather_reach = (kernel_.axes[axis_].size - 1) * stride;
    return kernel_.add({Op::Gather, expr.type, {(place * number(stride)).id, -1, -1}, kernel_.add_access(access)});
  }

  std::optional<int> value_at_place(int test) {
    const auto [index, wanted, none] = kernel_.exprs[test].args;
    const Term place = widen(Term{&kernel_, wanted}, DType::Long) - widen(at_start(kernel_.exprs[index]), DType::Long);
    const Term is_inside = (place >= 0) & (place < number(kernel_.axes[axis_].size));
    const Term safe_place = select(is_inside, place, 0);
    const std::optional<int> value = operand_if(test, true, [&](int id) { return element_at(id, safe_place, test); });
    if (!value) return std::nullopt;
    const Term identity{&kernel_, kernel_.add(te::identity_of(reduction_))};
    return apply(te::combiner_of(reduction_.op), identity, select(is_inside, Term{&kernel_, *value}, identity)).id;
  }

  Kernel& kernel_;
  const Kernel& original_;
  size_t axis_;
  Expr reduction_;
  std::vector<bool> varies_;
};

}  // namespace

void look_up_one_hots(Procedure& procedure, const CostModel& /*costs*/) {
  for (Step& step : procedure.steps) {
    auto* kernel = std::get_if<Kernel>(&step);
    if (kernel == nullptr || std::ranges::count(kernel->axes, true, &te::Axis::reduced) != 1) continue;
    if (std::ranges::count(kernel->exprs, Op::Index, &Expr::op) == 0 || kernel->scans()) continue;
    const auto axis =
        static_cast<size_t>(std::ranges::find(kernel->axes, true, &te::Axis::reduced) - kernel->axes.begin());
    Kernel result = te::with_same_axes(*kernel);
    bool has_changed = false;
    const auto replace = [&](const Expr& expr) {
      const std::optional<int> found =
          te::is_reduction(expr.op) ? OneHot(result, *kernel, axis, expr).look_up() : std::nullopt;
      has_changed = has_changed || found.has_value();
      return found;
    };
    te::Import{.replace = replace}.stores(result, *kernel);
    if (has_changed) *kernel = te::normalize(result);
  }
}

}  // namespace braid
