#include "backend/cpu/products/own_kernels.h"

#include <ATen/record_function.h>

#include <algorithm>

#include "backend/cpu/products/blocked_product.h"
#include "backend/cpu/products/convolution.h"
#include "backend/cpu/products/matrix_product.h"
#include "backend/execute/builtin.h"
#include "backend/execute/frame.h"
#include "lowering/stats.h"

namespace braid {
namespace {

/// Computes an op's results from its arguments, or returns false having written nothing.
using Attempt = bool (*)(c10::ArrayRef<c10::IValue> arguments, Frame& frame, const VectorKernels& kernels);

bool attempt_matrices(const MatrixOperands& operands, Frame& frame, const VectorKernels& kernels) {
  if (!kernels_suit(operands)) return false;
  RECORD_FUNCTION("braid::product", c10::ArrayRef<const c10::IValue>());
  multiply_matrices(operands, frame.result(0), kernels);
  return true;
}

bool attempt_product(c10::ArrayRef<c10::IValue> arguments, Frame& frame, const VectorKernels& kernels) {
  return attempt_matrices({arguments[0].toTensor(), arguments[1].toTensor(), {}}, frame, kernels);
}

bool attempt_product_with_bias(c10::ArrayRef<c10::IValue> arguments, Frame& frame, const VectorKernels& kernels) {
  const c10::Scalar beta = arguments[3].toScalar(), alpha = arguments[4].toScalar();
  return beta.equal(1) && alpha.equal(1) &&
         attempt_matrices({arguments[1].toTensor(), arguments[2].toTensor(), arguments[0].toTensor()}, frame, kernels);
}

bool attempt_convolution(c10::ArrayRef<c10::IValue> arguments, Frame& frame, const VectorKernels& kernels) {
  const std::optional<Convolution> convolution = Convolution::if_kernels_suit(arguments, kernels);
  if (!convolution) return false;
  const at::Tensor out = frame.result(0);
  if (!out.is_contiguous()) return false;
  RECORD_FUNCTION("braid::convolution", c10::ArrayRef<const c10::IValue>());
  convolution->run(out, kernels);
  return true;
}

class OwnKernelCall final : public Routine {
 public:
  OwnKernelCall(Attempt attempt, std::shared_ptr<const Builtin> builtin)
      : attempt_(attempt), builtin_(std::move(builtin)) {}

  std::string name() const override { return c10::str("Braid's ", kernels_.name, " kernels, at sizes that suit them"); }

  void run(Frame& frame) const override {
    if (!attempt(frame)) return builtin_->run(frame);
    ++stats().cpu_kernel_calls;
  }

 private:
  bool attempt(Frame& frame) const {
    torch::jit::Stack arguments;
    builtin_->bind_arguments(
        frame.trace(), [&](size_t k) { return frame.operand(k); }, arguments);
    return attempt_(arguments, frame, kernels_);
  }

  Attempt attempt_;
  std::shared_ptr<const Builtin> builtin_;
  const VectorKernels& kernels_ = *vector_kernels();
};

/// It reads plain float32 tensors only, and its first result is a new one.
bool is_plain_float_call(const CallStep& call) {
  const auto is_plain = [](const View& view) { return view.dtype == c10::kFloat && !view.has_math_bits(); };
  return !call.results.empty() && call.results[0].buffer >= 0 && is_plain(call.results[0]) &&
         std::ranges::all_of(call.operands,
                             [&](const Operand& operand) { return is_plain(operand.view) && !operand.is_written; });
}

void take_calls(Procedure& procedure, std::initializer_list<std::pair<std::string_view, Attempt>> attempts) {
  for (Step& step : procedure.steps) {
    auto* call = std::get_if<CallStep>(&step);
    if (call == nullptr || !is_plain_float_call(*call)) continue;
    const auto builtin = std::dynamic_pointer_cast<const Builtin>(call->routine);
    for (const auto& [name, attempt] : attempts) {
      if (builtin == nullptr || builtin->name() != name) continue;
      call->routine = std::make_shared<OwnKernelCall>(attempt, builtin);
      call->refusal = c10::str("it is a call of ", call->routine->name());
    }
  }
}

void take_products(Procedure& procedure, const CostModel& /*costs*/) {
  take_calls(procedure, {{"aten::mm", attempt_product},
                         {"aten::bmm", attempt_product},
                         {"aten::addmm", attempt_product_with_bias},
                         {"aten::baddbmm", attempt_product_with_bias}});
}

void take_convolutions(Procedure& procedure, const CostModel& /*costs*/) {
  take_calls(procedure, {{"aten::convolution", attempt_convolution}, {"aten::_convolution", attempt_convolution}});
}

/// Whoever asks for less than full precision wants oneDNN's bfloat16 or TF32 instructions.
bool is_full(at::Float32Precision precision) {
  return precision == at::Float32Precision::NONE || precision == at::Float32Precision::IEEE;
}

}  // namespace

Rewrites own_kernel_rewrites(const Settings& settings) {
  Rewrites rewrites;
  if (vector_kernels() == nullptr) return rewrites;
  const auto [of_products, of_convolutions] = settings.matmul_and_convolution;
  if (is_full(of_products)) rewrites.passes.push_back({"take products", take_products});
  if (is_full(of_convolutions)) rewrites.passes.push_back({"take convolutions", take_convolutions});
  return rewrites;
}

}  // namespace braid
