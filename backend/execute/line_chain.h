#pragma once

#include <optional>
#include <vector>

#include "backend/execute/epilogue.h"
#include "lowering/plan/plan.h"

namespace braid {

class Execution;

/// The rows of an image from `first` up to `end`.
struct Lines {
  int64_t first = 0, end = 0;
};

/// A prepared call that can compute some lines of one image of its result from some lines of its first operand.
class LineByLine {
 public:
  /// The result's lines follow each other in memory, through all its images.
  struct Shape {
    int64_t images, lines, line_bytes;
  };

  virtual Shape shape() const = 0;
  virtual Lines lines_read(Lines written) const = 0;

  /// Binds its other operands for one run. They stay valid as long as the returned pointer is held.
  virtual std::shared_ptr<const void> begin(Frame& frame) = 0;
  /// Call it after `begin`, on any thread. The addresses are where the whole tensors would start, even if only some of
  /// their lines are in memory.
  virtual void run_lines(void* operand, void* result, int64_t image, Lines lines, const Epilogue& epilogue) const = 0;

 protected:
  ~LineByLine() = default;
};

/// Calls that feed each other, run together. Each thread takes a band of the last result's lines through all of them,
/// so the images between them exist only a few lines at a time, in its own cache.
class LineChain {
 public:
  struct Link {
    size_t step;
    LineByLine* call;
  };

  /// Nothing where that would not pay, at these sizes and with this many threads.
  static std::optional<LineChain> make(std::vector<Link> links, int64_t threads);

  /// Does the work of all their steps, and returns the index of the first step after those.
  size_t run(Execution& execution) const;

 private:
  class Worker;

  LineChain(std::vector<Link> links, int64_t threads) : links_(std::move(links)), threads_(threads) {}

  /// For each link, the lines of its result that are needed to compute these lines of the last link's.
  c10::SmallVector<Lines> lines_needed(Lines last) const;
  /// Sets the band's height, and returns the bytes that a thread then needs.
  int64_t lay_out(int64_t band_lines);

  std::vector<Link> links_;
  int64_t threads_, band_lines_ = 1;
  /// Where the lines of each link but the last start in a thread's memory, and then where that ends.
  std::vector<int64_t> offsets_;
};

}  // namespace braid
