#pragma once

#include "backend/execute/builtin.h"
#include "backend/execute/frame.h"

namespace braid {

/// Whether the tensors are plain float32 or bfloat16 ones that are only read, and none is empty.
bool are_plain_floats(const std::vector<Operand>& operands, const std::vector<View>& results);

inline bool at_any_sizes(const std::vector<Operand>& /*operands*/, c10::function_ref<int64_t(Sym)> /*value_of*/) {
  return true;
}

/// How Braid's kernels compute some of ATen's ops.
struct OwnOp {
  /// For profilers.
  const char* profile_name;
  /// Whether they should take a run, from the views of its tensors. It gets the number that each size has in that run.
  bool (*suits)(const std::vector<Operand>& operands, c10::function_ref<int64_t(Sym)> value_of) = at_any_sizes;
  /// Takes the op's arguments. It may still return false, having written nothing.
  bool (*run)(c10::ArrayRef<c10::IValue> arguments, Frame& frame) = nullptr;
  /// For Routine::column_dim. Here and below, a negative number counts from the end.
  std::optional<int64_t> column_dim = std::nullopt;
  /// The operand that `run` fetches for itself, since it may be packed. Among the arguments it has only its layout.
  std::optional<int64_t> weight = std::nullopt;
  /// As `run`, but in place of the builtin's Summation::add, whose tensors the arguments then are.
  bool (*add_part)(c10::ArrayRef<c10::IValue> arguments, Frame& frame) = nullptr;
  /// Whether they could take a call with these tensors, at any sizes.
  bool (*takes)(const std::vector<Operand>& operands, const std::vector<View>& results) = are_plain_floats;
};

/// mm and bmm; addmm and baddbmm.
extern const OwnOp kProduct, kProductWithBias;
extern const OwnOp kConvolution, kConvolutionBackward;
extern const OwnOp kAttention, kAttentionBackward;
/// index_add and scatter_add; index_put; embedding_dense_backward.
extern const OwnOp kAddRows, kPutRows, kEmbeddingGradient;
extern const OwnOp kTopK;

/// It keeps the op's builtin, for the runs that the kernels do not suit.
class OwnCall final : public Routine {
 public:
  OwnCall(const OwnOp& op, std::shared_ptr<const Builtin> builtin) : op_(op), builtin_(std::move(builtin)) {}

  std::string name() const override;
  void run(Frame& frame) const override;
  std::optional<int64_t> column_dim(const CallStep& call) const override;
  std::vector<CallAxis> axes(const CallStep& call) const override;
  std::optional<int64_t> work_to_repeat(const CallStep& call) const override { return builtin_->work_to_repeat(call); }
  bool draws_random_numbers() const override { return builtin_->draws_random_numbers(); }

  const OwnOp& op() const { return op_; }

 private:
  bool attempt(Frame& frame) const;

  const OwnOp& op_;
  std::shared_ptr<const Builtin> builtin_;
};

}  // namespace braid
