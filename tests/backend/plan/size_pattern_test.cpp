#include "backend/plan/size_pattern.h"

#include <gtest/gtest.h>

namespace braid {
namespace {

TEST(SizePattern, LoosensOnlyWhatChanged) {
  SizePattern pattern({4, 768, 4, 4});
  EXPECT_FALSE(pattern.matches({5, 768, 5, 4}));
  pattern.observe({5, 768, 5, 4});
  EXPECT_TRUE(pattern.matches({9, 768, 9, 4}));
  EXPECT_FALSE(pattern.matches({9, 768, 8, 4})) << "sizes that were always equal share a symbol";
  EXPECT_FALSE(pattern.matches({9, 512, 9, 4}));

  Tape tape;
  const std::vector<Sym> symbols = pattern.symbolize({5, 768, 5, 4}, tape);
  EXPECT_TRUE(symbols[0].identical(symbols[2]));
  EXPECT_FALSE(symbols[0].is_constant());
  EXPECT_TRUE(symbols[3].is(4));
}

}  // namespace
}  // namespace braid
