#include "ops/to_copy.h"

#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

#include <set>

#include "ops/call.h"

namespace braid {
namespace {

at::Tensor on_braid(c10::IntArrayRef sizes) { return at::empty(sizes, at::Device("braid")); }

std::unique_ptr<Node> node_for(const at::Tensor& self, const ToCopy::Options& options) {
  const std::vector<c10::IValue> stack{self,
                                       options.dtype,
                                       options.layout,
                                       options.device,
                                       options.pin_memory,
                                       options.non_blocking,
                                       options.memory_format};
  return Call(ToCopy::op(), stack).make_node();
}

TEST(ToCopy, EveryOptionEntersTheHashAndTheText) {
  const at::Tensor self = on_braid({2, 3});
  const std::vector<ToCopy::Options> variants{{},
                                              {.dtype = at::kHalf},
                                              {.layout = at::kStrided},
                                              {.device = at::Device("braid")},
                                              {.pin_memory = false},
                                              {.non_blocking = true},
                                              {.memory_format = at::MemoryFormat::Contiguous}};
  std::set<uint64_t> hashes;
  std::set<std::string> texts;
  for (const ToCopy::Options& options : variants) {
    hashes.insert(node_for(self, options)->hash());
    texts.insert(node_for(self, options)->ToString());
  }
  EXPECT_EQ(hashes.size(), variants.size());
  EXPECT_EQ(texts.size(), variants.size());
}

TEST(ToCopy, SizesDoNotEnterTheHash) {
  EXPECT_EQ(node_for(on_braid({2, 3}), {})->hash(), node_for(on_braid({50, 7}), {})->hash());
  EXPECT_NE(node_for(on_braid({2, 3}), {})->hash(), node_for(on_braid({3, 2}).t(), {})->hash());
}

TEST(ToCopy, OnlyCopiesWithinTheDeviceAreRecorded) {
  EXPECT_TRUE(ToCopy::can_be_recorded(on_braid({2}), {.dtype = at::kHalf}));
  EXPECT_FALSE(ToCopy::can_be_recorded(on_braid({2}), {.device = at::Device("cpu")}));
  EXPECT_FALSE(ToCopy::can_be_recorded(at::empty({2}), {.device = at::Device("braid")}));
}

}  // namespace
}  // namespace braid
