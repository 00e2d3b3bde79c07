#pragma once

#include <cstdint>

namespace braid {

/// Which of the host's threads a step works on, at some sizes.
enum class Threading : uint8_t {
  /// It may start threads for itself, as ATen does, and so must run outside any team.
  Own,
  /// It runs only on the thread that runs the plan.
  One,
  /// It shares its work out through lowering/codegen/cpu/threads.h.
  Team,
};

}  // namespace braid
