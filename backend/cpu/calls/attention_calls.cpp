#include "backend/cpu/attention/attention.h"
#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/products/processor.h"

namespace braid {
namespace {

bool suits_attention(const std::vector<Operand>& operands, c10::function_ref<int64_t(Sym)> /*value_of*/) {
  return !(operands[0].view.dtype == c10::kBFloat16 && processor().has_amx);
}

at::Tensor result_if_wanted(const Frame& frame, size_t index) {
  return frame.wants(index) ? frame.result(index) : at::Tensor();
}

/// Both ops have the query, key and value in a row, and end with the same options. Neither takes any dropout.
Attention attention_of(c10::ArrayRef<c10::IValue> arguments, size_t query, at::Tensor output, at::Tensor logsumexp) {
  return {.query = arguments[query].toTensor(),
          .key = arguments[query + 1].toTensor(),
          .value = arguments[query + 2].toTensor(),
          .mask = arguments.end()[-2].toOptional<at::Tensor>().value_or(at::Tensor()),
          .is_causal = arguments.end()[-3].toBool(),
          .scale = arguments.back().toOptional<double>(),
          .output = std::move(output),
          .logsumexp = std::move(logsumexp)};
}

bool run_attention(c10::ArrayRef<c10::IValue> arguments, Frame& frame) {
  if (!frame.wants(0)) return false;
  attend(attention_of(arguments, 0, frame.result(0), result_if_wanted(frame, 1)));
  return true;
}

bool run_attention_backward(c10::ArrayRef<c10::IValue> arguments, Frame& frame) {
  enum Argument : uint8_t { kOutputGradient, kQuery, kKey, kValue, kOutput, kLogsumexp };
  find_gradients(attention_of(arguments, kQuery, arguments[kOutput].toTensor(), arguments[kLogsumexp].toTensor()),
                 arguments[kOutputGradient].toTensor(),
                 {result_if_wanted(frame, 0), result_if_wanted(frame, 1), result_if_wanted(frame, 2)});
  return true;
}

}  // namespace

const OwnOp kAttention{"braid::attention", suits_attention, run_attention};
const OwnOp kAttentionBackward{"braid::attention_backward", suits_attention, run_attention_backward};

}  // namespace braid
