// An implementation of products, added from outside. docs/internals/extending.md walks through it.

#include "backend/execute/implementation.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/mul.h>
#include <gtest/gtest.h>

#include "backend/cpu/cpu_target.h"
#include "backend/execute/frame.h"
#include "tests/support/with_target.h"

namespace braid {
namespace {

int outer_products_run = 0;

class PreparedOuterProduct final : public PreparedCall {
 public:
  explicit PreparedOuterProduct(const calls::Product& call) : call_(call) {}

  bool run(Frame& frame) override {
    at::Tensor result = frame.tensor(call_.result);
    at::mul_out(result, frame.tensor(call_.left), frame.tensor(call_.right));
    ++outer_products_run;
    return true;
  }

 private:
  calls::Product call_;
};

class OuterProducts final : public Implementation<calls::Product> {
 public:
  OuterProducts() : Implementation("an outer product") {}

  bool accepts(const calls::Product& call) const override { return call.is_plain_sum && call.bias == nullptr; }

  std::unique_ptr<PreparedCall> prepare(const calls::Product& call, c10::IntArrayRef values) const override {
    return call.depth().in(values) == 1 ? std::make_unique<PreparedOuterProduct>(call) : nullptr;
  }
};

class TargetWithOuterProducts final : public CpuTarget {
 public:
  Implementations implementations(const Settings& /*settings*/) const override {
    Implementations implementations;
    implementations.add(std::make_shared<OuterProducts>());
    return implementations;
  }
};

class AddedImplementation : public test::WithTarget<TargetWithOuterProducts> {
 protected:
  /// Compares with the CPU, and returns how often the implementation ran in one planned run.
  template <class Function>
  static int runs_in(const Function& function) {
    const at::Tensor on_host = at::arange(42, at::kFloat).view({2, 7, 3}), x = on_host.to(at::Device("braid"));
    function(x).cpu();
    outer_products_run = 0;
    EXPECT_TRUE(function(x).cpu().equal(function(on_host)));
    return outer_products_run;
  }
};

/// An outer product of floats would be fused.
at::Tensor in_half(const at::Tensor& x) { return x.to(c10::kHalf); }

TEST_F(AddedImplementation, TakesEveryOpOfItsKind) {
  EXPECT_EQ(
      runs_in([](const at::Tensor& x) { return in_half(x)[0].narrow(1, 0, 1).mm(in_half(x)[1].narrow(0, 0, 1)); }), 1);
  EXPECT_EQ(runs_in([](const at::Tensor& x) { return in_half(x).narrow(2, 0, 1).bmm(in_half(x).narrow(1, 0, 1)); }), 1);
}

TEST_F(AddedImplementation, LeavesToAtenWhatItDoesNotAcceptOrPrepare) {
  EXPECT_EQ(runs_in([](const at::Tensor& x) {
              const at::Tensor y = in_half(x);
              return y[0].addmm(y[0].narrow(1, 0, 1), y[1].narrow(0, 0, 1));
            }),
            0);
  EXPECT_EQ(runs_in([](const at::Tensor& x) { return x[0].mm(x[1].t()); }), 0);
}

}  // namespace
}  // namespace braid
