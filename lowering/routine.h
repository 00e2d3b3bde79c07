#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lowering/view.h"

namespace braid {

/// The tensors and numbers of one run of a call. Whoever runs plans defines it: see backend/execute/frame.h.
class Frame;
struct CallStep;

/// What a call does: an ATen op, which is called a builtin, or a function of a library. It holds the call's attributes
/// and whatever it has prepared, but no tensor, so that a pass can use it again on other views.
class Routine {
 public:
  virtual ~Routine() = default;

  /// For dumps and explanations.
  virtual std::string name() const = 0;
  /// Several threads may call it at once, unless the target runs one plan at a time.
  virtual void run(Frame& frame) const = 0;
  /// Why a recording of the device's work, such as a CUDA graph, cannot hold it. Null if one can.
  virtual const char* capture_obstacle() const { return nullptr; }
  /// A routine that can apply an epilogue finishes its first result in parts of rows and columns. This is the dimension
  /// that it takes for the columns. The rows count through the others.
  virtual std::optional<int64_t> column_dim(const CallStep& /*call*/) const { return std::nullopt; }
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
  /// The next step is a kernel that the routine may apply to each part of its result, and that otherwise runs after it.
  bool has_epilogue = false;
};

}  // namespace braid
