#include "backend/cpu/calls/attention_calls.h"

#include <cmath>

#include "backend/cpu/attention/attention.h"
#include "backend/cpu/calls/library_choice.h"
#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/calls/own_kernels.h"
#include "backend/execute/builtin.h"
#include "backend/storage/gapped_storage.h"
#include "backend/storage/rearranged.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

enum AttentionDim : uint8_t { kBatch, kHeads, kPositions, kWidth };

bool suits_attention(const calls::Attention& call, calls::SizeOf size_of) {
  return !is_attention_for_aten(call.query.dtype, size_of(queries_of(call)));
}

/// Keys or values, which may lie in a cache that grows. Its gaps are left open.
class PreparedCache {
 public:
  PreparedCache(const View& view, c10::IntArrayRef values) : view_(view), plain_(&view, values) {}

  const Array& shape() const { return plain_.shape(); }

  /// The caller must hold `memory` while it reads the array, since another thread may close the gaps.
  Array in(const Frame& frame, c10::Storage& memory) {
    const c10::Storage& storage = frame.execution().storage(view_.buffer);
    if (!is_rearranged(storage)) return plain_.in(frame);
    const at::Tensor spread =
        tensor_across_gaps(storage, frame.layout_of(view_), view_.offset.in(frame.execution().values()));
    memory = spread.storage();
    return {{spread.mutable_data_ptr(), shape().start.format}, shape().sizes, c10::DimVector(spread.strides())};
  }

 private:
  const View& view_;
  PreparedArray plain_;
};

/// What forward and backward share.
class PreparedOperands {
 public:
  PreparedOperands(const calls::Attention& call, c10::IntArrayRef values, PreparedPrologue prologue = {})
      : call_(call),
        prologue_(std::move(prologue)),
        query_(&call.query, values),
        mask_(call.mask, values),
        output_(call.output, values),
        logsumexp_(call.logsumexp, values),
        key_(call.key, values),
        value_(call.value, values) {
    const c10::IntArrayRef sizes = query_.shape().sizes;
    if (call.mask != nullptr)
      mask_.broadcast_to({sizes[kBatch], sizes[kHeads], sizes[kPositions], key_.shape().sizes[kPositions]});
  }

  Threading threading() const {
    return threading_of(threads_for_attention({.query = query_.shape(), .key = key_.shape()}));
  }

  /// Returns false, with nothing done, for a run with dropout.
  bool use(const Frame& frame, c10::function_ref<void(const Attention&)> work) {
    if (value_in(frame.trace(), call_.dropout).toDouble() != 0) return false;
    const std::optional<double> scale = value_in(frame.trace(), call_.scale).toOptional<double>();
    c10::Storage keys, values;
    prologue_.bind(frame);
    const ComputedMatrix *computed_key = prologue_.in_place_of(call_.key),
                         *computed_value = prologue_.in_place_of(call_.value);
    work({query_.in(frame), computed_key != nullptr ? key_.shape() : key_.in(frame, keys),
          computed_value != nullptr ? value_.shape() : value_.in(frame, values), mask_.in(frame), call_.is_causal,
          static_cast<float>(scale.value_or(1 / std::sqrt(query_.shape().sizes[kWidth]))), output_.in(frame),
          logsumexp_.in(frame), computed_key, computed_value});
    return true;
  }

 private:
  const calls::Attention call_;
  PreparedPrologue prologue_;
  PreparedArray query_, mask_, output_, logsumexp_;
  PreparedCache key_, value_;
};

class PreparedAttention final : public OwnCall {
 public:
  PreparedAttention(const calls::Attention& call, c10::IntArrayRef values, PreparedPrologue prologue)
      : OwnCall("braid::attention"), operands_(call, values, std::move(prologue)) {
    threading = operands_.threading();
  }

 private:
  bool compute(Frame& frame) override { return operands_.use(frame, attend); }

  PreparedOperands operands_;
};

class PreparedAttentionGradients final : public OwnCall {
 public:
  PreparedAttentionGradients(const calls::AttentionGradients& call, c10::IntArrayRef values)
      : OwnCall("braid::attention_backward"),
        operands_(call.forward, values),
        of_output_(&call.of_output, values),
        of_query_(call.of_query, values),
        of_key_(call.of_key, values),
        of_value_(call.of_value, values) {
    threading = operands_.threading();
  }

 private:
  bool compute(Frame& frame) override {
    return operands_.use(frame, [&](const Attention& attention) {
      find_gradients(attention, of_output_.in(frame), {of_query_.in(frame), of_key_.in(frame), of_value_.in(frame)});
    });
  }

  PreparedOperands operands_;
  PreparedArray of_output_, of_query_, of_key_, of_value_;
};

class OwnAttention final : public OwnKernels<calls::Attention> {
 public:
  bool accepts(const calls::Attention& call) const override { return is_own_attention(call); }

  std::unique_ptr<PreparedCall> prepare(const calls::Attention& call, c10::IntArrayRef values) const override {
    return suits_attention(call, sizes_in(values)) ? prepare_own_attention(call, values, {}) : nullptr;
  }
};

class OwnAttentionGradients final : public OwnKernels<calls::AttentionGradients> {
 public:
  bool accepts(const calls::AttentionGradients& call) const override {
    return is_own_attention(call.forward) &&
           are_plain_floats({&call.of_output, call.of_query, call.of_key, call.of_value});
  }

  std::unique_ptr<PreparedCall> prepare(const calls::AttentionGradients& call, c10::IntArrayRef values) const override {
    if (!suits_attention(call.forward, sizes_in(values))) return nullptr;
    return std::make_unique<PreparedAttentionGradients>(call, values);
  }
};

}  // namespace

bool is_own_attention(const calls::Attention& call) {
  return call.output != nullptr &&
         are_plain_floats({&call.query, &call.key, &call.value, call.mask, call.output, call.logsumexp});
}

Sym queries_of(const calls::Attention& call) { return call.query.sizes[kPositions]; }

std::unique_ptr<PreparedCall> prepare_own_attention(const calls::Attention& call, c10::IntArrayRef values,
                                                    PreparedPrologue prologue) {
  return std::make_unique<PreparedAttention>(call, values, std::move(prologue));
}

void add_attention(Implementations& implementations) {
  implementations.add(std::make_shared<OwnAttention>());
  implementations.add(std::make_shared<OwnAttentionGradients>());
}

}  // namespace braid
