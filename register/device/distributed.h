#pragma once

namespace braid {

/// Lets go of the tensors of collectives that are done, and whose handles the program dropped before they were.
void forget_finished_collectives();

}  // namespace braid
