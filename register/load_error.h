#pragma once

/// Why Braid cannot run in this process, or null if it can. libbraid.so defines it; see loader/loader.cpp.
extern "C" const char* braid_load_error();
