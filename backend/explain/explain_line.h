#pragma once

#include <compare>
#include <string>
#include <vector>

namespace braid {

struct SourceLine {
  /// Empty if there is no such line.
  std::string file;
  int number = 0;
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads a defaulted comparison
  auto operator<=>(const SourceLine&) const = default;
};

/// The innermost line that is not PyTorch's or Python's own. If that is in a library, `caller` is the innermost that
/// is not.
struct UserLine {
  SourceLine line, caller;
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads a defaulted comparison
  auto operator<=>(const UserLine&) const = default;
};

/// Prefixes of file names. The longest one that matches decides, since these folders lie within each other.
struct CodeFolders {
  std::vector<std::string> internal, libraries;
};

/// This thread's Python frames, innermost first; none on a thread that Python does not know.
/// It takes the GIL, so it must not be called under any of Braid's locks.
std::vector<SourceLine> python_stack();

/// Leaves out the frames of hooks, custom functions and checkpoints that run inside the outermost backward pass.
std::vector<SourceLine> callers_of_backward(std::vector<SourceLine> stack);

UserLine find_user_line(const std::vector<SourceLine>& stack, const CodeFolders& folders);

}  // namespace braid
