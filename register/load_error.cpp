#include "register/load_error.h"

#include <cstdlib>

namespace braid {
namespace {

/// A program that links this library loads it even when libbraid.so has refused to. It has been told why, and must
/// stop before any other initializer runs.
[[gnu::constructor(101)]] void stop_if_refused() {
  if (braid_load_error() != nullptr) std::_Exit(EXIT_FAILURE);
}

}  // namespace
}  // namespace braid
