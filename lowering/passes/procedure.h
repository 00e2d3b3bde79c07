#pragma once

#include <iosfwd>
#include <variant>
#include <vector>

#include "lowering/graph.h"
#include "lowering/tensorexpr/ir.h"

namespace braid {

using Step = std::variant<te::Kernel, CallStep>;

/// What the passes work on: steps over buffers, run in order.
struct Procedure {
  explicit Procedure(std::vector<Buffer> storages);

  /// The graph's buffers, then temporaries. Passes move `is_live` when they give a storage a new buffer.
  std::vector<Buffer> buffers;
  /// The buffer that holds each of the graph's storages at the end.
  std::vector<int> final_buffers;
  std::vector<Step> steps;

  int add_buffer(Sym bytes);
  /// Whether a store replaces every byte of its buffer.
  bool covers(const te::Kernel& kernel, const te::Store& store) const;
};

/// A step's use of one buffer. A step may use a buffer several times.
struct BufferUse {
  int buffer;
  bool writes;
  bool is_piece = false;
};
std::vector<BufferUse> uses_of(const Step& step);

/// The steps that use each buffer, in order.
struct BufferUsers {
  explicit BufferUsers(const Procedure& procedure);
  /// Whether a step between these two writes a buffer that the kernel reads.
  bool sources_change(const te::Kernel& kernel, size_t from, size_t until) const;

  std::vector<std::vector<size_t>> readers, writers;
};

/// Follows storages to new buffers during a forward walk over the steps.
class Renaming {
 public:
  explicit Renaming(Procedure& procedure);
  void apply(Step& step) const;
  /// Later steps find what was in `buffer` in the returned one.
  int relocate(int buffer);
  /// Updates the procedure's live and final buffers.
  void finish();

 private:
  Procedure& procedure_;
  std::vector<int> current_, origin_;
};

/// A stage that copies elements on behalf of another kernel.
te::Kernel copy_stage(std::vector<te::Axis> axes, const te::Access& from, const te::Access& to,
                      const te::Kernel& cause);

/// Sends a stage's store to another access, leaving its loads as they are.
void redirect_store(te::Kernel& stage, const te::Access& destination);

void merge_positions(te::Kernel& into, const te::Kernel& from);

std::ostream& operator<<(std::ostream& out, const Procedure& procedure);

}  // namespace braid
