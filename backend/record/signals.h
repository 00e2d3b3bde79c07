#pragma once

/// Python runs its signal handlers, Ctrl-C's among them, only between its own instructions. A long flush therefore
/// pauses now and then, and lets it run some.
namespace braid {

/// Whether this is the thread on which Python handles signals, in a process that has Python.
bool can_handle_signals();

/// Runs the handlers of the signals that have come, and throws what they raise. It takes the GIL.
void handle_signals();

}  // namespace braid
