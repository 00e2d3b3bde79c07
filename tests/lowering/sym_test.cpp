#include "lowering/sym.h"

#include <gtest/gtest.h>

namespace braid {
namespace {

TEST(Sym, ConstantsFoldWithoutATape) {
  const Sym result = (Sym(6) * 7 + 3) / 4 % 5;
  EXPECT_TRUE(result.is(1));
}

TEST(Sym, ArithmeticIsReplayedForOtherSizes) {
  Tape tape;
  const Tape::Scope scope(tape);
  const Sym elements = tape.symbol(0, 4) * tape.symbol(1, 5) + 2;
  std::vector<int64_t> values;
  ASSERT_TRUE(tape.evaluate({10, 3}, values));
  EXPECT_EQ(elements.hint(), 22);
  EXPECT_EQ(elements.in(values), 32);
}

TEST(Sym, OnlyATrueAnswerIsGuarded) {
  Tape tape;
  const Tape::Scope scope(tape);
  const Sym rows = tape.symbol(0, 8);
  EXPECT_TRUE(divides(4, rows));
  EXPECT_FALSE(same(rows, 12));
  std::vector<int64_t> values;
  EXPECT_TRUE(tape.evaluate({12}, values));
  EXPECT_FALSE(tape.evaluate({10}, values));
}

TEST(Sym, ADecisionIsGuardedBothWays) {
  Tape tape;
  const Tape::Scope scope(tape);
  EXPECT_FALSE(decide_at_most(tape.symbol(0, 200), 100));
  std::vector<int64_t> values;
  EXPECT_TRUE(tape.evaluate({101}, values));
  EXPECT_FALSE(tape.evaluate({100}, values));
}

TEST(Sym, ACounterMovesWhatWasComputedFromIt) {
  Tape tape;
  const Tape::Scope scope(tape);
  const Sym width = tape.symbol(0, 5);
  const Sym counter = Tape::new_counter(4);
  const Sym offset = counter * width + 2;
  const Tape::Counter block = Tape::finish_counter(counter);
  std::vector<int64_t> values;
  ASSERT_TRUE(tape.evaluate({7}, values));
  EXPECT_EQ(offset.in(values), 2);
  block.set(3, values);
  EXPECT_EQ(offset.in(values), 23);
}

TEST(Sym, WhatIsSaidOfACounterHoldsInEveryBlock) {
  Tape tape;
  const Tape::Scope scope(tape);
  const Sym counter = Tape::new_counter(3);
  EXPECT_TRUE(divides(4, counter * 8));
  EXPECT_FALSE(divides(4, counter * 2));  // as it does in the last block
  EXPECT_FALSE(same(counter, 2));
  EXPECT_TRUE(at_most(counter * 2, 4));
  EXPECT_FALSE(at_most(1, counter));
}

}  // namespace
}  // namespace braid
