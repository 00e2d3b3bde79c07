#pragma once

#include "ops/operator.h"

namespace braid {

/// The `out=` overload if it really writes in place, as those of matrix products and pointwise ops do. Most others
/// compute elsewhere and copy. Needs the recorder's lock.
const c10::OperatorHandle* out_form(const Operator& op);

}  // namespace braid
