#include "backend/record/first_call.h"

#include <algorithm>
#include <map>

#include "backend/explain/activity.h"
#include "backend/record/complex_numbers.h"
#include "backend/record/draws.h"
#include "backend/record/generator.h"
#include "backend/record/immediate.h"
#include "backend/record/rule_checks.h"
#include "backend/record/watcher.h"
#include "backend/storage/lazy_buffer.h"
#include "backend/storage/recorder_lock.h"
#include "backend/target/backing.h"
#include "ops/shape_rules.h"
#include "ops/tensor_lists.h"

namespace braid {
namespace {

using Stack = torch::jit::Stack;

/// An undeclared op with more operands runs immediately. A fused optimizer has a new signature for each learning rate,
/// and each would hold the layouts of all its parameters.
constexpr size_t kMaxLearnedOperands = 64;

constexpr const char* kFirstCall = "it is the first call with these sizes and arguments";

/// Which argument a return value is, if it is one.
std::optional<size_t> returned_argument(const c10::FunctionSchema& schema, size_t result) {
  const c10::AliasInfo* alias = schema.returns()[result].alias_info();
  for (size_t i = 0; alias != nullptr && i < schema.arguments().size(); ++i) {
    const c10::AliasInfo* candidate = schema.arguments()[i].alias_info();
    if (candidate != nullptr && *candidate == *alias) return i;
  }
  return std::nullopt;
}

/// Replaces the caller's lists with copies that have the types which C++ callers use. TorchScript may later change a
/// list that a Call would keep. For a `Tensor?[]` it also passes lists that IValue does not recognize as lists of
/// optional tensors.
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
void refuse_pinning(const Operator& op, c10::ArrayRef<c10::IValue> arguments) {
  const std::optional<int> pin_memory = op.schema().argumentIndexWithName("pin_memory");
  TORCH_CHECK(!pin_memory || !arguments[*pin_memory].toOptional<bool>().value_or(false),
              "Only dense CPU tensors can be pinned");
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
      if (result.defined() && result.layout() != c10::kStrided) {
        call.is_recordable = false;
        return;
      }
      call.add_fresh_result(Layout::of(result));
      call.is_recordable =
          call.is_recordable && (!result.defined() || (is_fresh(result, arguments) && is_fresh(result, results)));
    } else {
      call.returns.push_back({Return::Kind::Constant, 0, results[k].isInt() ? results[k] : c10::IValue()});
      call.is_recordable = call.is_recordable && call.op->effects.is_attention() && results[k].isInt();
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

/// Whether its shape rule rejects the call. Eager may still accept it, as it does attention with fewer values than
/// keys, but Braid's formulas and kernels rely on the rule. Calls with empty tensors do not count, since those never
/// reach them.
bool is_irregular(const Call& call, const Stack& arguments) {
  const ShapeRule rule = call.op->declared.shape_rule;
  if (rule == nullptr || std::ranges::count(call.operands, 0, &Layout::numel) > 0) return false;
  const BackingScope scope;
  return !apply_rule(*call.op, rule, arguments);
}

/// Appends an op that has just run. Its arguments have their final sizes, so an `out=` that was resized is no obstacle.
bool append_finished(Watcher& capture, const Operator& op, const Stack& arguments, const Stack& results) {
  Signature signature(op);
  for (const c10::IValue& argument : arguments) signature.add(argument);
  const bool has_plain_generator = signature.generator != nullptr && signature.generator->device().type() != kBraid;
  if (signature.why_at_once != nullptr || has_plain_generator) return false;
  Stack on_backing = arguments;
  use_backing_devices(on_backing);
  Call call(op, on_backing);
  describe_results(call, on_backing, results);
  if (!call.is_recordable || (op.is_declared() && overlaps_itself(call, signature)) || is_irregular(call, on_backing))
    return false;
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
void run_and_capture(const Operator& op, Stack& stack, const char* cause) {
  Watcher* capture = Watcher::current();
  if (capture == nullptr) return run_at_once(op, stack, cause);
  const Watcher::Pause pause;
  Stack arguments = torch::jit::last(stack, op.schema().arguments().size()).vec();
  const std::vector<Layout> before = Call(op, arguments).operands;
  run_at_once(op, stack, cause);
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

/// Replaces the arguments on the stack with what `try_record` gave.
void return_recorded(const Operator& op, Results& results, Stack& stack) {
  const size_t count = op.schema().arguments().size();
  for (size_t k = 0; k < results.size(); ++k) {
    if (results[k].isNone()) results[k] = torch::jit::peek(stack, returned_argument(op.schema(), k).value(), count);
  }
  torch::jit::drop(stack, count);
  stack.insert(stack.end(), std::make_move_iterator(results.begin()), std::make_move_iterator(results.end()));
}

void draw_now(const Operator& op, Stack& stack, const c10::GeneratorImpl* generator) {
  if (op.is_declared()) refuse_pinning(op, torch::jit::last(stack, op.schema().arguments().size()));
  Watcher* capture = Watcher::current();
  if (capture != nullptr) capture->expect_draw(generator);
  if (capture != nullptr || !draw_beside_the_trace(op, stack)) run_and_capture(op, stack, kDrawsAtTheCall);
  const RecorderLock lock;
  for_each_tensor(torch::jit::last(stack, op.schema().returns().size()), [](const at::Tensor& drawn) {
    if (drawn.is_privateuseone() && drawn.has_storage()) buffer_of(*drawn.unsafeGetTensorImpl()).is_drawn = true;
  });
}

/// Expanded tensors count in full, since an op may copy them.
int64_t largest_bytes(const std::vector<Layout>& layouts) {
  int64_t largest = 0;
  for (const Layout& layout : layouts) {
    const int64_t bytes = layout.defined() ? layout.numel() * static_cast<int64_t>(c10::elementSize(layout.dtype)) : 0;
    largest = std::max(largest, bytes);
  }
  return largest;
}

/// An estimate, since a rule gives no dtypes.
int64_t result_bytes(const Call& call, const std::optional<Prediction>& predicted) {
  const auto* layout = predicted ? std::get_if<Layout>(predicted->results.data()) : nullptr;
  if (layout == nullptr || call.operands.empty() || call.op->declared.is_in_place) return 0;
  return layout->numel() * static_cast<int64_t>(c10::elementSize(call.operands[0].dtype));
}

/// Whether it updates a large tensor in place. The gradient of `topk` does so, and its zeros need never exist whole.
bool is_wide_update(const Call& call) {
  return call.op->declared.is_in_place && largest_bytes(call.operands) >= wide_bytes();
}

/// An op that has no row may still have the pointwise tag.
ShapeRule rule_of(const Operator& op) {
  const bool is_pointwise = !op.is_declared() && op.handle.hasTag(at::Tag::pointwise) && !op.schema().is_mutable();
  return is_pointwise ? shape::pointwise : op.declared.shape_rule;
}

/// On the CPU every run must give the same bits, and a first call that ran in ATen could differ from the later ones.
bool avoids_first_call_in_aten(const Call& call) {
  return target().device().is_cpu() && call.op->is_declared() && !call.is_random;
}

/// Nothing if the rule has to be checked against the call itself.
std::optional<RuleCheck> check_before_first_call(const Call& call, const Stack& arguments,
                                                 const Prediction& predicted) {
  const Operator& op = *call.op;
  if (op.declared.can_probe) return probe(op, arguments);
  if (!avoids_first_call_in_aten(call)) return std::nullopt;
  const std::optional<RuleCheck> small =
      rehearse(op, op.declared.shape_rule, arguments, predicted, /*in_miniature=*/true);
  if (small && small->holds) return small;
  return rehearse(op, op.declared.shape_rule, arguments, predicted, /*in_miniature=*/false);
}

/// Learns the results of a call from a run on other values, and returns whether it could.
bool describe_from_stand_ins(Call& call, const Stack& arguments) {
  const Operator& op = *call.op;
  if (call.is_random || op.effects.why_at_once != nullptr) return false;
  const Watcher::Pause unwatched;
  const Stack stand_ins = stand_ins_for(op, arguments);
  Stack results = stand_ins;
  try {
    run_at_once(op, results, kFirstCall);
  } catch (const c10::Error&) {
    return false;
  }
  describe_results(call, stand_ins, results);
  return true;
}

/// Learns the results of a call without running it on the program's tensors, which would store wide values whole.
/// Returns whether it could.
bool describe_rehearsed(Call& call, const Stack& arguments, const std::optional<Prediction>& predicted) {
  const Operator& op = *call.op;
  const ShapeRule rule = rule_of(op);
  const bool is_wide = std::max(largest_bytes(call.operands), result_bytes(call, predicted)) >= wide_bytes();
  if (predicted) {
    const BackingScope scope;
    const std::optional<RuleCheck> check = rehearse(op, rule, arguments, *predicted, /*in_miniature=*/is_wide);
    if (check && check->holds) describe_predicted(call, *predicted, *check);
    return check && check->holds;
  }
  return rule == nullptr && !is_wide && !op.effects.masks_set_sizes && describe_from_stand_ins(call, arguments);
}

}  // namespace

void record_boxed(const Operator& op, Stack& stack) {
  Signature signature(op);
  for (const c10::IValue& argument : torch::jit::last(stack, op.schema().arguments().size())) signature.add(argument);
  Results results;
  const Recorded outcome = try_record(signature, results);
  if (outcome == Recorded::Yes) return return_recorded(op, results, stack);
  call_slowly(signature, outcome, stack);
}

void call_slowly(const Signature& signature, Recorded outcome, Stack& stack) {
  const Operator& op = signature.op;
  take_over_lists(op.schema(), stack);
  if (draws_random_numbers(op, torch::jit::last(stack, op.schema().arguments().size())) &&
      draws_at_the_call(signature.generator)) {
    return draw_now(op, stack, signature.generator);
  }
  if (outcome == Recorded::No && move_complex_number_to_device(op, stack)) return record_boxed(op, stack);
  if (outcome == Recorded::No) return run_and_capture(op, stack, outcome.why_not);
  const ActivityScope learning(Activity::Learning);
  Stack arguments = torch::jit::last(stack, op.schema().arguments().size()).vec();
  if (op.is_declared()) refuse_pinning(op, arguments);
  use_backing_devices(arguments);
  Call call(op, arguments);
  if (!op.is_declared() && call.operands.size() > kMaxLearnedOperands)
    return run_and_capture(op, stack, "it takes too many tensors to record");

  std::optional<Prediction> predicted;
  std::vector<int64_t> key;
  std::optional<RuleCheck> check;
  if (const ShapeRule rule = rule_of(op); rule != nullptr && call.is_recordable) {
    const BackingScope scope;
    predicted = apply_rule(op, rule, arguments);
    if (predicted) {
      key = rule_key(call, signature, *predicted);
      check = find_rule_check(key);
    }
    if (predicted && !check && accepts_stand_ins(call)) {
      check = check_before_first_call(call, arguments, *predicted);
      if (check) learn_rule_check(key, *check);
    }
  }
  if (!predicted && call.is_recordable && is_irregular(call, arguments)) call.is_recordable = false;
  bool is_described = predicted && check && check->holds;
  if (is_described) {
    describe_predicted(call, *predicted, *check);
  } else if (!check && call.is_recordable && accepts_stand_ins(call) &&
             (is_wide_update(call) || involves_wide_values(call, result_bytes(call, predicted)))) {
    is_described = describe_rehearsed(call, arguments, predicted);
  }
  // The rule is wrong about some strides.
  if (!is_described && predicted && check && avoids_first_call_in_aten(call) && accepts_stand_ins(call))
    is_described = describe_from_stand_ins(call, arguments);
  if (is_described) {
    learn_call(std::move(call), signature.words);
    Results results;
    const Recorded now = try_record(signature, results);
    if (now == Recorded::Yes) return return_recorded(op, results, stack);
    return run_and_capture(op, stack, now == Recorded::No ? now.why_not : kFirstCall);
  }

  run_and_capture(op, stack, call.is_recordable ? kFirstCall : why_not_recordable(call));
  const Stack results = torch::jit::last(stack, op.schema().returns().size()).vec();
  if (predicted && !check) learn_rule_check(std::move(key), check_rule(op, *predicted, results));
  describe_results(call, arguments, results);
  learn_call(std::move(call), signature.words);
}

}  // namespace braid
