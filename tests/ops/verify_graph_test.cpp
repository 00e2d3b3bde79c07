#include <gtest/gtest.h>

#include "lowering/options.h"
#include "ops/generated_nodes.h"

namespace braid {
namespace {

/// Negates the four floats of buffer 0 in place, and then takes their exponential into buffer 1. The second op reads
/// either the first's result or, wrongly, what the buffer held before.
Graph negate_and_exponentiate(bool reads_the_old_value) {
  const View x{0, c10::kFloat, {4}, {1}, 0};
  const View y{1, c10::kFloat, {4}, {1}, 0};
  GraphBuilder builder({{16, true, true}, {16, false, true}});
  GraphBuilder::Value before = nodes::strided_read(builder, nodes::storage(builder, 0), x.encode());
  GraphBuilder::Value negated = builder.builtin(nodes::Neg::functional().schema(), {before})[0];
  builder.describe(negated, {0, "neg_", c10::kFloat, /*is_in_place=*/true, /*is_random=*/false, {0}, {x}});
  GraphBuilder::Value result =
      builder.builtin(nodes::Exp::functional().schema(), {reads_the_old_value ? before : negated})[0];
  builder.describe(result, {1, "exp", c10::kFloat, /*is_in_place=*/false, /*is_random=*/false, {}, {y}});
  builder.add_output(negated);
  builder.add_output(result);
  return builder.finish({}, cpu_costs());
}

TEST(VerifyGraph, RejectsAValueThatOutlivesAWriteToItsBuffer) {
  if (!options().verify) GTEST_SKIP() << "needs BRAID_VERIFY=1";
  EXPECT_EQ(negate_and_exponentiate(/*reads_the_old_value=*/false).operations.size(), 2);
  EXPECT_THROW(negate_and_exponentiate(/*reads_the_old_value=*/true), c10::Error);
}

TEST(GraphBuilder, RefusesAnOverloadThatTorchScriptDoesNotFind) {
  GraphBuilder builder({{16, true, true}});
  GraphBuilder::Value x = nodes::storage(builder, 0);
  // A tensor in the place of a number makes it choose add.Tensor.
  EXPECT_ANY_THROW(builder.builtin(nodes::AddScalar::functional().schema(), {x, x, builder.constant(1)}));
}

}  // namespace
}  // namespace braid
