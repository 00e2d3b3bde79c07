#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>

#include <cstdint>
#include <iosfwd>
#include <map>
#include <tuple>
#include <vector>

namespace braid {

/// A size, stride or offset as the planner sees it: a constant, or an entry of the active Tape with the value that
/// it has in the graph being planned. Arithmetic is recorded, so that a plan can be bound to other sizes.
class Sym {
 public:
  Sym(int64_t constant = 0) : hint_(constant) {}  // NOLINT(google-explicit-constructor)

  /// May steer heuristics only. Whatever correctness rests on goes through same() or at_most().
  int64_t hint() const { return hint_; }
  bool is_constant() const { return entry_ < 0; }
  bool is(int64_t constant) const { return is_constant() && hint_ == constant; }
  /// Whether it differs between the blocks of a loop, which only offsets do. Such a value is never guarded, so `same`
  /// holds for it only if the two are identical.
  bool varies() const { return varies_; }
  bool identical(const Sym& other) const { return entry_ == other.entry_ && hint_ == other.hint_; }

  /// The value in one run, given what Tape::evaluate produced.
  int64_t in(c10::IntArrayRef values) const { return entry_ < 0 ? hint_ : values[entry_]; }

  /// As one integer, for the attributes of TorchScript's nodes: a constant is itself, and entry k is -1 - k.
  /// Assumes: it is no negative constant.
  int64_t encode() const { return is_constant() ? hint_ : -1 - entry_; }

 private:
  friend class Tape;
  friend std::ostream& operator<<(std::ostream& out, const Sym& sym);
  int64_t hint_;
  int32_t entry_ = -1;
  bool varies_ = false;
};

using Syms = c10::SmallVector<Sym, 5>;

Sym operator+(Sym a, Sym b);
Sym operator-(Sym a, Sym b);
Sym operator*(Sym a, Sym b);
Sym operator/(Sym a, Sym b);
Sym operator%(Sym a, Sym b);
Sym product(c10::ArrayRef<Sym> factors);

/// A true answer is guarded and holds in every run of the plan. A false one is not: it must lead to a choice that
/// is right either way.
bool same(Sym a, Sym b);
bool at_most(Sym a, Sym b);
inline bool divides(Sym divisor, Sym value) { return same(value % divisor, 0); }

/// Makes no guard, and so is false for any value that is not constant.
inline bool is_constant_multiple(Sym value, int64_t divisor) {
  return value.is_constant() && value.hint() % divisor == 0;
}

/// Guards both answers, for choices of schedule that would be slow on the other side. For a value that varies,
/// true means that it holds in every block.
bool decide_at_most(Sym a, Sym b);

/// The integer arithmetic and the guards of one plan, as a function of its symbols.
class Tape {
 public:
  enum class Op : uint8_t { Symbol, Counter, Add, Sub, Mul, Div, Mod, GuardSame, GuardAtMost };
  struct Entry {
    Op op;
    Sym a, b;
  };

  /// A loop's counter, and what has been computed from it.
  class Counter {
   public:
    int64_t in(c10::IntArrayRef values) const { return counter_.in(values); }
    void set(int64_t block, std::vector<int64_t>& values) const;

   private:
    friend class Tape;
    Sym counter_;
    std::vector<std::pair<int32_t, Entry>> dependents_;
  };

  /// Sym arithmetic on this thread records into `tape` while the scope lasts.
  class Scope {
   public:
    explicit Scope(Tape& tape);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Tape* previous_;
  };

  Sym symbol(int64_t index, int64_t hint);
  static Sym apply(Op op, Sym a, Sym b);
  /// A value that goes from 0 to `count` - 1 in each run, on the active tape. Its hint is the last of those.
  static Sym new_counter(Sym count);
  /// Assumes: no more arithmetic on the counter is to come.
  static Counter finish_counter(Sym counter);
  /// How a value that is no constant was computed, on the active tape.
  static Entry origin_of(Sym value);
  /// Undoes Sym::encode, on the active tape.
  static Sym decode(int64_t code);

  /// Fills `values` for Sym::in, with every counter at 0. Returns false if a guard fails.
  bool evaluate(c10::IntArrayRef symbols, std::vector<int64_t>& values) const;

 private:
  Sym record(const Entry& entry, int64_t hint);

  std::vector<Entry> entries_;
  /// By entry.
  std::vector<int64_t> hints_;
  std::map<std::tuple<Op, int32_t, int64_t, int32_t, int64_t>, int32_t> known_;
};

}  // namespace braid
