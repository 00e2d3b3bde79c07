#pragma once

namespace braid {

/// Whether the op that this thread is in was called by TorchScript's interpreter. Too slow to ask for every op.
bool is_running_script();

}  // namespace braid
