// A library call, a pattern and a pass, added from outside. docs/internals/extending.md walks through them.

#include "lowering/plan/rewrites.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_addmm_activation.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/arange.h>
#include <ATen/record_function.h>
#include <gtest/gtest.h>

#include <set>

#include "backend/cpu/cpu_target.h"
#include "backend/execute/frame.h"
#include "lowering/stats.h"
#include "tests/support/with_target.h"

namespace braid {
namespace {

class ProductWithRelu final : public Routine {
 public:
  std::string name() const override { return "_addmm_activation"; }
  void run(Frame& frame) const override {
    at::Tensor out = frame.result(0);
    at::_addmm_activation_out(out, frame.operand(0), frame.operand(1), frame.operand(2));
  }
};

std::shared_ptr<const Routine> take_plain_floats(c10::ArrayRef<Operation> matched) {
  const Operation& addmm = matched[0];
  const auto is_default = [&](size_t factor) { return std::holds_alternative<c10::IValue>(addmm.arguments[factor]); };
  if (addmm.results[0].dtype != c10::kFloat || !is_default(3) || !is_default(4)) return nullptr;
  return std::make_shared<ProductWithRelu>();
}

View rows_of(View view, Sym first, Sym count) {
  view.offset = view.offset + first * view.strides[0];
  view.sizes[0] = count;
  return view;
}

/// Sorts a matrix half of its rows at a time. Assumes: it is sorted along its rows.
void halve_sorts(Procedure& procedure, const CostModel& /*costs*/) {
  std::vector<Step> steps;
  for (const Step& step : procedure.steps) {
    const auto* call = std::get_if<CallStep>(&step);
    if (call == nullptr || call->routine->name() != "aten::sort" || call->operands[0].view.dim() != 2) {
      steps.push_back(step);
      continue;
    }
    const Sym rows = call->operands[0].view.sizes[0];
    for (const auto& [first, count] : {std::pair<Sym, Sym>(0, rows / 2), {rows / 2, rows - rows / 2}}) {
      CallStep half = *call;
      half.operands[0].view = rows_of(half.operands[0].view, first, count);
      for (View& result : half.results) {
        if (result.buffer >= 0) result = rows_of(result, first, count);
      }
      steps.emplace_back(std::move(half));
    }
  }
  procedure.steps = std::move(steps);
}

class RewritingTarget final : public CpuTarget {
 public:
  Rewrites rewrites(const Settings& /*settings*/) const override {
    return {.patterns = {{{"addmm", "relu"}, take_plain_floats}}, .passes = {{"halve sorts", halve_sorts}}};
  }
};

class AddedRewrites : public test::WithTarget<RewritingTarget> {
 protected:
  /// Compares with the CPU, and returns the kernels of one planned run.
  template <class Function>
  static int64_t kernels_of(const Function& function) {
    const at::Tensor on_host = (at::arange(49, at::kFloat).view({7, 7}) * 5).remainder(11) - 5;
    const at::Tensor x = on_host.to(at::Device("braid"));
    function(x).cpu();
    const int64_t kernels = stats().kernels_launched;
    EXPECT_TRUE(function(x).cpu().equal(function(on_host)));
    return stats().kernels_launched - kernels;
  }
};

TEST_F(AddedRewrites, APatternGivesTwoOpsToOneCall) {
  EXPECT_EQ(kernels_of([](const at::Tensor& x) { return at::addmm(x[0], x, x).relu(); }), 0);
}

TEST_F(AddedRewrites, AMatchThatIsDeclinedStaysAsItWas) {
  EXPECT_EQ(kernels_of([](const at::Tensor& x) { return at::addmm(x[0], x, x, /*beta=*/2).relu(); }), 1);
}

TEST_F(AddedRewrites, APassCallsABuiltinOnPartsOfItsTensors) {
  static std::set<int64_t> rows_sorted;
  const auto note_sort = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (std::string_view(call.name()).ends_with("::sort")) rows_sorted.insert(call.inputs()[0].toTensor().size(0));
    return nullptr;
  };
  const at::CallbackHandle observer = at::addGlobalCallback(at::RecordFunctionCallback(note_sort).needsInputs(true));
  EXPECT_EQ(kernels_of([](const at::Tensor& x) { return std::get<0>(x.sort(true, -1, false)).neg(); }), 1);
  at::removeCallback(observer);
  EXPECT_TRUE(rows_sorted.contains(3) && rows_sorted.contains(4));
}

}  // namespace
}  // namespace braid
