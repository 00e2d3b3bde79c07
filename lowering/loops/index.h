#pragma once

#include <memory>
#include <string>
#include <vector>

#include "lowering/sym.h"

namespace braid::loops {

/// An unsigned integer that a kernel works out as it runs: an index, a bound, or a condition, which is 0 or 1.
class Index {
 public:
  enum class Op : uint8_t {
    /// A literal if it is constant, and otherwise an argument of the kernel.
    Size,
    /// An argument even if it is constant, so that kernels which differ only in it share their code.
    Parameter,
    Variable,
    Add,
    Sub,
    Mul,
    Div,
    /// A division whose divisor is usually 1.
    Over,
    Mod,
    Least,
    Less,
    AtMost,
    Equal,
    And,
    Or,
    Select,
  };
  struct Node {
    Op op;
    Sym size = 0;
    std::string name = {};
    std::vector<Index> operands = {};
  };

  Index(int64_t constant = 0) : Index(Sym(constant)) {}  // NOLINT(google-explicit-constructor)
  Index(Sym size) : Index(Node{Op::Size, size}) {}       // NOLINT(google-explicit-constructor)
  static Index parameter(Sym size) { return Index(Node{Op::Parameter, size}); }
  static Index variable(std::string name) { return Index(Node{Op::Variable, 0, std::move(name)}); }

  const Node& node() const { return *node_; }
  bool is(int64_t constant) const { return node_->op == Op::Size && node_->size.is(constant); }

  friend Index operator+(const Index& a, const Index& b) { return a.is(0) ? b : b.is(0) ? a : of(Op::Add, {a, b}); }
  friend Index operator-(const Index& a, const Index& b) { return b.is(0) ? a : of(Op::Sub, {a, b}); }
  friend Index operator*(const Index& a, const Index& b) { return a.is(1) ? b : b.is(1) ? a : of(Op::Mul, {a, b}); }
  friend Index operator/(const Index& a, const Index& b) { return b.is(1) ? a : of(Op::Div, {a, b}); }
  friend Index operator%(const Index& a, const Index& b) { return of(Op::Mod, {a, b}); }
  friend Index operator<(const Index& a, const Index& b) { return of(Op::Less, {a, b}); }
  friend Index operator<=(const Index& a, const Index& b) { return of(Op::AtMost, {a, b}); }
  friend Index over(const Index& a, const Index& b) { return of(Op::Over, {a, b}); }
  friend Index least(const Index& a, const Index& b) { return of(Op::Least, {a, b}); }
  friend Index equal(const Index& a, const Index& b) { return of(Op::Equal, {a, b}); }
  friend Index both(const Index& a, const Index& b) { return of(Op::And, {a, b}); }
  friend Index either(const Index& a, const Index& b) { return of(Op::Or, {a, b}); }
  friend Index select(const Index& condition, const Index& a, const Index& b) {
    return of(Op::Select, {condition, a, b});
  }

 private:
  explicit Index(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}
  static Index of(Op op, std::vector<Index> operands) { return Index(Node{op, 0, {}, std::move(operands)}); }

  std::shared_ptr<const Node> node_;
};

}  // namespace braid::loops
