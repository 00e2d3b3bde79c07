#pragma once

#include <map>
#include <optional>
#include <variant>

#include "lowering/loops/index.h"
#include "lowering/tensorexpr/ir.h"

/// A kernel with its schedule carried out: loops, lanes, tails and accumulators, as data. Statements work on short
/// vectors, and name the kernel's expressions, accesses and stores by their numbers. What one declares lasts until the
/// end of its block.
namespace braid::loops {

/// The variable that says how many of a vector's lanes are in bounds. Each access that moves along the lanes needs it.
constexpr const char* kRealLanes = "lanes";

/// The variable that BindAxis declares.
inline std::string name_of_axis(size_t axis) { return 'i' + std::to_string(axis); }

struct Statement;
using Block = std::vector<Statement>;

// Control

struct Let {
  std::string name;
  Index value;
};
/// The index of lane 0 along one of the kernel's axes.
struct BindAxis {
  int axis;
  Index value;
};
struct Loop {
  static constexpr int kWhole = 0;

  std::string counter;
  Index first, end, step;
  /// How many trips to unroll, or nothing to leave that to the compiler.
  std::optional<int> unrolling;
  Block body;
};
struct When {
  Index condition;
  Block body;
};
struct Leave {
  enum class What : uint8_t { Trip, Loop, Kernel };
  What what;
  Index condition;
};
struct Barrier {
  enum class Kind : uint8_t {
    /// Waits for all the threads of a GPU's block.
    Threads,
    /// Leaves the kernel, unless every other split of this block has been here.
    LastSplit,
    /// A fence after non-temporal stores, so that other threads see them.
    StreamedStores,
  };
  Kind kind;
};

// Values

/// Any expression but a reduction or a scan.
struct Compute {
  int value;
};
/// `value` is the store's own, or what that rounds to the stored dtype.
struct Store {
  int store, value;
};
/// A store and the next, where `te::may_interleave_with_next` holds. Only the CPU's prelude has it.
struct StorePair {
  int first_store;
};
struct Prefetch {
  int access;
  Index elements_ahead;
};
/// An array of one value's vectors, which keeps them for a later loop.
struct DeclareStash {
  int value;
  int64_t slots;
};
struct Stash {
  int value;
  Index slot;
};
/// Loads the value back from its stash.
struct Fetch {
  int value;
  Index slot;
};
/// A transposed part of an access, on the stack, with rows that are `width` apart.
struct DeclarePatch {
  int access;
  int64_t rows, width;
};
/// Copies between an access and its patch: `along_lanes` elements by `rows` rows, starting at the bound indices.
struct MovePatch {
  int access;
  bool is_inwards;
  Index along_lanes, rows;
};

// Reductions

struct DeclareAccumulators {
  int reduction;
  int64_t slots;
  /// The prelude's name for a way to accumulate, or null for the plain one.
  const char* accumulation;
  /// It has a second, compensated total, into which Action::Settle moves the running one.
  bool settles;
  /// How many vectors are folded among themselves first.
  int bundle;
};
struct Accumulate {
  enum class Action : uint8_t {
    Start,
    /// These three take the reduction's operand: all its lanes, those below `number`, and those from it on.
    Add,
    AddFirstLanes,
    AddLanesFrom,
    /// Puts the operand at `number` in the bundle.
    Bundle,
    AddBundle,
    Settle,
    AddSettled,
    /// These two define the reduction's value: for each lane, and of all lanes together.
    FinishEachLane,
    FinishAllLanes,
  };
  Action action;
  int reduction;
  Index slot = 0, number = 0;
};
/// Combines the accumulators of the threads in a GPU's block whose numbers differ only in `group_bits`.
struct FoldThreads {
  int reduction;
  bool joins_lanes;
  int64_t threads, group_bits;
};
/// Saves an accumulator among the partial results of a split reduction, or merges one from there. Its place is number
/// `element` of the array that starts at the 8-byte word number `word`.
struct Exchange {
  bool saves;
  int reduction;
  Index slot, word, element;
  int64_t lanes;
};

/// The sums along a kernel's band that one of its stores gets. Only the CUDA prelude has them.
struct SumBand {
  enum class Action : uint8_t {
    /// So many slots, at zero.
    Declare,
    /// Takes the store's value.
    Add,
    /// Between the threads of a block whose numbers differ only in `group_bits`.
    Fold,
    Store,
  };
  Action action;
  int store;
  Index slot;
  int64_t threads = 0, group_bits = 0;
};

// Scans

/// Declares a scan's running totals, at the start of their lines.
struct DeclareScan {
  int scan;
  int64_t slots;
  /// How many neighbouring threads have their lanes along one line, or 0 if each lane has a line of its own.
  int64_t threads_on_a_line;
};
/// Takes the operands' next vector, and defines the scan's value. All the threads on a line do so together.
struct AdvanceScan {
  int scan;
  Index slot;
};

struct Statement {
  std::variant<Let, BindAxis, Loop, When, Leave, Barrier, Compute, Store, StorePair, Prefetch, DeclareStash, Stash,
               Fetch, DeclarePatch, MovePatch, DeclareAccumulators, Accumulate, FoldThreads, Exchange, SumBand,
               DeclareScan, AdvanceScan>
      does;
};

/// How an access reaches memory, where that is not simply by its strides.
struct Route {
  enum class Kind : uint8_t { LaneByLane, PastTheCache, ThroughPatch };
  Kind kind;
  /// Of lane 0 in the patch.
  Index place = 0;
};

struct Nest {
  /// Lanes lie `lane_step` apart along `lane_axis`, which is -1 if the kernel has no axes.
  int lane_axis, lane_step;
  /// The variables that whoever runs it provides.
  std::vector<std::string> given;
  /// By access.
  std::map<int64_t, Route> routes = {};
  /// Constant strides and floats, such as a count to divide by, are arguments too. So kernels which differ only in them
  /// share their code.
  bool takes_constants = false;
  Block body = {};
};

/// Throws, naming the fault, unless everything is declared before its use, each reduction is started before it is added
/// to, and each of the kernel's stores is made.
void verify(const Nest& nest, const te::Kernel& kernel);

}  // namespace braid::loops
