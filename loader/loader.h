#pragma once

extern "C" {
/// Why Braid cannot run in this process, or null if it can.
const char* braid_load_error();
/// Ends the process if Braid cannot run in it, and makes sure that the reason has been printed.
void braid_exit_if_refused();
}
