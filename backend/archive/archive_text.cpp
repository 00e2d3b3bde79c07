#include "backend/archive/archive_text.h"

#include <ATen/core/functional.h>
#include <ATen/core/jit_type.h>

#include <charconv>
#include <cmath>

namespace braid {
namespace {

std::string quoted(const std::string& text) {
  std::ostringstream out;
  c10::printQuotedString(out, text);
  return out.str();
}

bool takes_any_number(c10::TypePtr type) {
  while (!type->containedTypes().empty()) type = type->containedType(0);
  return type->kind() == c10::TypeKind::NumberType;
}

/// TorchScript has no literal for infinities and NaN, merges -0.0 with 0.0, and turns a bool Scalar into an int. Its
/// optimizer drops `* 1`, `/ 1` and `+ 0` even where they change the dtype.
bool survives_as_literal(const c10::Scalar& number, const c10::Argument& formal) {
  if (number.isComplex()) return false;
  if (number.isBoolean()) return !takes_any_number(formal.type());
  const double value = number.toDouble();
  if (formal.name() == "other" && (value == 0 || value == 1)) return false;
  return std::isfinite(value) && (value != 0 || !std::signbit(value));
}

}  // namespace

void MethodText::raise_if(const std::string& condition, const std::string& message) {
  line("if ", condition, ":");
  line("  raise RuntimeError(", quoted(message), ")");
}

std::string MethodText::attribute(ModuleSource::Attribute added) {
  if (added.name.empty()) added.name = c10::str("_constant", module_.attributes.size());
  const c10::QualifiedName name(added.name);
  module_.attributes.push_back(std::move(added));
  std::string expression = "self";
  for (const std::string& atom : name.atoms()) expression = c10::str("getattr(", expression, ", ", quoted(atom), ")");
  return expression;
}

std::string MethodText::number(const c10::Scalar& value, const c10::Argument& formal) {
  if (!survives_as_literal(value, formal)) {
    const c10::IValue held(value);
    return attribute({"", held, takes_any_number(formal.type()) ? c10::NumberType::get() : held.type()});
  }
  if (value.isBoolean()) return value.toBool() ? "True" : "False";
  if (!value.isFloatingPoint()) return std::to_string(value.toLong());
  std::array<char, 32> digits{};
  return {digits.data(),
          std::to_chars(digits.begin(), digits.end(), value.toDouble(), std::chars_format::scientific).ptr};
}

std::string MethodText::constant(const c10::IValue& value, const c10::Argument& formal) {
  if (value.isNone()) return "None";
  if (value.isScalar()) return number(value.toScalar(), formal);
  if (value.isString()) return quoted(value.toStringRef());
  if (value.isDevice()) return "device";
  TORCH_CHECK(value.isList(), "TorchScript cannot spell its argument '", formal.name(), "'");
  const c10::TypePtr element = value.toList().elementType();
  if (value.toListRef().empty()) {
    const bool is_size = element->kind() == c10::TypeKind::SymIntType;
    return c10::str("annotate(List[", is_size ? "int" : element->annotation_str(), "], [])");
  }
  const auto spell = [&](const c10::IValue& each) { return constant(each, formal); };
  return c10::str("[", c10::Join(", ", c10::fmap(value.toListRef(), spell)), "]");
}

}  // namespace braid
