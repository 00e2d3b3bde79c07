#include "backend/record/first_call.h"

#include <ATen/core/functional.h>

#include <algorithm>
#include <map>

#include "backend/record/immediate.h"
#include "backend/record/watcher.h"
#include "backend/storage/recorder_lock.h"
#include "backend/target/backing.h"
#include "ops/shape_rules.h"
#include "ops/tensor_lists.h"

namespace braid {
namespace {

using Stack = torch::jit::Stack;

constexpr size_t kMaxProbedRank = 12;
/// A fused optimizer has a new signature for each learning rate, and each would remember all its parameters.
constexpr size_t kMaxLearnedOperands = 64;

/// Which argument a return value is, if it is one.
std::optional<size_t> returned_argument(const c10::FunctionSchema& schema, size_t result) {
  const c10::AliasInfo* alias = schema.returns()[result].alias_info();
  for (size_t i = 0; alias != nullptr && i < schema.arguments().size(); ++i) {
    const c10::AliasInfo* candidate = schema.arguments()[i].alias_info();
    if (candidate != nullptr && *candidate == *alias) return i;
  }
  return std::nullopt;
}

template <class Make>
Stack with_tensors_replaced(const Stack& arguments, const Make& make) {
  const auto replace = [&](const at::Tensor& tensor) {
    return tensor.is_privateuseone() ? make(Layout::of(tensor)) : tensor;
  };
  return c10::fmap(arguments, [&](const c10::IValue& argument) { return map_tensors(argument, replace); });
}

/// Replaces the caller's lists with copies, of the types that C++ gives them. TorchScript may change a list that a Call
/// would keep, and passes for a `Tensor?[]` either a list of tensors or one that IValue does not know as optional ones.
void take_over_lists(const c10::FunctionSchema& schema, Stack& stack) {
  const c10::TypePtr optional_tensor = c10::getTypePtr<std::optional<at::Tensor>>();
  const size_t count = schema.arguments().size();
  for (size_t i = 0; i < count; ++i) {
    c10::IValue& argument = torch::jit::peek(stack, i, count);
    if (!argument.isList()) continue;
    c10::impl::GenericList copy = argument.toList().copy();
    const auto formal = schema.arguments()[i].type()->cast<c10::ListType>();
    if (formal && *formal->getElementType() == *optional_tensor) copy.unsafeSetElementType(optional_tensor);
    argument = std::move(copy);
  }
}

/// On the CPU target, a factory would give the backing tensor pinned memory, where a device has to refuse.
void refuse_pinning(const Operator& op, const Stack& arguments) {
  const std::optional<int> pin_memory = op.schema().argumentIndexWithName("pin_memory");
  TORCH_CHECK(!pin_memory || !arguments[*pin_memory].toOptional<bool>().value_or(false),
              "Only dense CPU tensors can be pinned");
}

/// The smallest layout that kernels treat alike: the same order of strides, with the same gaps and repeats.
Layout miniature(const Layout& layout) {
  Layout small = layout;
  int64_t reach = 1;
  int64_t small_reach = 1;
  std::optional<int64_t> previous;
  for (const int64_t d : layout.stride_order()) {
    small.sizes[d] = std::min<int64_t>(layout.sizes[d], 2);
    if (layout.strides[d] == 0) continue;
    const bool repeats = previous && layout.strides[d] == layout.strides[*previous];
    const int64_t gap = layout.strides[d] == reach ? 0 : 1;
    small.strides[d] = repeats ? small.strides[*previous] : small_reach + gap;
    previous = d;
    if (layout.sizes[d] <= 1) continue;
    reach = layout.strides[d] * layout.sizes[d];
    small_reach = small.strides[d] * small.sizes[d];
  }
  return small;
}

std::optional<Prediction> apply_rule(const Operator& op, const Stack& arguments) {
  try {
    const Stack on_meta = with_tensors_replaced(arguments, shape::meta_tensor);
    Prediction predicted = op.declared.shape_rule(op.schema(), {on_meta, target().device()});
    if (predicted.results.size() != op.schema().returns().size()) return std::nullopt;  // another release's schema
    const bool resizes_self =
        op.declared.is_in_place &&
        c10::IntArrayRef(std::get<Layout>(predicted.results[0]).sizes) != arguments[0].toTensor().sizes();
    if (resizes_self) return std::nullopt;
    return predicted;
  } catch (const std::exception&) {
    return std::nullopt;  // running the op raises eager's own error
  }
}

bool is_as_predicted(const Prediction::Result& predicted, const c10::IValue& result) {
  if (const auto* integer = std::get_if<int64_t>(&predicted)) return result.isInt() && result.toInt() == *integer;
  const auto& layout = std::get<Layout>(predicted);
  const Layout real = Layout::of(result.toTensor());
  return !real.defined() ||
         (real.sizes == layout.sizes && real.strides == layout.strides && !real.is_conj && !real.is_neg);
}

RuleCheck check_rule(const Operator& op, const Prediction& predicted, c10::ArrayRef<c10::IValue> results) {
  RuleCheck check{true, {}};
  for (size_t k = 0; k < results.size() && !op.declared.is_in_place; ++k) {
    check.dtypes.push_back(results[k].isTensor() ? Layout::of(results[k].toTensor()).dtype
                                                 : c10::ScalarType::Undefined);
    check.holds = check.holds && is_as_predicted(predicted.results[k], results[k]);
  }
  return check;
}

/// Fills in the call from a rule that holds.
void describe_predicted(Call& call, const Prediction& predicted, const RuleCheck& check) {
  if (call.op->declared.is_in_place) return call.returns.push_back({Return::Kind::Argument, 0, {}});
  for (size_t k = 0; k < predicted.results.size(); ++k) {
    if (const auto* layout = std::get_if<Layout>(&predicted.results[k])) {
      call.add_fresh_result({check.dtypes[k], layout->sizes, layout->strides});
    } else {
      call.returns.push_back({Return::Kind::Constant, 0, std::get<int64_t>(predicted.results[k])});
    }
  }
}

/// Runs the op on miniature tensors, which shows its dtypes and its errors without touching pending work.
std::optional<RuleCheck> probe(const Operator& op, const Stack& arguments) {
  Stack miniatures = with_tensors_replaced(arguments, [](const Layout& layout) {
    const Layout small = miniature(layout);
    return tensor_on(new_lazy_storage(small.storage_bytes()), small, 0);
  });
  if (const std::optional<int> shape = op.schema().argumentIndexWithName("normalized_shape")) {
    miniatures[*shape] =
        c10::fmap(miniatures[*shape].toIntVector(), [](int64_t size) { return std::min<int64_t>(size, 2); });
  }
  const std::optional<Prediction> predicted = apply_rule(op, miniatures);
  if (!predicted) return RuleCheck();
  try {
    Stack stack = with_tensors_replaced(miniatures, [](const Layout& layout) {
      const int64_t elements = layout.storage_bytes() / static_cast<int64_t>(c10::elementSize(layout.dtype));
      const c10::Storage memory = target().allocate(layout.storage_bytes());
      tensor_on(memory, {layout.dtype, {elements}, {1}}, 0).fill_(1);
      return tensor_on(memory, layout, 0);
    });
    op.handle.callBoxed(stack);
    return check_rule(op, *predicted, stack);
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

/// The calls that one check of a rule vouches for have the same key.
std::vector<int64_t> rule_key(const Call& call, const Signature& signature, const Prediction& predicted) {
  std::vector<int64_t> key = call.structure();
  key.push_back(static_cast<int64_t>(signature.ranges));
  for (const Layout& layout : call.operands) miniature(layout).append_dims(key);
  // The operands do not show which sizes that numbers give are 0 or 1, nor the strides of dimensions of size 1.
  for (const Prediction::Result& result : predicted.results) {
    if (!std::holds_alternative<Layout>(result)) continue;
    const Layout small = miniature(std::get<Layout>(result));
    key.insert(key.end(), small.sizes.begin(), small.sizes.end());
    key.insert(key.end(), small.strides.begin(), small.strides.end());
  }
  key.insert(key.end(), predicted.variant.begin(), predicted.variant.end());
  return key;
}

bool is_fresh(const at::Tensor& result, const Stack& others) {
  bool is_shared = false;
  for_each_tensor(others, [&](const at::Tensor& other) {
    is_shared = is_shared || (&other != &result && other.is_alias_of(result));
  });
  return result.is_privateuseone() && result.storage_offset() == 0 && !is_shared;
}

/// Fills in the call from a real run. It is recordable if its results were fresh tensors and nothing was resized.
void describe_results(Call& call, const Stack& arguments, const Stack& results) {
  call.is_recordable = call.is_recordable && Call(*call.op, arguments).operands == call.operands;
  for (size_t k = 0; k < results.size(); ++k) {
    if (const std::optional<size_t> argument = returned_argument(call.op->schema(), k)) {
      call.returns.push_back({Return::Kind::Argument, *argument, {}});
      call.is_recordable = call.is_recordable && call.op->schema().returns()[k].alias_info()->isWrite();
    } else if (results[k].isTensor()) {
      const at::Tensor& result = results[k].toTensor();
      call.add_fresh_result(Layout::of(result));
      call.is_recordable =
          call.is_recordable && (!result.defined() || (is_fresh(result, arguments) && is_fresh(result, results)));
    } else {
      call.returns.push_back({Return::Kind::Constant, 0, results[k].isInt() ? results[k] : c10::IValue()});
      call.is_recordable = call.is_recordable && call.op->effects.is_attention && results[k].isInt();
    }
  }
}

/// The same op without its declaration. It is never fused and keeps its numbers as they were given, so it repeats
/// whatever eager did with an overlap or an overflow.
const Operator& as_builtin(const Operator& op) {
  static auto& builtins = *new std::map<const Operator*, Operator>;
  const RecorderLock lock;
  return op.is_declared() ? builtins.try_emplace(&op, op.handle).first->second : op;
}

/// Appends an op that has just run. Its arguments have their final sizes, so an `out=` that was resized is no obstacle.
bool append_finished(Watcher& capture, const Operator& op, const Stack& arguments, const Stack& results) {
  Signature signature(op);
  for (const c10::IValue& argument : arguments) signature.add(argument);
  if (!signature.is_recordable) return false;
  Stack on_backing = arguments;
  use_backing_devices(on_backing);
  Call call(op, on_backing);
  describe_results(call, on_backing, results);
  if (!call.is_recordable || (op.is_declared() && overlaps_itself(call, signature))) return false;
  const auto [known, table] = intern_call(call, signature.words);
  capture.keep(table);
  capture.append(*known, signature, results);
  return true;
}

/// Indexing takes indices from the host, which a trace can only hold on the device.
void move_indices_to_device(Watcher& capture, const Operator& op, Stack& arguments) {
  const std::optional<int> position = op.schema().argumentIndexWithName("indices");
  if (!position || !arguments[*position].isOptionalTensorList()) return;
  c10::List<std::optional<at::Tensor>> indices;
  for (const c10::IValue& index : arguments[*position].toListRef()) {
    std::optional<at::Tensor> tensor;
    if (index.isTensor() && index.toTensor().defined()) tensor = index.toTensor();
    if (tensor && !tensor->is_privateuseone()) tensor = capture.constant_of(*tensor);
    indices.push_back(std::move(tensor));
  }
  arguments[*position] = std::move(indices);
}

/// Runs an op at once that could be deferred in principle, and tells the thread's capture of it.
void run_and_capture(const Operator& op, Stack& stack) {
  Watcher* capture = Watcher::current();
  if (capture == nullptr) return run_at_once(op, stack);
  const Watcher::Pause pause;
  Stack arguments = torch::jit::last(stack, op.schema().arguments().size()).vec();
  const std::vector<Layout> before = Call(op, arguments).operands;
  run_at_once(op, stack);
  const Stack results = torch::jit::last(stack, op.schema().returns().size()).vec();
  const auto keeps_contents = [](const Layout& old, const Layout& now) { return old == now || old.numel() == 0; };
  if (std::ranges::equal(before, Call(op, arguments).operands, keeps_contents)) {
    move_indices_to_device(*capture, op, arguments);
    if (append_finished(*capture, op, arguments, results)) return;
    if (append_finished(*capture, as_builtin(op), arguments, results)) return;
  }
  capture->refuse(op.effects.masks_set_sizes
                      ? "indexes with a mask, which needs values to size its result"
                      : c10::str("calls ", op.schema().name(), " in a form that cannot be deferred"));
}

}  // namespace

void return_recorded(const Operator& op, Results& results, Stack& stack) {
  const size_t count = op.schema().arguments().size();
  for (size_t k = 0; k < results.size(); ++k) {
    if (results[k].isNone()) results[k] = torch::jit::peek(stack, returned_argument(op.schema(), k).value(), count);
  }
  torch::jit::drop(stack, count);
  stack.insert(stack.end(), std::make_move_iterator(results.begin()), std::make_move_iterator(results.end()));
}

void call_slowly(const Signature& signature, Recorded outcome, Stack& stack) {
  const Operator& op = signature.op;
  take_over_lists(op.schema(), stack);
  if (outcome == Recorded::No) return run_and_capture(op, stack);
  Stack arguments = torch::jit::last(stack, op.schema().arguments().size()).vec();
  if (op.is_declared()) refuse_pinning(op, arguments);
  use_backing_devices(arguments);
  Call call(op, arguments);
  if (!op.is_declared() && call.operands.size() > kMaxLearnedOperands) return run_and_capture(op, stack);

  std::optional<Prediction> predicted;
  std::vector<int64_t> key;
  std::optional<RuleCheck> check;
  if (op.declared.shape_rule != nullptr && call.is_recordable) {
    const BackingScope scope;
    predicted = apply_rule(op, arguments);
    if (predicted) {
      key = rule_key(call, signature, *predicted);
      check = find_rule_check(key);
    }
    const bool is_small =
        std::ranges::all_of(call.operands, [](const Layout& layout) { return layout.sizes.size() <= kMaxProbedRank; });
    if (predicted && !check && op.declared.can_probe && is_small) {
      check = probe(op, arguments);
      if (check) learn_rule_check(key, *check);
    }
  }
  if (predicted && check && check->holds) {
    describe_predicted(call, *predicted, *check);
    learn_call(std::move(call), signature.words);
    Results results;
    if (try_record(signature, results) == Recorded::Yes) return return_recorded(op, results, stack);
    return run_and_capture(op, stack);
  }

  run_and_capture(op, stack);
  const Stack results = torch::jit::last(stack, op.schema().returns().size()).vec();
  if (predicted && !check) learn_rule_check(std::move(key), check_rule(op, *predicted, results));
  describe_results(call, arguments, results);
  learn_call(std::move(call), signature.words);
}

}  // namespace braid
