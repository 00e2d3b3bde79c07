#include "lowering/passes/verify.h"

#include <gtest/gtest.h>

#include "tests/support/stages.h"

namespace braid {
namespace {

/// Step 0 is b1 = exp(b0) on 48 floats, and step 1 sums the 6 rows of b1 into b2. Each test breaks one thing.
class Verify : public testing::Test {
 protected:
  Verify() : procedure({{48 * 4, true, true}, {48 * 4}, {6 * 4, false, true}}) {
    test::KernelWriter first{{48}};
    first.store(1, {1}, exp(first.load(0, {1})));
    test::KernelWriter second{{6}, {8, true}};
    second.store(2, {1, 0}, apply(te::Op::ReduceSum, second.load(1, {8, 1})));
    procedure.steps = {first.finish(), second.finish()};
  }

  te::Kernel& kernel(size_t step) { return std::get<te::Kernel>(procedure.steps[step]); }
  te::Access& source(size_t step) { return kernel(step).accesses[kernel(step).exprs[0].payload]; }
  te::Access& destination(size_t step) { return kernel(step).accesses[kernel(step).stores[0].access]; }

  std::string complaint(KernelForm form = KernelForm::Separated) const {
    try {
      verify(procedure, "some pass", form);
      return "";
    } catch (const c10::Error& error) {
      return error.msg();
    }
  }

  void expect_broken(const char* place, const char* rule, KernelForm form = KernelForm::Separated) const {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, c10::str("'some pass', ", place, " breaks the rule that ", rule),
                        complaint(form));
  }

  Procedure procedure;
};

TEST_F(Verify, AcceptsASoundProcedure) {
  EXPECT_EQ(complaint(KernelForm::Stage), "");
  EXPECT_EQ(complaint(KernelForm::Separated), "");
}

TEST_F(Verify, RecordsNothingOnTheTape) {
  Tape tape;
  const Tape::Scope scope(tape);
  kernel(0).axes[0].size = tape.symbol(0, 48);
  source(1).strides[0] = tape.symbol(1, 8);
  EXPECT_EQ(complaint(), "");
  std::vector<int64_t> values;
  EXPECT_TRUE(tape.evaluate({1000, 1000}, values));
  EXPECT_EQ(values.size(), 2);
}

TEST_F(Verify, RejectsAnOperandAfterItsUser) {
  kernel(0).exprs[1].args[0] = 1;
  expect_broken("step 0", "operands precede their users");
}

TEST_F(Verify, RejectsARepeatedExpression) {
  kernel(0).exprs.push_back(kernel(0).exprs[1]);
  expect_broken("step 0", "expressions are never repeated");
}

TEST_F(Verify, RejectsAnOperandOfAnotherType) {
  kernel(1).exprs[1].type = te::DType::Double;
  expect_broken("step 1", "types agree (v1)");
}

TEST_F(Verify, RejectsAStoreOfAnotherType) {
  destination(1).dtype = te::DType::Int;
  expect_broken("step 1", "types agree (the store");
}

TEST_F(Verify, RejectsStridesOfAnotherRank) {
  source(1).strides.pop_back();
  expect_broken("step 1", "strides have the kernel's rank");
}

TEST_F(Verify, RejectsAStoreThatStandsStill) {
  destination(0).strides[0] = 0;
  expect_broken("step 0", "stores move along every axis that is not reduced");
}

TEST_F(Verify, RejectsAStoreThatSkipsItsReduction) {
  kernel(1).stores[0].value = 0;
  expect_broken("step 1", "what is stored outside the sweeps is reduced");
}

TEST_F(Verify, RejectsAnAccessPastEitherEnd) {
  source(0).offset = 1;
  expect_broken("step 0", "accesses lie inside their buffers");
  source(0).strides[0] = -1;
  source(0).offset = 46;
  expect_broken("step 0", "accesses lie inside their buffers");
  source(0).offset = 47;
  EXPECT_EQ(complaint(), "");
}

TEST_F(Verify, RejectsAMissingBuffer) {
  source(1).buffer = 3;
  expect_broken("step 1", "buffers exist");
}

TEST_F(Verify, RejectsLivenessThatAStorageLeftBehind) {
  procedure.final_buffers[2] = procedure.add_buffer(6 * 4);
  expect_broken("the end", "live buffers are final");
}

TEST_F(Verify, RejectsAnOverlapOnlyOnceTheyAreSeparated) {
  source(0).buffer = 1;
  EXPECT_EQ(complaint(), "");
  source(0).strides[0] = 0;
  EXPECT_EQ(complaint(KernelForm::Stage), "");
  expect_broken("step 0", "no kernel reads what it writes elsewhere");
}

TEST_F(Verify, RejectsAStageWithTwoStores) {
  kernel(0).stores.push_back({kernel(0).add_access(source(0)), 1});
  EXPECT_EQ(complaint(), "");
  expect_broken("step 0", "a stage has one store", KernelForm::Stage);
}

TEST_F(Verify, RejectsACallThatReachesPastItsBuffer) {
  const View sums{2, c10::kFloat, {6}, {1}, /*offset=*/1};
  procedure.steps.emplace_back(CallStep{nullptr, {{sums}}, {}});
  expect_broken("step 2", "views lie inside their buffers");
}

}  // namespace
}  // namespace braid
