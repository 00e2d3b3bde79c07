#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <memory>
#include <variant>
#include <vector>

#include "ops/effects.h"
#include "ops/layout.h"
#include "ops/node.h"

namespace braid {

/// What a shape rule says of a call.
struct Prediction {
  /// A tensor's sizes and strides, or an integer. A real run shows the dtypes, and which tensors are undefined.
  using Result = std::variant<Layout, int64_t>;

  /// One for each return value.
  std::vector<Result> results;
  /// Tells apart calls of one structure that eager treats differently, as when sizes choose a convolution's backend.
  /// The rule is checked against a real run of each variant.
  std::vector<int64_t> variant = {};
};

/// A call's arguments, with meta tensors in the place of braid ones.
struct RuleArguments : c10::ArrayRef<c10::IValue> {
  /// Where the op would run. A few of ATen's kernels lay out their results differently from device to device.
  c10::Device backing;
};

using ShapeRule = Prediction (*)(const c10::FunctionSchema& schema, RuleArguments arguments);

/// What a number in a given argument means to the kernels. A pinned value is part of the graph's structure.
enum class Role : uint8_t {
  Attribute,  // always pinned
  Size,       // it only repeats the sizes of tensors, so it is no part of the structure
  Setting,    // only a builtin and its shape rule read it, so it is no part of the structure, but for its type
  Operand,    // never pinned
  Alpha,      // the default, an integer 1, is pinned
  Exponent,   // the values for which eager has special kernels are pinned
  Divisor,    // an integer zero runs at once, to raise its error
  Scale,      // whole numbers are pinned: for others, ATen's kernels for two layouts pick different pixels
};

/// What ops/braid_native_functions.yaml says of an op.
struct Declaration {
  std::unique_ptr<Node> (*make_node)(NodeParts) = nullptr;
  ShapeRule shape_rule = nullptr;
  /// Running it on tiny tensors of ones is safe, and tells its result dtypes and its errors.
  bool can_probe = false;
  bool is_fusible = false;
  bool is_in_place = false;
  /// Its builtin gives the same answers whichever of its tensors are channels-last.
  bool takes_channels_last = false;
  std::vector<Role> roles;
};

/// An ATen overload as the recorder sees it. One without a declaration gets the generic boxed node.
struct Operator {
  explicit Operator(const c10::OperatorHandle& op, Declaration declaration = {});
  Operator(const char* name, const char* overload, Declaration declaration);

  const c10::FunctionSchema& schema() const { return handle.schema(); }
  bool is_declared() const { return declared.make_node != nullptr; }
  Role role(size_t argument) const { return is_declared() ? declared.roles[argument] : Role::Attribute; }
  /// Whether a constant in that argument is part of the node, and so the same in every run of a plan.
  bool pins_constant(size_t argument) const {
    return is_declared() && role(argument) != Role::Size && role(argument) != Role::Setting;
  }
  /// The number of the argument that has this role in the description of its calls, if it has one.
  std::optional<int> argument_for(std::string_view role) const;
  /// As in "add_.Tensor".
  std::string name() const;

  c10::OperatorHandle handle;
  Declaration declared;
  Effects effects;
  /// The `out=` overloads of a declared op that `fills_out`, and of one that `fills_out_by_windows`.
  std::optional<c10::OperatorHandle> out_form, window_out_form;
};

/// Whether a schema is another but for a last argument, `out`, which is its one result.
bool is_out_form_of(const c10::FunctionSchema& out, const c10::FunctionSchema& functional);

}  // namespace braid
