#include "backend/target/settings.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/ones.h>
#include <gtest/gtest.h>

namespace braid {
namespace {

// C++ changes the flags unannounced, and other threads would see a run put them back.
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

TEST(Settings, ARunOnlyTightensTheFlagsOfTheProcess) {
  const Settings usual = Settings::current();
  Settings recorded = usual;
  recorded.default_dtype = at::kDouble;
  recorded.half_accumulation = recorded.cudnn_benchmark = recorded.cudnn_deterministic = true;
  {
    const SettingsScope scope(recorded);
    Settings expected = usual;
    expected.cudnn_deterministic = true;
    EXPECT_TRUE(Settings::current() == expected);
  }
  EXPECT_TRUE(Settings::current() == usual);
}

}  // namespace
}  // namespace braid
