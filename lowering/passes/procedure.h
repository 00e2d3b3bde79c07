#pragma once

#include <c10/util/FunctionRef.h>

#include <iosfwd>
#include <map>
#include <set>
#include <variant>
#include <vector>

#include "lowering/graph.h"
#include "lowering/tensorexpr/ir.h"

namespace braid {

using Step = std::variant<te::Kernel, CallStep>;

/// Consecutive steps that run once for each block of rows.
struct Loop {
  size_t begin, end;
  /// There is at least one block. The counter is its number, and appears in the steps' offsets.
  Sym count, counter;
  /// The large buffers of which only one block exists at a time.
  std::vector<int> streamed;

  bool contains(size_t step) const { return begin <= step && step < end; }
};

/// The steps at which one of the loops begins or ends.
template <class Loops>
std::set<size_t> borders_of(const Loops& loops) {
  std::set<size_t> borders;
  for (const Loop& loop : loops) borders.insert({loop.begin, loop.end});
  return borders;
}

/// What the passes work on: steps over buffers, run in order.
struct Procedure {
  explicit Procedure(std::vector<Buffer> storages);
  /// For a whole graph. It marks the buffers that are kept.
  static Procedure on_storages(std::vector<Buffer> storages);

  /// The graph's buffers, then temporaries. Passes move `is_live` when they give a storage a new buffer.
  std::vector<Buffer> buffers;
  /// The buffer that holds each of the graph's storages at the end.
  std::vector<int> final_buffers;
  std::vector<Step> steps;
  /// In the order of their ends, and each before those around it. Only passes that say so take a procedure with loops.
  std::vector<Loop> loops;
  /// Why each wide temporary that is still whole could not be streamed.
  std::map<int, std::string> kept_whole;
  /// Its results must be reproducible, so no schedule may be chosen by timing.
  bool must_repeat_bits = false;
  /// The scalars of the run for which it is made. Later runs may have others.
  std::vector<int64_t> scalar_hints;

  int add_buffer(Sym bytes);
  /// For another buffer's values, or some of them.
  int add_buffer_like(int other, Sym bytes);
  /// Whether a store replaces every byte of its buffer.
  bool covers(const te::Kernel& kernel, const te::Store& store) const;
};

/// Whether the call's prologue stands for this operand of its own, which then has no memory.
bool has_prologue(const CallStep& call, const Operand& operand);

/// A step's use of one buffer. A step may use a buffer several times.
struct BufferUse {
  int buffer;
  bool writes;
  bool is_piece = false;
};
std::vector<BufferUse> uses_of(const Step& step);
/// Moves every access and view of the step from one buffer to another.
void replace_buffer(Step& step, int from, int to);

/// The steps that use each buffer, in order.
struct BufferUsers {
  explicit BufferUsers(const Procedure& procedure) : BufferUsers(procedure.steps, procedure.buffers.size()) {}
  BufferUsers(const std::vector<Step>& steps, size_t buffers);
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

/// Applies a pass to each run of steps between the borders of loops, as if that were a procedure of its own.
void for_each_stretch(Procedure& procedure, c10::function_ref<void(Procedure&)> pass);

/// Adds a load to the kernel, and returns its expression.
int add_load(te::Kernel& kernel, const te::Access& access);

/// A stage that copies elements on behalf of another kernel.
te::Kernel copy_stage(std::vector<te::Axis> axes, const te::Access& from, const te::Access& to,
                      const te::Kernel& cause);

/// Sends a stage's store to another access, leaving its loads as they are.
void redirect_store(te::Kernel& stage, const te::Access& destination);

void merge_positions(te::Kernel& into, const te::Kernel& from);

std::ostream& operator<<(std::ostream& out, const Procedure& procedure);

}  // namespace braid
