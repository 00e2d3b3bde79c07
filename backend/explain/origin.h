#pragma once

#include <compare>
#include <string>
#include <vector>

// NOLINTBEGIN(modernize-use-nullptr): clang-tidy 14 misreads a defaulted comparison
namespace braid {

struct SourceLine {
  /// Null if there is no such line.
  const std::string* file = nullptr;
  int number = 0;
  auto operator<=>(const SourceLine&) const = default;
};

/// An nn.Module that is being called.
struct ModuleCall {
  /// Its name in `named_modules()` of the outermost running module that contains it. Empty if none contains it.
  std::string name;
  std::string class_name;
  auto operator<=>(const ModuleCall&) const = default;
};

/// The place in the Python program that is responsible for an op or a flush. What it points to is interned and never
/// freed, so it is cheap to copy and to compare.
struct Origin {
  /// `line` is the innermost line outside PyTorch and the standard library. If that is in another library, `caller` is
  /// the innermost line of the user's own code.
  SourceLine line, caller;
  /// Outermost first. Null outside any module.
  const std::vector<ModuleCall>* modules = nullptr;
  /// The work is the gradient of what was done at that place.
  bool is_gradient = false;
  auto operator<=>(const Origin&) const = default;
};

/// Where this thread is. In a backward pass, that is the place of the forward op whose gradient is being computed,
/// unless a hook or a custom function is running. It takes the GIL, so the caller holds none of Braid's locks.
Origin current_origin();

/// The line that started this thread's latest backward pass, as of the last call of `current_origin`.
Origin origin_of_last_backward();

/// Tells `current_origin` that autograd nodes which exist by now come from places that it has not seen.
void skip_earlier_autograd_nodes();

}  // namespace braid
// NOLINTEND(modernize-use-nullptr)
