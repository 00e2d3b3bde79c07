#pragma once

#include <ATen/core/ivalue.h>

#include <string>
#include <vector>

namespace braid {

/// A TorchScript module as text. Source is what an archive holds, and what its loader picks overloads from.
struct ModuleSource {
  struct Attribute {
    /// Dots make submodules, as in "fc.weight".
    std::string name;
    /// A tensor is a buffer unless it is a parameter.
    c10::IValue value;
    c10::TypePtr type;
    bool is_parameter = false;
  };

  std::vector<Attribute> attributes;
  std::string methods;
};

/// Compiles the module and saves it at this PyTorch's operator version. The path gets the whole archive, or keeps what
/// it had.
void write_archive(const ModuleSource& source, const std::string& path);

}  // namespace braid
