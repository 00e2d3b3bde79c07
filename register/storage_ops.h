#pragma once

#include <c10/core/Storage.h>

namespace braid {

/// Gives a braid storage a new size, keeping as much of its contents as fits. The copy is recorded like any other.
void resize_storage(const c10::Storage& storage, size_t bytes);

}  // namespace braid
