#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backend/explain/origin.h"

/// Reads the lines and the modules in this thread's Python frames. Both functions take the GIL, so the caller holds
/// none of Braid's locks.
namespace braid {

/// Prefixes of file names. The longest one that matches decides, since these folders lie within each other.
struct CodeFolders {
  std::vector<std::string> internal, libraries;
};

/// Also forgets the names of modules, which may have changed since the last explanation.
void set_code_folders(CodeFolders folders);

/// Hooks, custom functions and checkpoints run inside a backward pass.
enum class Frames : uint8_t { All, InsideBackward, OutsideBackward };

/// It is empty on a thread that Python does not know.
Origin read_python_stack(Frames frames);

}  // namespace braid
