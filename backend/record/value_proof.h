#pragma once

#include <map>

#include "backend/storage/lazy_buffer.h"
#include "backend/trace/trace.h"

namespace braid {

/// Shows that an op will accept its values without running the trace that computes them, so that the op can be deferred
/// and still raise only where eager does. It tries three ways, from the cheapest:
///
///  - values that are in memory are scanned, and their range is remembered until the storage is written;
///  - the range of pending values follows from the ops that give them, as for `argmax`;
///  - pending values that a few small integer ops give are computed on the side.
///
/// It may fail for good values, and the op then runs at once. The caller holds no lock, and sees to it that nothing
/// changes or runs the trace meanwhile.
class ValueProof {
 public:
  /// The ranges found so far, keyed by an op's position, its result's number and the ignored value. They hold for one
  /// run of one trace.
  using Known = std::map<std::tuple<int, size_t, std::optional<int64_t>>, ValueRange>;

  /// A tensor as some op finds it.
  struct Values {
    const Layout& layout;
    /// The slot matters only if the trace has written it.
    Trace::Operand place;
    /// Null for a temporary that has none.
    LazyBuffer* buffer;
  };

  /// `buffers` are by slot.
  ValueProof(const Trace& trace, c10::ArrayRef<LazyBuffer*> buffers, Known& known)
      : trace_(trace), buffers_(buffers), known_(known) {}

  bool shows(const Requirement& requirement, const Values& values);
  /// The same for all the requirements of an op that is in the trace.
  bool shows_valid(const Trace::Entry& entry);

 private:
  Values operand_of(const Trace::Entry& entry, size_t operand) const;
  /// Each of these three bounds all the values other than `ignored`.
  ValueRange range_of(const Values& values, std::optional<int64_t> ignored);
  ValueRange range_of_result(int position, size_t result, c10::ScalarType dtype, std::optional<int64_t> ignored);
  ValueRange range_of_argument(const Trace::Entry& entry, const Argument& argument, std::optional<int64_t> ignored);

  const Trace& trace_;
  c10::ArrayRef<LazyBuffer*> buffers_;
  Known& known_;
  /// How many ops back the search is.
  int depth_ = 0;
};

}  // namespace braid
