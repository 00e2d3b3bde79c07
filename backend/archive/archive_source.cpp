#include "backend/archive/archive_source.h"

#include <ATen/core/functional.h>

#include <algorithm>
#include <bit>
#include <map>

#include "backend/record/generator.h"

namespace braid {
namespace {

bool runs_everywhere(const Operator& op) {
  return op.schema().operator_name().getNamespace() == "aten" && !op.effects.is_of_one_device &&
         op.handle.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU);
}

/// Whether the op has an overload that takes its second argument as a Scalar, and wraps it again.
bool takes_other_as_number(const c10::FunctionSchema& schema) {
  std::string overload = schema.overload_name();
  if (!overload.empty() && !overload.starts_with("Tensor")) return false;
  overload.replace(0, std::string_view("Tensor").size(), "Scalar");
  const auto op = c10::Dispatcher::singleton().findSchema({schema.name(), overload});
  return op && op->schema().arguments().size() == schema.arguments().size() &&
         op->schema().arguments()[1].type()->kind() == c10::TypeKind::NumberType;
}

int category_of(c10::ScalarType dtype) {
  if (c10::isComplexType(dtype)) return 3;
  if (c10::isFloatingType(dtype)) return 2;
  return dtype == c10::kBool ? 0 : 1;
}

/// The dtype in which an ordinary 0-d tensor promotes with the call's operands as a wrapped number does.
c10::ScalarType stand_in_dtype(c10::ScalarType wrapped, const Call& call, c10::ScalarType default_dtype) {
  const auto widest = std::ranges::max_element(call.operands, {}, [](const Layout& l) { return category_of(l.dtype); });
  if (widest == call.operands.end()) return wrapped;
  if (category_of(wrapped) > category_of(widest->dtype)) return c10::isFloatingType(wrapped) ? default_dtype : wrapped;
  return widest->sizes.empty() ? widest->dtype : wrapped;
}

/// Whether integer operands give floats of the default dtype, as in `ints / 2`, with no argument that names it.
bool depends_on_default_dtype(const Call& call) {
  const auto is_float = [](const Layout& layout) { return category_of(layout.dtype) >= 2; };
  const std::optional<int> dtype = call.op->schema().argumentIndexWithName("dtype");
  return std::ranges::none_of(call.operands, is_float) && std::ranges::any_of(call.results, is_float) &&
         (!dtype || call.arguments[*dtype].constant.isNone());
}

class SourceWriter {
 public:
  SourceWriter(const Recording& recording, const NamedTensors& names, ModuleSource& module)
      : recording_(recording), trace_(recording.trace), text_(module), memory_(recording, names, text_) {}

  void write() {
    if (std::ranges::any_of(trace_.entries, [](const auto& entry) { return depends_on_default_dtype(*entry.call); })) {
      const c10::ScalarType dtype = trace_.settings.default_dtype;
      text_.raise_if(
          c10::str("torch.empty([0]).dtype != ", static_cast<int>(dtype)),
          c10::str("the default dtype must be ", c10::getDtypeNames(dtype).first, ", as it was when traced"));
    }
    for (const Trace::Entry& entry : trace_.entries) {
      try {
        write_op(entry);
      } catch (const c10::Error& error) {
        TORCH_CHECK(false, entry.call->op->schema().name(), ": ", error.msg());
      }
    }
    std::vector<std::string> outputs;
    for (const Recording::Output& output : recording_.results()) {
      check_can_share_memory(output.place);
      outputs.push_back(output.same_as_input >= 0    ? c10::str("inputs[", output.same_as_input, "]")
                        : output.same_as_output >= 0 ? outputs[output.same_as_output]
                                                     : memory_.tensor_at(output.place, /*is_written=*/false));
    }
    text_.line("return annotate(List[Tensor], [", c10::Join(", ", outputs), "])");
  }

 private:
  /// By the names of the schema.
  using Arguments = std::map<std::string, std::string>;

  /// A view with another dtype is a copy in an archive, which a caller could tell if it has the original too.
  void check_can_share_memory(const Place& result) const {
    const auto differs = [&](const Place& other) {
      return other.slot == result.slot && other.layout.dtype != result.layout.dtype;
    };
    TORCH_CHECK(std::ranges::none_of(recording_.inputs, differs) &&
                    std::ranges::none_of(recording_.captured, differs, &Recording::Captured::place) &&
                    std::ranges::none_of(recording_.results(), differs, &Recording::Output::place),
                "it returns a view with another dtype of an input, a weight or another result, and TorchScript has no "
                "such views. Return a clone of it");
  }

  std::string host_tensor(const Call& call, size_t index, const c10::Scalar& number) {
    const Argument& argument = call.arguments[index];
    const c10::Argument formal(call.op->schema().arguments()[index].name(), c10::NumberType::get());
    const std::string value = text_.constant(number, formal);
    const bool follows_tensor = index == 1 && call.arguments[0].kind == Argument::Kind::Tensor;
    if (argument.is_wrapped_number && follows_tensor && takes_other_as_number(call.op->schema())) return value;
    const auto as = [](c10::ScalarType dtype) { return c10::str(", dtype=", static_cast<int>(dtype), ")"); };
    const std::string tensor = c10::str("torch.scalar_tensor(", value, as(argument.dtype));
    if (!argument.is_wrapped_number) return tensor;
    return c10::str("torch.to(", tensor, as(stand_in_dtype(argument.dtype, call, trace_.settings.default_dtype)));
  }

  Arguments arguments_of(const Trace::Entry& entry) {
    using Kind = Argument::Kind;
    const Call& call = *entry.call;
    size_t operand = 0;
    size_t scalar = entry.first_scalar;
    const auto next_tensor = [&] {
      const size_t k = operand++;
      const Trace::Operand& at = trace_.operands[entry.first_operand + k];
      return memory_.tensor_at({at.slot, call.operands[k], at.offset}, call.is_written[k]);
    };
    const auto next_number = [&](c10::ScalarType dtype) {
      const int64_t bits = trace_.scalars[scalar++];
      if (c10::isFloatingType(dtype)) return c10::Scalar(std::bit_cast<double>(bits));
      return dtype == c10::kBool ? c10::Scalar(bits != 0) : c10::Scalar(bits);
    };
    const auto list_of = [&](const char* element, const Argument& argument) {
      std::vector<std::string> elements;
      for (const bool present : argument.is_present) elements.push_back(present ? next_tensor() : "None");
      return c10::str("annotate(List[", element, "], [", c10::Join(", ", elements), "])");
    };
    Arguments arguments;
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const Argument& argument = call.arguments[i];
      const c10::Argument& formal = call.op->schema().arguments()[i];
      std::string& spelling = arguments[formal.name()];
      switch (argument.kind) {
        case Kind::Constant:
          spelling = text_.constant(argument.constant, formal);
          break;
        case Kind::Tensor:
          spelling = next_tensor();
          break;
        case Kind::Tensors:
          spelling = list_of("Tensor", argument);
          break;
        case Kind::OptionalTensors:
          spelling = list_of("Optional[Tensor]", argument);
          break;
        case Kind::Number:
          spelling = text_.constant(next_number(argument.dtype), formal);
          break;
        case Kind::HostTensor:
          spelling = host_tensor(call, i, next_number(argument.dtype));
          break;
        case Kind::Generator:
          TORCH_CHECK(!call.is_random || trace_.generators[entry.generator] == backing_generator(nullptr),
                      "an archive cannot hold a generator; use the default one");
          spelling = "None";
          break;
      }
    }
    return arguments;
  }

  /// If a composite op chose this target-specific kernel, returns a call of that composite. It has only the first
  /// result.
  static std::optional<std::string> composite_call(const Call& call, Arguments& arguments) {
    const std::string& name = call.op->schema().name();
    const auto given = [&](const char* key) { return arguments.contains(key) ? arguments[key] : "None"; };
    if (name == "aten::_fused_rms_norm") {
      return c10::str("torch.rms_norm(", given("input"), ", ", given("normalized_shape"), ", ", given("weight"), ", ",
                      given("eps"), ")");
    }
    if (call.op->effects.computes != Computes::Attention) return std::nullopt;
    const Layout& query = call.operands[0];
    const Layout& key = call.operands[1];
    // Only CUDA's flash kernel aligns its causal mask with the last key and not the first.
    if (name == "aten::_scaled_dot_product_flash_attention" && given("is_causal") == "True" &&
        query.sizes[2] != key.sizes[2])
      return std::nullopt;
    return c10::str("torch.scaled_dot_product_attention(", given("query"), ", ", given("key"), ", ", given("value"),
                    ", ", given(arguments.contains("attn_bias") ? "attn_bias" : "attn_mask"), ", ", given("dropout_p"),
                    ", ", given("is_causal"), ", scale=", given("scale"),
                    ", enable_gqa=", query.sizes[1] != key.sizes[1] ? "True" : "False", ")");
  }

  void write_op(const Trace::Entry& entry) {
    const Call& call = *entry.call;
    const c10::FunctionSchema& schema = call.op->schema();
    const bool is_portable = runs_everywhere(*call.op);
    const char* not_portable = "it runs on one kind of device only, and has no portable form";
    TORCH_CHECK(is_portable || call.op->effects.computes != Computes::AttentionGradients, not_portable);
    Arguments arguments = arguments_of(entry);
    if (!is_portable) {
      const std::optional<std::string> composite = composite_call(call, arguments);
      TORCH_CHECK(composite, not_portable);
      memory_.add_result(entry.first_result, call.results[0], text_.bind(*composite));
      for (int k = 1; k < std::ssize(call.results); ++k) {
        memory_.add_missing_result(entry.first_result + k,
                                   c10::str("only the first result of ", schema.name(), " has a portable form"));
      }
      return;
    }
    std::vector<std::string> list;
    for (const c10::Argument& formal : schema.arguments())
      list.push_back((formal.kwarg_only() ? formal.name() + "=" : "") + arguments[formal.name()]);
    const std::vector<std::string> results = c10::fmap(call.returns, [&](const Return&) { return text_.new_name(); });
    std::string name = schema.name().substr(std::string_view("aten::").size());
    // TorchScript hides these two overloads. With no dimensions, amax and amin do the same.
    if ((name == "max" || name == "min") && schema.overload_name() == "unary_out") name.insert(0, "a");
    text_.line(c10::Join(", ", results), results.empty() ? "" : " = ", "torch.", name, "(", c10::Join(", ", list), ")");
    memory_.finish_writes();
    for (size_t k = 0; k < results.size(); ++k) {
      const Return& result = call.returns[k];
      if (result.kind == Return::Kind::Fresh)
        memory_.add_result(entry.first_result + static_cast<int>(result.index), call.results[result.index], results[k]);
    }
  }

  const Recording& recording_;
  const Trace& trace_;
  MethodText text_;
  ArchiveMemory memory_;
};

}  // namespace

ModuleSource source_of(const Recording& recording, const NamedTensors& names) {
  ModuleSource module{{}, "def _run(self, inputs: List[Tensor]) -> List[Tensor]:\n"};
  SourceWriter(recording, names, module).write();
  return module;
}

}  // namespace braid
