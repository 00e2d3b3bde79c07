#pragma once

#include <map>
#include <memory>

#include "lowering/cost_model.h"
#include "lowering/streaming/sliced_step.h"

namespace braid {

/// The steps that have not been placed in the procedure yet, and the dependencies among them.
class PendingSteps {
 public:
  /// `is_needed_outside` tells, by buffer, whether any other step uses it. A temporary is wide from `wide_bytes` on.
  PendingSteps(std::vector<Step> given, const Procedure& procedure, const std::vector<bool>& is_needed_outside,
               int64_t wide_bytes);

  int64_t bytes_of(int buffer) const { return procedure.buffers[buffer].bytes.hint(); }
  /// Whether no other step than these uses the buffer.
  bool is_private(int buffer) const;
  bool is_wide(int buffer) const { return is_private(buffer) && bytes_of(buffer) >= wide_bytes_; }
  /// Its writers and readers, in order.
  std::vector<size_t> users_of(int buffer) const;
  /// Names a user of the buffer that cannot be cut into blocks along any axis, for the reason that users are shown.
  std::optional<std::string> indivisible_user(int buffer) const;

  /// For each step, whether it is among `sorted` or must come before one of them. No step before the first of them is
  /// marked.
  std::vector<bool> leading_to(const std::vector<size_t>& sorted) const;
  /// The others that must come after one of these and before another.
  std::vector<size_t> between(const std::vector<size_t>& sorted) const;

  std::vector<Step> steps;
  const Procedure& procedure;
  const BufferUsers users;

 private:
  const std::vector<bool>& is_needed_outside_;
  int64_t wide_bytes_;
  std::vector<std::vector<size_t>> predecessors_;
};

/// A way to divide a buffer, and the steps that use it, into rows.
struct Cut {
  Sym stride, rows;
};

/// Steps that can run together over blocks of rows: no other step has to come between them, and each needs only its own
/// rows of what the others write.
struct Chain {
  struct Use {
    /// Set if all the members that use the buffer divide it into rows in this same way.
    std::optional<RowLayout> layout;
    size_t members = 0;
    bool is_written = false;
  };

  std::vector<size_t> indices() const;

  Sym rows;
  /// By index among the pending steps.
  std::map<size_t, std::shared_ptr<const SlicedStep>> members = {};
  std::map<int, Use> uses = {};
};

/// Says whether a step may run in blocks in that way.
using MayJoin = c10::function_ref<bool(const Step&, const SlicedStep&, Sym rows)>;

/// The cuts that the steps near a buffer suggest for it, the coarsest first.
std::vector<Cut> cuts_for(const PendingSteps& pending, int buffer, const CostModel::Streaming& costs);

/// Starts with the step that writes the buffer, and follows wide values to all the users that can join.
std::optional<Chain> grow_chain(const PendingSteps& pending, size_t writer, int buffer, const Cut& cut,
                                MayJoin may_join, const CostModel::Streaming& costs);

}  // namespace braid
