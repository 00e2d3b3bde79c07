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
    case Op::Counter:
      return 0;
    case Op::Symbol:
      break;
  }
  return std::nullopt;
}

struct Bounds {
  Sym lowest, highest;
};

/// Over all blocks. Known for sums of counters with factors that are not negative.
std::optional<Bounds> bounds_of(Sym value) {
  if (!value.varies()) return Bounds{value, value};
  const Tape::Entry origin = Tape::origin_of(value);
  if (origin.op == Op::Counter) return Bounds{0, origin.b - 1};
  const std::optional<Bounds> a = bounds_of(origin.a), b = bounds_of(origin.b);
  if (!a || !b) return std::nullopt;
  if (origin.op == Op::Add) return Bounds{a->lowest + b->lowest, a->highest + b->highest};
  if (origin.op != Op::Mul || !at_most(0, a->lowest) || !at_most(0, b->lowest)) return std::nullopt;
  return Bounds{a->lowest * b->lowest, a->highest * b->highest};
}

/// Whether it is a multiple of the divisor in every block.
bool is_always_multiple(Sym value, Sym divisor) {
  if (!value.varies()) return divides(divisor, value);
  const auto [op, a, b] = Tape::origin_of(value);
  if (op == Op::Add) return is_always_multiple(a, divisor) && is_always_multiple(b, divisor);
  return op == Op::Mul && (is_always_multiple(a, divisor) || is_always_multiple(b, divisor));
}

}  // namespace

Tape::Scope::Scope(Tape& tape) : previous_(std::exchange(active_tape, &tape)) {}
Tape::Scope::~Scope() { active_tape = previous_; }

Sym Tape::record(const Entry& entry, int64_t hint) {
  const auto [found, is_new] = known_.try_emplace(
      {entry.op, entry.a.entry_, entry.a.hint_, entry.b.entry_, entry.b.hint_}, static_cast<int32_t>(entries_.size()));
  if (is_new) {
    entries_.push_back(entry);
    hints_.push_back(hint);
  }
  Sym result(hint);
  result.entry_ = found->second;
  result.varies_ = entry.op == Op::Counter || entry.a.varies_ || entry.b.varies_;
  return result;
}

Sym Tape::new_counter(Sym count) {
  return active_tape->record({Op::Counter, std::ssize(active_tape->entries_), count}, count.hint() - 1);
}

Tape::Counter Tape::finish_counter(Sym counter) {
  const std::vector<Entry>& entries = active_tape->entries_;
  Counter finished;
  finished.counter_ = counter;
  std::vector<bool> depends(entries.size());
  depends[counter.entry_] = true;
  const auto is_dependent = [&](const Sym& operand) { return operand.varies_ && depends[operand.entry_]; };
  for (int32_t index = counter.entry_ + 1; index < std::ssize(entries); ++index) {
    depends[index] = is_dependent(entries[index].a) || is_dependent(entries[index].b);
    if (depends[index]) finished.dependents_.emplace_back(index, entries[index]);
  }
  return finished;
}

Tape::Entry Tape::origin_of(Sym value) { return active_tape->entries_.at(value.entry_); }

void Tape::Counter::set(int64_t block, std::vector<int64_t>& values) const {
  values[counter_.entry_] = block;
  for (const auto& [index, entry] : dependents_)
    values[index] = compute(entry.op, entry.a.in(values), entry.b.in(values)).value();
}

Sym Tape::symbol(int64_t index, int64_t hint) { return record({Op::Symbol, index, 0}, hint); }

Sym Tape::apply(Op op, Sym a, Sym b) {
  const std::optional<int64_t> hint = compute(op, a.hint(), b.hint());
  TORCH_INTERNAL_ASSERT(hint, "undefined size arithmetic on ", a, " and ", b);
  if (a.is_constant() && b.is_constant()) return *hint;
  TORCH_INTERNAL_ASSERT(active_tape, "size arithmetic outside a Tape::Scope");
  return active_tape->record({op, a, b}, *hint);
}

Sym Tape::decode(int64_t code) {
  if (code >= 0) return code;
  TORCH_INTERNAL_ASSERT(active_tape, "a symbol outside a Tape::Scope");
  const auto entry = static_cast<int32_t>(-1 - code);
  Sym result(active_tape->hints_.at(entry));
  result.entry_ = entry;
  return result;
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

Sym operator+(Sym a, Sym b) {
  if (a.is(0)) return b;
  if (b.is(0)) return a;
  return Tape::apply(Op::Add, a, b);
}

Sym operator-(Sym a, Sym b) {
  if (b.is(0)) return a;
  if (a.identical(b)) return 0;
  return Tape::apply(Op::Sub, a, b);
}

Sym operator*(Sym a, Sym b) {
  if (a.is(0) || b.is(0)) return 0;
  if (a.is(1)) return b;
  if (b.is(1)) return a;
  return Tape::apply(Op::Mul, a, b);
}

Sym operator/(Sym a, Sym b) {
  if (b.is(1) || a.is(0)) return a;
  if (a.identical(b)) return 1;
  return Tape::apply(Op::Div, a, b);
}

Sym operator%(Sym a, Sym b) {
  if (b.is(1) || a.is(0) || a.identical(b) || (a.varies() && is_always_multiple(a, b))) return 0;
  return Tape::apply(Op::Mod, a, b);
}

Sym product(c10::ArrayRef<Sym> factors) {
  Sym result = 1;
  for (const Sym& factor : factors) result = result * factor;
  return result;
}

bool same(Sym a, Sym b) {
  if (a.hint() != b.hint()) return false;
  if (a.varies() || b.varies()) return a.identical(b);
  if (!a.identical(b)) Tape::apply(Op::GuardSame, a, b);
  return true;
}

bool at_most(Sym a, Sym b) {
  if (a.hint() > b.hint()) return false;
  if (a.varies() || b.varies()) {
    const std::optional<Bounds> left = bounds_of(a), right = bounds_of(b);
    return left && right && at_most(left->highest, right->lowest);
  }
  if (!a.identical(b)) Tape::apply(Op::GuardAtMost, a, b);
  return true;
}

bool decide_at_most(Sym a, Sym b) { return at_most(a, b) || (!a.varies() && !b.varies() && !at_most(b + 1, a)); }

std::ostream& operator<<(std::ostream& out, const Sym& sym) {
  return sym.is_constant() ? out << sym.hint_ : out << 's' << sym.entry_ << '=' << sym.hint_;
}

}  // namespace braid
