#include <gtest/gtest.h>

#include "lowering/codegen/codegen.h"

namespace braid {
namespace {

struct CodegenWithNoModel final : Codegen {
  std::unique_ptr<Executable> generate(const te::Kernel& /*kernel*/) override { return nullptr; }
};

const bool no_model_is_registered =
    register_codegen("no-model", TargetKind::Cuda, [] { return std::make_unique<CodegenWithNoModel>(); });

TEST(CodegenRegistry, ACodegenLowersForItsTargetUnlessItSaysOtherwise) {
  EXPECT_EQ(find_codegen("interp", TargetKind::Cpu).model().name, "cpu");
  EXPECT_EQ(find_codegen("no-model", TargetKind::Cuda).model().name, "cuda");
  EXPECT_EQ(find_codegen("cuda-shim", TargetKind::Cpu).model().name, "cuda");
}

}  // namespace
}  // namespace braid
