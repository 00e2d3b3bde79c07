#include <gtest/gtest.h>

#include <algorithm>

#include "tests/support/stages.h"

namespace braid {
namespace {

using te::DType;
using te::Op;
using test::KernelWriter;

TEST(Simplify, DropsOnlyWhatChangesNoBit) {
  KernelWriter writer{{8}};
  const te::Term x = writer.load(0, {1});
  EXPECT_EQ((x * 1).id, x.id);
  EXPECT_EQ((-(-x)).id, x.id);
  EXPECT_EQ(fma(x, x.constant(1), x).id, (x + x).id);
  EXPECT_NE((x + 0).id, x.id) << "-0 + 0 is +0";
  EXPECT_EQ(writer.kernel.exprs[(x * 0).id].op, Op::Mul) << "NaN * 0 is NaN";
}

TEST(Simplify, RoundsOnceToANarrowDtype) {
  KernelWriter writer{{8}};
  const te::Term x = writer.load(0, {1}, 0, DType::Half);
  EXPECT_EQ(cast(x, DType::Half).id, x.id);
  const te::Term rounded = cast(x, DType::BFloat16);
  EXPECT_NE(rounded.id, x.id);
  EXPECT_EQ(cast(rounded, DType::BFloat16).id, rounded.id);
}

TEST(Simplify, ASharedGraphStaysLinear) {
  KernelWriter writer{{8}};
  te::Term x = writer.load(0, {1});
  for (int level = 0; level < 200; ++level) x = x * x + x * x;
  writer.store(1, {1}, x);
  EXPECT_EQ(writer.finish().exprs.size(), 401);
}

TEST(Normalize, MergesAxesThatAllAccessesWalkAsOne) {
  KernelWriter writer{{2}, {3}, {5}};
  writer.store(2, {15, 5, 1}, writer.load(0, {15, 5, 1}) + writer.load(1, {0, 0, 1}));
  const te::Kernel kernel = writer.finish();
  ASSERT_EQ(kernel.axes.size(), 2);
  EXPECT_TRUE(kernel.axes[0].size.is(6));
}

TEST(ExpandIntrinsics, RewritesOnlyTheMissingOnes) {
  KernelWriter writer{{8}};
  writer.store(1, {1}, rsqrt(sigmoid(writer.load(0, {1}))));
  const te::Kernel kernel = te::expand_intrinsics(writer.finish(), {Op::Sigmoid});
  EXPECT_EQ(std::ranges::count(kernel.exprs, Op::Sigmoid, &te::Expr::op), 0);
  EXPECT_EQ(std::ranges::count(kernel.exprs, Op::Exp, &te::Expr::op), 1);
  EXPECT_EQ(std::ranges::count(kernel.exprs, Op::Rsqrt, &te::Expr::op), 1);
}

}  // namespace
}  // namespace braid
