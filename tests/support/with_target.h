#pragma once

#include <gtest/gtest.h>

#include "backend/record/recorder.h"
#include "backend/target/target.h"

namespace braid::test {

/// Its tests run on a variant of the CPU target.
template <class Variant>
class WithTarget : public testing::Test {
 protected:
  void SetUp() override {
    if (!usual_.device().is_cpu()) GTEST_SKIP() << "needs the CPU target";
    switch_to(variant_);
  }
  void TearDown() override { switch_to(usual_); }

 private:
  static void switch_to(Target& chosen) {
    flush("the target is switched");
    use_target(chosen);
    use_codegen(options().codegen);
  }

  Target& usual_ = target();
  Variant variant_;
};

}  // namespace braid::test
