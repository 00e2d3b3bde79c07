#pragma once

#include <string>
#include <vector>

#include "lowering/loops/nest.h"

namespace braid::loops {

/// A nest as the body of a C++ function, for the CPU or for CUDA. The two preludes define the same names. Besides the
/// nest's given variables, it takes its pointers, its sizes as n<k>, the table `scalars`, and for splits `partials`.
struct Printed {
  struct Pointer {
    std::string type, name;
  };

  std::string body;
  /// In the order of Launch::pointers.
  std::vector<Pointer> pointers;
  /// In the order in which the nest first needs them.
  std::vector<Sym> sizes;
};

/// The pragma is the only word in which the two compilers differ.
Printed print(const Nest& nest, const te::Kernel& kernel, const char* unrolling_pragma);

}  // namespace braid::loops
