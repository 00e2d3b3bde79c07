#include "include/braid/archive.h"

#include <ATen/ops/allclose.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "include/braid/program.h"

namespace {

std::string archive_path() { return c10::str(testing::TempDir(), "braid-archive-", getpid(), ".pt"); }

TEST(Archive, AProgramSavedFromCppTakesTensorsAndReturnsATuple) {
  const at::Device device("braid");
  const at::Tensor weight = at::randn({4, 2}).to(device);
  const auto function = [&](at::TensorList x) { return std::vector{x[0].mm(weight).relu(), x[0].sub(x[1])}; };
  const auto new_inputs = [&] { return std::vector{at::randn({3, 4}).to(device), at::randn({4}).to(device)}; };
  braid::trace(function, new_inputs()).save(archive_path());
  const braid::Module module = braid::load(archive_path());
  std::filesystem::remove(archive_path());

  const std::vector<at::Tensor> inputs = new_inputs();
  const c10::IValue results = module.forward({inputs[0], inputs[1]});
  for (size_t k = 0; k < 2; ++k)
    EXPECT_TRUE(at::allclose(results.toTupleRef().elements().at(k).toTensor().cpu(), function(inputs)[k].cpu()));
  EXPECT_THROW(module.forward({inputs[0]}), c10::Error);
  EXPECT_THROW(module.run_method("backward", {}), c10::Error);
}

TEST(Archive, AMissingFileIsAValueError) { EXPECT_THROW(braid::load(archive_path()), c10::ValueError); }

}  // namespace
