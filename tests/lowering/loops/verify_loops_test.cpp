#include <gtest/gtest.h>

#include "lowering/codegen/cpu/cpu_loops.h"
#include "lowering/codegen/cuda/cuda_loops.h"
#include "tests/support/sample_kernels.h"

namespace braid {
namespace {

/// Removes every statement of one kind, at any depth.
template <class Kind>
void remove_all(loops::Block& block) {
  std::erase_if(block, [](const loops::Statement& statement) { return std::holds_alternative<Kind>(statement.does); });
  for (loops::Statement& statement : block) {
    const auto descend = [](auto& inner) {
      if constexpr (requires { inner.body; }) remove_all<Kind>(inner.body);
    };
    std::visit(descend, statement.does);
  }
}

template <class Kind>
void expect_fault_without(const std::string& fault) {
  const te::Kernel kernel = te::order_loops(test::softmax(40, 1000), cpu_costs());
  for (loops::Nest nest : {make_cpu_loops(kernel, choose_cpu_schedule(kernel, cpu_costs())),
                           make_cuda_loops(kernel, choose_cuda_schedule(kernel, cuda_costs()))}) {
    loops::verify(nest, kernel);
    remove_all<Kind>(nest.body);
    try {
      loops::verify(nest, kernel);
      ADD_FAILURE() << "no error for " << fault;
    } catch (const c10::Error& error) {
      EXPECT_NE(error.msg().find(fault), std::string::npos) << error.msg();
    }
  }
}

TEST(VerifyLoops, NamesWhatIsMissingOnBothTargets) {
  expect_fault_without<loops::Store>("a store is never made");
  expect_fault_without<loops::BindAxis>("i0 is used where it does not exist");
  expect_fault_without<loops::DeclareAccumulators>("the accumulators of");
  expect_fault_without<loops::Compute>("value 0 is used where it does not exist");
  expect_fault_without<loops::Let>("is used where it does not exist");
}

}  // namespace
}  // namespace braid
