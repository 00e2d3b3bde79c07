#include "lowering/loops/builder.h"

#include "lowering/options.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid::loops {

Builder::Builder(const te::Kernel& kernel, int lane_axis, int lane_step)
    : kernel_(kernel),
      nest_{lane_axis, lane_step, {}},
      scopes_{{std::vector<bool>(kernel.exprs.size()), std::vector<bool>(kernel.axes.size())}} {}

Index Builder::given(std::string name) { return Index::variable(nest_.given.emplace_back(std::move(name))); }

Index Builder::let(std::string name, Index value) {
  add(Let{name, std::move(value)});
  return Index::variable(std::move(name));
}

Index Builder::index_of(int axis) { return Index::variable(name_of_axis(axis)); }

Index Builder::bind_axis(int axis, Index value) {
  add(BindAxis{axis, std::move(value)});
  scopes_.back().is_bound[axis] = true;
  return index_of(axis);
}

void Builder::bind_axes(const std::vector<int>& axes, Index flat) {
  for (size_t k = axes.size(); k-- > 1;) {
    const Sym size = kernel_.axes[axes[k]].size;
    bind_axis(axes[k], flat % size);
    flat = flat / size;
  }
  if (!axes.empty()) bind_axis(axes[0], std::move(flat));
}

Block Builder::block_of(Body body) {
  scopes_.push_back({scopes_.back().is_defined, scopes_.back().is_bound});
  body();
  Block block = std::move(scopes_.back().block);
  scopes_.pop_back();
  return block;
}

void Builder::loop(Loop header, c10::function_ref<void(const Index&)> body) {
  header.body = block_of([&] { body(Index::variable(header.counter)); });
  if (!header.body.empty()) add(std::move(header));
}

void Builder::when(Index condition, Body body) { add(When{std::move(condition), block_of(body)}); }

void Builder::compute(const std::vector<int>& roots, const std::optional<Index>& slot_of_scans) {
  Scope& scope = scopes_.back();
  std::vector<bool> needed(kernel_.exprs.size());
  for (const int root : roots) needed[root] = true;
  for (size_t id = needed.size(); id-- > 0;) {
    if (!needed[id] || scope.is_defined[id]) continue;
    for (const int operand : kernel_.exprs[id].operands()) needed[operand] = true;
  }
  for (int id = 0; id < std::ssize(needed); ++id) {
    const te::Expr& expr = kernel_.exprs[id];
    bool ready = needed[id] && !scope.is_defined[id] && !te::is_reduction(expr.op);
    for (const int operand : expr.operands()) ready = ready && scope.is_defined[operand];
    for (size_t axis = 0; ready && expr.has_access() && axis < kernel_.axes.size(); ++axis)
      ready = scope.is_bound[axis] || !kernel_.accesses[expr.payload].moves_along(axis);
    if (!ready || (te::is_scan(expr.op) && !slot_of_scans)) continue;
    te::is_scan(expr.op) ? add(AdvanceScan{id, slot_of_scans.value()}) : add(Compute{id});
    scope.is_defined[id] = true;
  }
}

void Builder::store(bool inside_sweep, bool in_pairs) {
  for (int number = 0; number < std::ssize(kernel_.stores); ++number) {
    const te::Store& store = kernel_.stores[number];
    const te::Access& access = kernel_.accesses[store.access];
    if (kernel_.moves_along_reduced(access) != inside_sweep || kernel_.sums_band(store)) continue;
    if (in_pairs && nest_.routes.empty() && te::may_interleave_with_next(kernel_, number, nest_.lane_axis)) {
      add(StorePair{number++});
      continue;
    }
    // A last rounding to the stored dtype can be skipped, since the store rounds anyway.
    const te::Expr& value = kernel_.exprs[store.value];
    const bool rounds_twice = value.op == te::Op::Narrow && static_cast<te::DType>(value.payload) == access.dtype &&
                              scopes_.back().is_defined[value.args[0]];
    add(Store{number, rounds_twice ? value.args[0] : store.value});
  }
}

void Builder::fetch(int value, Index slot) {
  add(Fetch{value, std::move(slot)});
  scopes_.back().is_defined[value] = true;
}

void Builder::finish(int reduction, Accumulate::Action how, Index slot) {
  add(Accumulate{how, reduction, std::move(slot)});
  scopes_.back().is_defined[reduction] = true;
}

Nest Builder::take() && {
  nest_.body = std::move(scopes_.back().block);
  if (options().verify) verify(nest_, kernel_);
  return std::move(nest_);
}

}  // namespace braid::loops
