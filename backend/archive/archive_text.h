#pragma once

#include <ATen/core/function_schema.h>

#include <string>

#include "lowering/torchscript/write_archive.h"

namespace braid {

/// The body of one TorchScript method, and the attributes that it reads.
class MethodText {
 public:
  explicit MethodText(ModuleSource& module) : module_(module) {}

  template <class... Parts>
  void line(const Parts&... parts) {
    module_.methods += c10::str("  ", parts..., "\n");
  }
  /// Assigns an expression to a new variable, and returns its name.
  template <class... Parts>
  std::string bind(const Parts&... parts) {
    std::string name = new_name();
    line(name, " = ", parts...);
    return name;
  }
  std::string new_name() { return c10::str("t", names_++); }
  void raise_if(const std::string& condition, const std::string& message);

  /// Adds an attribute, and returns the expression that reads it. One with no name gets a private one.
  std::string attribute(ModuleSource::Attribute added);
  /// Spells a constant for an argument of an op, or throws. A device is spelled `device`.
  std::string constant(const c10::IValue& value, const c10::Argument& formal);

 private:
  std::string number(const c10::Scalar& value, const c10::Argument& formal);

  ModuleSource& module_;
  int names_ = 0;
};

}  // namespace braid
