#include "backend/record/rule_checks.h"

#include <ATen/core/functional.h>

#include <algorithm>

#include "backend/storage/lazy_buffer.h"
#include "backend/target/backing.h"
#include "ops/shape_rules.h"
#include "ops/tensor_lists.h"

namespace braid {
namespace {

using Stack = torch::jit::Stack;

constexpr size_t kMaxProbedRank = 12;

template <class Make>
Stack with_tensors_replaced(const Stack& arguments, const Make& make) {
  const auto replace = [&](const at::Tensor& tensor) {
    return tensor.is_privateuseone() ? make(Layout::of(tensor)) : tensor;
  };
  return c10::fmap(arguments, [&](const c10::IValue& argument) { return map_tensors(argument, replace); });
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

bool is_as_predicted(const Prediction::Result& predicted, const c10::IValue& result) {
  if (const auto* integer = std::get_if<int64_t>(&predicted)) return result.isInt() && result.toInt() == *integer;
  const auto& layout = std::get<Layout>(predicted);
  const Layout real = Layout::of(result.toTensor());
  return !real.defined() ||
         (real.sizes == layout.sizes && real.strides == layout.strides && !real.is_conj && !real.is_neg);
}

/// The integers of an op that can be probed may be divisors, and those of any other may be indices.
int64_t stand_in_integer(const Operator& op) { return op.declared.can_probe ? 1 : 0; }

/// Anything but an integer is 1.
c10::Storage stand_in_memory(const Operator& op, const Layout& layout) {
  const int64_t elements = layout.storage_bytes() / static_cast<int64_t>(c10::elementSize(layout.dtype));
  c10::Storage memory = target().allocate(layout.storage_bytes());
  const bool is_integer = c10::isIntegralType(layout.dtype, /*includeBool=*/false);
  tensor_on(memory, {layout.dtype, {elements}, {1}}, 0).fill_(is_integer ? stand_in_integer(op) : 1);
  return memory;
}

/// The arguments with miniature tensors that have no memory, and with numbers to match.
std::optional<Stack> miniatures_of(const Operator& op, const Stack& arguments) {
  bool is_small = true;
  Stack miniatures = with_tensors_replaced(arguments, [&](const Layout& layout) {
    is_small = is_small && layout.sizes.size() <= kMaxProbedRank;
    const Layout small = miniature(layout);
    return tensor_on(new_lazy_storage(small.storage_bytes()), small, 0);
  });
  const auto shrink = [](int64_t size) { return std::min<int64_t>(size, 2); };
  for (size_t i = 0; i < miniatures.size(); ++i) {
    if (op.schema().arguments()[i].name() == "normalized_shape") {
      miniatures[i] = c10::fmap(miniatures[i].toIntVector(), shrink);
    } else if (op.role(i) == Role::Size && miniatures[i].isInt() && !op.declared.can_probe) {
      miniatures[i] = shrink(miniatures[i].toInt());
    }
  }
  return is_small ? std::optional(std::move(miniatures)) : std::nullopt;
}

/// It draws from no generator of the program's. Nothing if the op raises.
std::optional<RuleCheck> check_on_stand_ins(const Operator& op, const Stack& arguments, const Prediction& predicted) {
  try {
    Stack stack = with_tensors_replaced(
        arguments, [&](const Layout& layout) { return tensor_on(stand_in_memory(op, layout), layout, 0); });
    if (draws_random_numbers(op, arguments)) {
      const at::Generator spare = target().new_generator();
      if (const std::optional<int> place = op.schema().argumentIndexWithName("generator")) stack[*place] = spare;
      target().with_generator(spare, [&] { op.handle.callBoxed(stack); });
    } else {
      op.handle.callBoxed(stack);
    }
    return check_rule(op, predicted, stack);
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<Prediction> apply_rule(const Operator& op, ShapeRule rule, const Stack& arguments) {
  try {
    const Stack on_meta = with_tensors_replaced(arguments, shape::meta_tensor);
    Prediction predicted = rule(op.schema(), {on_meta, target().device()});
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

std::vector<int64_t> rule_key(const Call& call, const Signature& signature, const Prediction& predicted) {
  std::vector<int64_t> key = call.structure();
  key.push_back(static_cast<int64_t>(signature.ranges));
  if (!call.op->is_declared()) {
    // No rule knows which of its numbers eager refuses.
    Signature constants(*call.op);
    for (const Argument& argument : call.arguments) constants.add(argument.constant);
    key.insert(key.end(), constants.words.begin(), constants.words.end());
  }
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

RuleCheck check_rule(const Operator& op, const Prediction& predicted, c10::ArrayRef<c10::IValue> results) {
  RuleCheck check{true, {}};
  for (size_t k = 0; k < results.size() && !op.declared.is_in_place; ++k) {
    check.dtypes.push_back(results[k].isTensor() ? Layout::of(results[k].toTensor()).dtype
                                                 : c10::ScalarType::Undefined);
    check.holds = check.holds && is_as_predicted(predicted.results[k], results[k]);
  }
  return check;
}

bool accepts_stand_ins(const Call& call) {
  return call.requirements && std::ranges::all_of(*call.requirements, [&](const Requirement& requirement) {
           return requirement.allowed.contains(stand_in_integer(*call.op));
         });
}

std::optional<RuleCheck> probe(const Operator& op, const Stack& arguments) {
  const std::optional<Stack> miniatures = miniatures_of(op, arguments);
  if (!miniatures) return std::nullopt;
  const std::optional<Prediction> predicted = apply_rule(op, op.declared.shape_rule, *miniatures);
  return predicted ? check_on_stand_ins(op, *miniatures, *predicted) : RuleCheck();
}

std::optional<RuleCheck> rehearse(const Operator& op, ShapeRule rule, const Stack& arguments,
                                  const Prediction& predicted, bool in_miniature) {
  if (!op.effects.dropout_state_on_host.empty()) return std::nullopt;
  if (!in_miniature) return check_on_stand_ins(op, arguments, predicted);
  const std::optional<Stack> miniatures = miniatures_of(op, arguments);
  if (!miniatures) return std::nullopt;
  const std::optional<Prediction> small = apply_rule(op, rule, *miniatures);
  return small && small->variant == predicted.variant ? check_on_stand_ins(op, *miniatures, *small) : std::nullopt;
}

Stack stand_ins_for(const Operator& op, const Stack& arguments) {
  const BackingScope scope;
  return with_tensors_replaced(arguments, [&](const Layout& layout) {
    c10::Storage storage = new_lazy_storage(layout.storage_bytes());
    buffer_of(*storage.unsafeGetStorageImpl()).backing = stand_in_memory(op, layout);
    return tensor_on(std::move(storage), layout, 0);
  });
}

}  // namespace braid
