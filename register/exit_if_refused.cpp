#include "loader/loader.h"

namespace braid {
namespace {

/// Whatever links this library loads it even when libbraid.so has refused to, and its other initializers would abort.
[[gnu::constructor(101)]] void exit_if_refused() { braid_exit_if_refused(); }

}  // namespace
}  // namespace braid
