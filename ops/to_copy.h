#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "ops/operator.h"

namespace braid {

/// aten::_to_copy. It is written by hand because only some of its forms can be recorded.
class ToCopy final : public Node {
 public:
  struct Options {
    std::optional<c10::ScalarType> dtype;
    std::optional<c10::Layout> layout;
    std::optional<c10::Device> device;
    std::optional<bool> pin_memory;
    bool non_blocking = false;
    std::optional<c10::MemoryFormat> memory_format;
  };

  /// A change of dtype or memory format on the device is recorded. A copy to or from another device is not: the
  /// other side is real memory, which its owner may read or change as soon as the call returns.
  static bool can_be_recorded(const at::Tensor& self, const Options& options);
  static const Operator& op();

  explicit ToCopy(NodeParts parts);
  std::string ToString() const override;
  Values Lower(GraphBuilder& builder, Operands operand) const override;

 private:
  Options options_;
};

/// aten::copy_ between braid tensors: the source, expanded to the destination and cast to its dtype.
class CopyInto final : public Node {
 public:
  using Node::Node;
  static const Operator& op();
  Values Lower(GraphBuilder& builder, Operands operand) const override;
};

}  // namespace braid
