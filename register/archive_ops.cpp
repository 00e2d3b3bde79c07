// What torch_braid/_archive.py calls.

#include <torch/library.h>

#include "include/braid/archive.h"

TORCH_LIBRARY_FRAGMENT(braid, library) {
  library.def("_load_archive(str path) -> Any",
              [](const std::string& path) { return c10::IValue(braid::load(path).object()); });
}
