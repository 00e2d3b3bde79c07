#pragma once

#include <unordered_map>
#include <utility>
#include <vector>

#include "lowering/plan/plan.h"

/// The decisions of CUDA graph replay, with no CUDA call, so that they are tested on any machine.
namespace braid {

/// Consecutive steps of a plan that are replayed as one graph, or that cannot be.
struct Section {
  size_t begin = 0, end = 0;
  /// Why it gets no graph, or null.
  const char* obstacle = nullptr;
  /// Buffers that exist before the section or after it. Outputs are allocated for each run, so
  /// a replay never overwrites what the user still holds. All other buffers live in the graphs' shared pool.
  struct External {
    int buffer;
    bool has_contents, is_written;
    /// It has its memory from the start of the run.
    bool is_placed_beforehand = false;
  };
  std::vector<External> externals;
};

/// `obstacles` has, for each step, the reason why it cannot be captured, or null.
std::vector<Section> split_into_sections(const Plan& plan, c10::ArrayRef<const char*> obstacles);

/// Whether to allocate the section's outputs from the arena, as a CUDA graph needs. Runs with new sizes do not use the
/// arena, so a section whose sizes only sometimes recur needs its memory twice. `shapes` counts the sets of sizes seen,
/// and `sightings` the runs with the current set. `bytes` has the size of each external.
bool is_worth_places(const Section& section, c10::IntArrayRef bytes, size_t shapes, size_t sightings);

/// Whether a plan's sizes recur so often that each set of them is worth graphs of its own. Until then only the steps
/// whose sizes stay the same are replayed.
class SizeWatch {
 public:
  /// This is high because one plan can serve every layer of a model, so sizes repeat even within one iteration.
  static constexpr int kRunsUntilSettled = 96;
  /// A return to earlier sizes counts as this many runs, as long as at most kFewSizes sets have been seen.
  static constexpr int kRunsForAReturn = 24;
  static constexpr size_t kFewSizes = 64;

  /// Notes a run, given a hash of its sizes and whether they differ from the last run's. Returns whether these sizes
  /// are worth graphs of their own.
  bool observe(uint64_t sizes, bool have_changed);

 private:
  std::unordered_map<uint64_t, int> runs_;
  int runs_in_a_row_ = kRunsUntilSettled;
};

/// A graph bakes in the addresses of its externals, so a section keeps a graph for each set of addresses that recurs.
/// Externals that never settle are staged instead: copied to and from a fixed place around each replay.
class AddressWatch {
 public:
  /// A plan can serve every layer of a model in one step, each with its own addresses.
  static constexpr int kMissesBeforeStaging = 96;
  static constexpr int64_t kMaxStagedBytes = int64_t{64} << 20;

  /// Notes a run, and whether these addresses were seen before. Returns true if that changes what is staged.
  /// A copy costs about a launch, so no more are staged than the section has steps.
  bool observe(c10::IntArrayRef addresses, c10::IntArrayRef bytes, bool were_seen, size_t steps);
  bool is_staged(size_t external) const { return external < is_staged_.size() && is_staged_[external]; }

 private:
  std::vector<int64_t> last_addresses_;
  std::vector<int> moves_;
  std::vector<bool> is_staged_;
  int misses_ = 0;
};

/// Capturing a CUDA graph takes as long as several replays save, and sizes that depend on data may recur only by
/// chance. So if a section's earlier captures were seldom replayed, it waits for more repeats before it captures again.
class CaptureBudget {
 public:
  bool allows(int64_t sightings) const { return sightings >= 2 + debt_ / (kReplaysPerCapture * kFreeCaptures); }
  void note_capture() { debt_ += kReplaysPerCapture; }
  void note_replay() { debt_ = std::max<int64_t>(debt_ - 1, 0); }

 private:
  static constexpr int64_t kReplaysPerCapture = 8;
  static constexpr int64_t kFreeCaptures = 16;
  int64_t debt_ = 0;
};

/// A capture can fail for a temporary reason, such as a lack of memory or another thread's CUDA call. So it is retried,
/// and the number of runs between attempts doubles each time.
class CaptureRetries {
 public:
  static constexpr int64_t kFirstWait = 4;

  /// Notes a run of the section.
  bool must_wait() { return runs_to_wait_ > 0 && runs_to_wait_-- > 0; }
  void note_failure() { runs_to_wait_ = std::exchange(next_wait_, 2 * next_wait_); }

 private:
  int64_t runs_to_wait_ = 0, next_wait_ = kFirstWait;
};

}  // namespace braid
