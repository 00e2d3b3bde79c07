#include "include/braid/program.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/full.h>
#include <gtest/gtest.h>

#include "lowering/stats.h"

namespace {

at::Tensor filled_on_braid(int64_t size, double value) {
  return at::full({size}, value, at::TensorOptions(c10::kPrivateUse1).dtype(c10::kFloat));
}

TEST(TracedProgram, RunsFusedWithoutRecordingAndSeesUpdates) {
  const at::Tensor weight = filled_on_braid(4, 2);
  const auto program = braid::trace([&](at::TensorList x) { return std::vector{x[0].mul(weight).add(1).sum()}; },
                                    {filled_on_braid(4, 0)});
  const at::Tensor x = filled_on_braid(4, 3);
  EXPECT_EQ(program({x})[0].item<float>(), 28);

  weight.set_data(filled_on_braid(4, 10));
  const int64_t recorded = braid::stats().ops_recorded;
  const int64_t fused = braid::stats().ops_fused;
  EXPECT_EQ(program({x})[0].item<float>(), 124);
  EXPECT_EQ(braid::stats().ops_recorded, recorded);
  EXPECT_GE(braid::stats().ops_fused, fused + 3);
}

/// A program for the gradient of `sum(weight * x)`, which is `x`.
braid::Program trace_backward(const at::Tensor& weight, bool clears) {
  const auto function = [&](at::TensorList x) {
    if (clears) weight.mutable_grad().reset();
    const at::AutoGradMode with_autograd(true);
    x[0].mul(weight).sum().backward();
    return std::vector<at::Tensor>();
  };
  return braid::trace(function, {filled_on_braid(1, 1)});
}

TEST(TracedProgram, SetsTheGradientOfALeafThatStillRequiresOne) {
  const at::Tensor weight = filled_on_braid(1, 2).requires_grad_();
  const braid::Program program = trace_backward(weight, /*clears=*/true);
  for (const float x : {3.0F, 5.0F}) {
    weight.mutable_grad().reset();
    EXPECT_TRUE(program({filled_on_braid(1, x)}).empty());
    EXPECT_EQ(weight.grad().item<float>(), x);
  }
  weight.requires_grad_(false);
  EXPECT_THROW(program({filled_on_braid(1, 7)}), c10::Error);
  EXPECT_EQ(weight.grad().item<float>(), 5);
}

TEST(TracedProgram, AddsToThePresentGradientIfItWasTracedWithOne) {
  const at::Tensor weight = filled_on_braid(1, 2).requires_grad_();
  weight.mutable_grad() = filled_on_braid(1, 10);
  const braid::Program program = trace_backward(weight, /*clears=*/false);
  program({filled_on_braid(1, 3)});
  EXPECT_EQ(weight.grad().item<float>(), 14);
  weight.mutable_grad().reset();
  for (const float total : {3.0F, 6.0F}) {
    program({filled_on_braid(1, 3)});
    EXPECT_EQ(weight.grad().item<float>(), total);
  }
}

// Dropping a gradient runs no op, so the two functions look the same.
TEST(TracedProgram, RefusesAGradientIfItWasTracedWithNone) {
  for (const bool clears : {false, true}) {
    const at::Tensor weight = filled_on_braid(1, 2).requires_grad_();
    const braid::Program program = trace_backward(weight, clears);
    EXPECT_THROW(program({filled_on_braid(1, 3)}), c10::Error);
    weight.mutable_grad().reset();
    program({filled_on_braid(1, 3)});
    EXPECT_EQ(weight.grad().item<float>(), 3);
  }
}

TEST(TracedProgram, RefusesReadsAndOtherInputs) {
  const at::Tensor x = filled_on_braid(4, 3);
  EXPECT_THROW(braid::trace([](at::TensorList y) { return std::vector{y[0].mul(y[0].sum().item())}; }, {x}),
               c10::Error);
  const auto program = braid::trace([](at::TensorList y) { return std::vector{y[0].neg()}; }, {x});
  EXPECT_THROW(program({filled_on_braid(5, 3)}), c10::Error);
  EXPECT_THROW(program({x, x}), c10::Error);
  EXPECT_EQ(program({x})[0].sum().item<float>(), -12);
}

}  // namespace
