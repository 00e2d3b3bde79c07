#include "backend/target/settings.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/ones.h>
#include <gtest/gtest.h>

namespace braid {
namespace {

// C++ changes the flags unannounced, so the run has to put them back, and leave them as it found them.
TEST(Settings, AnOpObeysTheDefaultDtypeOfItsCall) {
  const at::Tensor integers = at::ones({4}, at::kLong).to(at::Device("braid"));
  c10::set_default_dtype(c10::scalarTypeToTypeMeta(at::kDouble));
  integers.lgamma();  // it has no shape rule, so the first call runs at once
  const at::Tensor pending = integers.lgamma();
  c10::set_default_dtype(c10::scalarTypeToTypeMeta(at::kFloat));
  const Settings before = Settings::current();
  EXPECT_EQ(pending.cpu().scalar_type(), at::kDouble);
  EXPECT_TRUE(Settings::current() == before);
}

}  // namespace
}  // namespace braid
