#pragma once

#include <map>
#include <string>
#include <vector>

#include "lowering/loops/nest.h"

namespace braid::loops {

/// Spells the expressions and indices of one nest as C++, and collects the sizes that they need as arguments.
class Speller {
 public:
  Speller(const te::Kernel& kernel, const Nest& nest);

  std::string index(const Index& number);
  std::string value(const te::Expr& expr);
  /// Where lane 0 of an access lies, at the indices that are bound.
  std::string address(int64_t access);
  /// A load or a store. `value` is what follows the address, with its comma, and `shift` is added to the address.
  std::string transfer(const char* verb, int64_t access, te::DType type, const std::string& value,
                       const std::string& shift = "");
  std::string size(Sym number);

  /// Argument k is named n<k>.
  const std::vector<Sym>& sizes() const { return sizes_; }

 private:
  std::string parameter(Sym number);
  std::string stride(Sym number);
  std::string float_argument(const te::Expr& constant);
  std::string position(const te::Access& access);
  /// Assumes: only floats of two bytes travel as their bits.
  std::string as_type(int64_t access, te::DType type, const std::string& address) const;
  std::string gather(const te::Expr& expr);

  const te::Kernel& kernel_;
  const Nest& nest_;
  std::vector<bool> differs_by_lane_;
  std::vector<Sym> sizes_;
  /// Accesses with one stride share its argument, and so the arithmetic of their addresses.
  std::map<int64_t, std::string> stride_names_;
};

/// The preludes' name for the elements of a dtype.
const char* memory_type(te::DType dtype);
std::string literal(const te::Expr& constant);
/// An expression that involves no access, size or bound, from the names of its operands.
std::string computed_value(const te::Expr& expr, const std::vector<std::string>& operands);

}  // namespace braid::loops
