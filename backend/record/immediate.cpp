#include "backend/record/immediate.h"

#include <ATen/NestedTensorImpl.h>
#include <ATen/ops/zeros.h>

#include "backend/cuda/replay/gpu.h"
#include "backend/cuda/replay/graph_cache.h"
#include "backend/explain/explain.h"
#include "backend/program/capture.h"
#include "backend/record/generator.h"
#include "backend/target/target.h"
#include "backend/trace/host_numbers.h"
#include "lowering/stats.h"
#include "ops/tensor_lists.h"

namespace braid {
namespace {

void check_is_dense(const at::Tensor& tensor, const Operator& op) {
  TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == c10::kStrided && !tensor.is_quantized(),
                              "braid does not support sparse, quantized or MKL-DNN tensors, which ", op.schema().name(),
                              " gives");
}

/// A tensor with the metadata of another, on a storage of the other device.
at::Tensor tensor_like(const at::Tensor& tensor, c10::Storage storage) {
  if (!tensor.is_nested()) return tensor_on(std::move(storage), Layout::of(tensor), tensor.storage_offset());
  const at::native::NestedTensorImpl& nested = *at::native::get_nested_tensor_impl(tensor);
  const auto elements = static_cast<int64_t>(storage.nbytes() / tensor.itemsize());
  return at::detail::make_tensor<at::native::NestedTensorImpl>(
      tensor_on(std::move(storage), {tensor.scalar_type(), {elements}, {1}}, 0), nested.get_nested_sizes(),
      nested.get_nested_strides(), nested.get_storage_offsets());
}

/// The translation of one call's tensors to the backing device and back.
class Translation {
 public:
  explicit Translation(const Operator& op) : op_(op), reason_(op.schema().name().c_str()) {}

  c10::IValue to_backing(const c10::IValue& value, bool is_written) {
    if (value.isGenerator()) return backing_generator(value.toGenerator().unsafeGetGeneratorImpl());
    return map_tensors(value, [&](const at::Tensor& tensor) { return to_backing(tensor, is_written); });
  }

  c10::IValue to_braid(const c10::IValue& value) {
    return map_tensors(value, [&](const at::Tensor& tensor) { return to_braid(tensor); });
  }

  /// Gives written tensors the metadata that the op left their backing tensors with.
  void update_written() {
    for (const Pair& pair : pairs_) {
      if (!pair.is_written || pair.braid.is_nested()) continue;
      c10::TensorImpl& impl = *pair.braid.unsafeGetTensorImpl();
      c10::StorageImpl& storage = *impl.unsafe_storage().unsafeGetStorageImpl();
      const c10::Storage& memory = pair.backing.storage();
      if (!memory.is_alias_of(pair.memory)) {
        impl.set_storage_keep_dtype(braid_storage_for(memory));
      } else if (memory.nbytes() > storage.nbytes() && memory.nbytes() != pair.memory_bytes) {
        storage.set_data_ptr_noswap(allocate_lazy(memory.nbytes()));
        storage.set_nbytes(memory.nbytes());
        buffer_of(storage).backing = memory;
      }
      if (impl.sizes() != pair.backing.sizes() || impl.strides() != pair.backing.strides() ||
          impl.storage_offset() != pair.backing.storage_offset()) {
        impl.set_sizes_and_strides(pair.backing.sizes(), pair.backing.strides(), pair.backing.storage_offset());
      }
      impl._set_conj(pair.backing.is_conj());
      impl._set_neg(pair.backing.is_neg());
    }
  }

 private:
  struct Pair {
    at::Tensor braid, backing;
    c10::Storage memory;
    size_t memory_bytes;
    bool is_written;
  };

  at::Tensor to_backing(const at::Tensor& tensor, bool is_written) {
    if (!tensor.is_privateuseone()) {
      const bool is_number = tensor.is_cpu() && tensor.dim() == 0 && !is_written;
      TORCH_CHECK(is_number || op_.effects.takes_host_tensors,
                  "Expected all tensors to be on the same device, but found at least two devices, ", braid_device(),
                  " and ", tensor.device(), "! (in ", op_.schema().name(), ")");
      pairs_.push_back({tensor, tensor, {}, 0, false});
      return tensor;
    }
    // Ops ask whether `out` is one of their inputs.
    for (Pair& pair : pairs_) {
      if (!pair.braid.is_same(tensor)) continue;
      if (is_written) backing_tensor(tensor, Intent::Write, reason_);
      pair.is_written = pair.is_written || is_written;
      return pair.backing;
    }
    at::Tensor backing = backing_tensor(tensor, is_written ? Intent::Write : Intent::Read, reason_);
    pairs_.push_back({tensor, backing, backing.storage(), backing.storage().nbytes(), is_written});
    return backing;
  }

  c10::Storage braid_storage_for(const c10::Storage& memory) {
    for (const Pair& pair : pairs_) {
      if (pair.memory && pair.memory.is_alias_of(memory)) return pair.braid.storage();
    }
    return adopt_storage(memory);
  }

  at::Tensor moved_to_device(const at::Tensor& host_result) {
    const BackingScope scope;
    at::Tensor braid = to_braid(host_result.to(backing_device(), host_result.scalar_type(), /*non_blocking=*/true));
    buffer_of(*braid.unsafeGetTensorImpl()).host_number = host_number_in(host_result);
    return braid;
  }

  at::Tensor to_braid(const at::Tensor& result) {
    check_is_dense(result, op_);
    for (const Pair& pair : pairs_) {
      if (pair.backing.is_same(result) && (pair.is_written || !pair.braid.is_privateuseone())) return pair.braid;
    }
    if (op_.effects.is_attention && result.device() != backing_device()) return moved_to_device(result);
    if (result.device() != backing_device()) return result;
    at::Tensor braid = tensor_like(result, braid_storage_for(result.storage()));
    pairs_.push_back({braid, result, result.storage(), result.storage().nbytes(), false});
    return braid;
  }

  const Operator& op_;
  const char* reason_;
  std::vector<Pair> pairs_;
};

}  // namespace

at::Tensor backing_tensor(const at::Tensor& tensor, Intent intent, const char* reason) {
  if (!tensor.is_privateuseone()) return tensor;
  if (tensor._is_zerotensor()) return at::zeros(tensor.sizes(), tensor.options().device(backing_device()));
  const c10::Storage memory = materialize(buffer_of(*tensor.unsafeGetTensorImpl()), intent, reason);
  if (tensor.is_nested()) return tensor_like(tensor, memory);
  check_fits_storage(*tensor.unsafeGetTensorImpl(), static_cast<int64_t>(memory.nbytes()));
  return tensor_on(memory, Layout::of(tensor), tensor.storage_offset());
}

void use_backing_devices(torch::jit::Stack& arguments) {
  for (c10::IValue& argument : arguments) {
    if (!argument.isDevice() || argument.toDevice().type() != kBraid) continue;
    check_braid_device(argument.toDevice());
    argument = backing_device();
  }
}

void run_at_once(const Operator& op, torch::jit::Stack& stack) {
  const c10::FunctionSchema& schema = op.schema();
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(stack, schema.arguments().size());
  const bool is_aten = schema.name().starts_with("aten::");
  // A check of metadata holds for every input that a program accepts.
  if (Capture* capture = Capture::current(); capture != nullptr && schema.name() != "aten::_assert_tensor_metadata") {
    capture->refuse(c10::str("calls ", schema.name(),
                             is_aten ? ", which needs values to size or check its result" : ", which is a custom op"));
  }
  const Capture::Pause pause;
  const bool is_random = draws_random_numbers(op, arguments);
  if (is_random || !is_aten) flush_random_ops();
  // A flush may give a storage new memory, so it has to come before any backing tensor is made.
  for (const bool writes_only : {true, false}) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (writes_argument(op, arguments, i) != writes_only) continue;
      for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
        if (!tensor.is_privateuseone() || tensor._is_zerotensor()) return;
        materialize(buffer_of(*tensor.unsafeGetTensorImpl()), writes_only ? Intent::Write : Intent::Read,
                    schema.name().c_str());
      });
    }
  }

  const ExplainedImmediateOp explained(op);
  Translation translation(op);
  torch::jit::Stack backing;
  run_in_callers_order([&] {
    // A custom op may be Python that expects the thread's state.
    std::optional<BackingScope> scope;
    if (is_aten) scope.emplace();
    for (size_t i = 0; i < arguments.size(); ++i) {
      const bool wants_default = is_random && arguments[i].isNone() && schema.arguments()[i].name() == "generator";
      backing.push_back(wants_default ? backing_generator(nullptr)
                                      : translation.to_backing(arguments[i], writes_argument(op, arguments, i)));
      if (reads_on_host(op, arguments, i) && arguments[i].toTensor().is_privateuseone())
        backing[i] = on_host(backing[i].toTensor(), buffer_of(*arguments[i].unsafeToTensorImpl()).host_number);
    }
    use_backing_devices(backing);
    if (is_aten && !is_random && !schema.is_mutable() && op.effects.unannounced_writes.empty() && gpu() != nullptr) {
      const torch::jit::Stack given = backing;
      retrying_without_graphs([&] { op.handle.callBoxed(backing = given); });
    } else {
      is_random ? call_random_op(op.handle, backing) : op.handle.callBoxed(backing);
    }
  });
  translation.update_written();
  torch::jit::drop(stack, schema.arguments().size());
  for (const c10::IValue& result : backing) stack.push_back(translation.to_braid(result));
  ++stats().ops_immediate;
  explained.finish();
}

}  // namespace braid
