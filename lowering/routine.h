#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lowering/threading.h"
#include "lowering/view.h"

namespace braid {

/// The tensors and numbers of one run of a call. Whoever runs plans defines it: see backend/execute/frame.h.
class Frame;
/// See backend/execute/line_chain.h.
class LineByLine;
struct CallStep;
struct Prologue;
class Routine;

/// How a streamed call accumulates its blocks into its one result, or into the first operand that it updates. The
/// totals have that tensor's sizes.
struct Summation {
  /// The first operand is what the sum starts from, as a bias is.
  bool has_start;
  /// Of each total.
  std::vector<c10::ScalarType> dtypes;
  /// Runs before the first block, and creates the totals from the start, if there is one.
  std::shared_ptr<const Routine> open;
  /// Runs for each block. Its operands are the first total, which it updates, the block's part of the other operands,
  /// and any further total.
  std::shared_ptr<const Routine> add;
  /// Runs after the last block. It takes the start and then the totals, and writes the call's result. With one total,
  /// it only converts the dtype.
  std::shared_ptr<const Routine> close;
};

/// In place of a dimension, for a tensor that is not cut.
constexpr int64_t kUncut = -1;

/// A direction in which a call can be cut into parts.
struct CallAxis {
  /// The dimension of each operand and result that runs along it, or kUncut. An uncut operand that is written is a
  /// total, to which each part adds.
  std::vector<int64_t> operand_dims, result_dims;
  /// Set if the parts need other routines to add up.
  std::optional<Summation> summation = std::nullopt;
};

/// A call with all its choices made for some sizes. Offsets, memory, numbers and settings still change between its
/// runs. One thread has it at a time.
class PreparedCall {
 public:
  virtual ~PreparedCall() = default;

  /// Returns false, having written nothing, to leave this run to its routine's `run`.
  virtual bool run(Frame& frame) = 0;
  /// Null unless it can also run as part of a LineChain.
  virtual LineByLine* line_by_line() { return nullptr; }

  Threading threading = Threading::Own;
  /// For explanations. The text lasts as long as the routine.
  std::string_view computed_by;
};

/// What a call does: an ATen op, which is called a builtin, or a function of a library. It holds the call's attributes
/// but no tensor, so that a pass can use it again on other views.
class Routine {
 public:
  virtual ~Routine() = default;

  /// For dumps and explanations.
  virtual std::string name() const = 0;
  /// Several threads may call it at once, unless the target runs one plan at a time.
  virtual void run(Frame& frame) const = 0;
  /// A faster way than `run` for the sizes and strides that the call has with these values, or null.
  virtual std::unique_ptr<PreparedCall> prepare(const CallStep& /*call*/, c10::IntArrayRef /*values*/) const {
    return nullptr;
  }
  /// Why a recording of the device's work, such as a CUDA graph, cannot hold it. Null if one can.
  virtual const char* capture_obstacle() const { return nullptr; }
  /// A routine that can apply an epilogue finishes its first result in parts of rows and columns. This is the dimension
  /// that it takes for the columns. The rows count through the others.
  virtual std::optional<int64_t> column_dim(const CallStep& /*call*/) const { return std::nullopt; }
  /// Whether its first operand and its result are images, of which it may be able to take a few lines at a time.
  virtual bool may_go_line_by_line(const CallStep& /*call*/) const { return false; }
  /// The directions in which it can run on parts of its tensors. It may guard on sizes.
  virtual std::vector<CallAxis> axes(const CallStep& /*call*/) const { return {}; }
  /// The multiply-adds that recomputing one element of its result takes. Nothing if a second run might give other bits.
  virtual std::optional<int64_t> work_to_repeat(const CallStep& /*call*/) const { return std::nullopt; }
  /// Such calls keep their order.
  virtual bool draws_random_numbers() const { return false; }
};

struct Operand {
  View view;
  bool is_written = false;
};

/// A step that is not a generated kernel.
struct CallStep {
  std::shared_ptr<const Routine> routine;
  std::vector<Operand> operands;
  /// One for each value that the routine returns. One that nothing needs has no buffer.
  std::vector<View> results;
  /// Of the recorded op whose work it does. That op takes its errors, and has the numbers that are bound at each run.
  int position = 0;
  /// Why it is not part of a kernel. Empty if nothing tried.
  std::string refusal = {};
  /// False if a rewrite has given it other work than that of its one op, as a pattern does.
  bool is_one_op = false;
  /// The next step is a kernel that the routine may apply to each part of its result, and that otherwise runs after it.
  bool has_epilogue = false;
  /// Null unless it computes one of its operands itself. That operand has no memory, and the prologue's inputs are
  /// appended to `operands`.
  std::shared_ptr<const Prologue> prologue = nullptr;
  /// Only the next call reads its result, after its epilogue. The two may then run together, a few lines at a time.
  bool feeds_next_call = false;
  /// Steps with the same number above 0 compute one value at different times, and must agree in every bit.
  int twin = 0;
  /// Each run of it does this share of its op's work.
  Sym share_numerator = 1, share_denominator = 1;
};

}  // namespace braid
