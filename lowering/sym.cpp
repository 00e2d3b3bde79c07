#include "lowering/sym.h"

#include <c10/util/Exception.h>

#include <optional>
#include <ostream>
#include <utility>

namespace braid {
namespace {

using Op = Tape::Op;

thread_local Tape* active_tape = nullptr;

std::optional<int64_t> compute(Op op, int64_t a, int64_t b) {
  switch (op) {
    case Op::Add:
      return a + b;
    case Op::Sub:
      return a - b;
    case Op::Mul:
      return a * b;
    case Op::Div:
      return b == 0 ? std::nullopt : std::optional(a / b);
    case Op::Mod:
      return b == 0 ? std::nullopt : std::optional(a % b);
    case Op::GuardSame:
      return a == b ? std::optional<int64_t>(1) : std::nullopt;
    case Op::GuardAtMost:
      return a <= b ? std::optional<int64_t>(1) : std::nullopt;
    case Op::Symbol:
      break;
  }
  return std::nullopt;
}

}  // namespace

Tape::Scope::Scope(Tape& tape) : previous_(std::exchange(active_tape, &tape)) {}
Tape::Scope::~Scope() { active_tape = previous_; }

Sym Tape::record(const Entry& entry, int64_t hint) {
  const auto [found, is_new] = known_.try_emplace(
      {entry.op, entry.a.entry_, entry.a.hint_, entry.b.entry_, entry.b.hint_}, static_cast<int32_t>(entries_.size()));
  if (is_new) entries_.push_back(entry);
  Sym result(hint);
  result.entry_ = found->second;
  return result;
}

Sym Tape::symbol(int64_t index, int64_t hint) { return record({Op::Symbol, index, 0}, hint); }

Sym Tape::apply(Op op, Sym a, Sym b) {
  const std::optional<int64_t> hint = compute(op, a.hint(), b.hint());
  TORCH_INTERNAL_ASSERT(hint, "undefined size arithmetic on ", a, " and ", b);
  if (a.is_constant() && b.is_constant()) return *hint;
  TORCH_INTERNAL_ASSERT(active_tape, "size arithmetic outside a Tape::Scope");
  return active_tape->record({op, a, b}, *hint);
}

bool Tape::evaluate(c10::IntArrayRef symbols, std::vector<int64_t>& values) const {
  values.clear();
  for (const Entry& entry : entries_) {
    const std::optional<int64_t> value =
        entry.op == Op::Symbol ? symbols[entry.a.hint()] : compute(entry.op, entry.a.in(values), entry.b.in(values));
    if (!value) return false;
    values.push_back(*value);
  }
  return true;
}

Sym operator+(Sym a, Sym b) { return a.is(0) ? b : b.is(0) ? a : Tape::apply(Op::Add, a, b); }
Sym operator-(Sym a, Sym b) { return b.is(0) ? a : a.identical(b) ? 0 : Tape::apply(Op::Sub, a, b); }
Sym operator*(Sym a, Sym b) { return a.is(1) || b.is(0) ? b : b.is(1) || a.is(0) ? a : Tape::apply(Op::Mul, a, b); }
Sym operator/(Sym a, Sym b) { return b.is(1) || a.is(0) ? a : a.identical(b) ? 1 : Tape::apply(Op::Div, a, b); }
Sym operator%(Sym a, Sym b) { return b.is(1) || a.is(0) || a.identical(b) ? 0 : Tape::apply(Op::Mod, a, b); }

Sym product(c10::ArrayRef<Sym> factors) {
  Sym result = 1;
  for (const Sym& factor : factors) result = result * factor;
  return result;
}

bool same(Sym a, Sym b) {
  if (a.hint() != b.hint()) return false;
  if (!a.identical(b)) Tape::apply(Op::GuardSame, a, b);
  return true;
}

bool at_most(Sym a, Sym b) {
  if (a.hint() > b.hint()) return false;
  if (!a.identical(b)) Tape::apply(Op::GuardAtMost, a, b);
  return true;
}

bool decide_at_most(Sym a, Sym b) { return at_most(a, b) || !at_most(b + 1, a); }

std::ostream& operator<<(std::ostream& out, const Sym& sym) {
  return sym.is_constant() ? out << sym.hint_ : out << 's' << sym.entry_ << '=' << sym.hint_;
}

}  // namespace braid
