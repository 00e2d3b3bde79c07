#pragma once

#include <unordered_map>

#include "backend/cuda/replay/gpu.h"
#include "backend/cuda/replay/graph_cache.h"
#include "backend/cuda/replay/placements.h"
#include "backend/cuda/replay/windows.h"
#include "backend/execute/launcher.h"

namespace braid {

/// Runs one section of a plan: step by step at first, and as a CUDA graph once its sizes and addresses have recurred.
class SectionReplay {
 public:
  /// The windows are those of whichever run is under way.
  SectionReplay(Gpu& gpu, const Windows& windows, Section section)
      : gpu_(gpu), windows_(windows), section_(std::move(section)) {}

  const Section& section() const { return section_; }
  struct Sizes {
    /// From StepHashes::of_steps, for the section's steps.
    uint64_t hash;
    /// Whether the steps have already run with these sizes, as part of other sections.
    bool have_recurred;
  };
  void run(Execution& execution, Sizes sizes, StepObserver* observer);

 private:
  /// Why no CUDA graph holds the section, or null.
  using Obstacle = const char*;

  /// The section with one set of sizes and builtin arguments.
  struct Shape {
    int64_t id = next_id++;
    size_t sightings = 0;
    /// By external, the bytes that staging it would copy. Empty until the shape recurs.
    std::vector<int64_t> bytes;
    Placements placements;
    AddressWatch watch;
    /// The staging buffers. Their CachedGraphs own them.
    std::weak_ptr<std::vector<c10::Storage>> staging;

    static inline int64_t next_id = 0;
  };

  /// Either an obstacle, or what was looked for.
  struct Found {
    Obstacle obstacle = nullptr;
    Shape* shape = nullptr;
    /// Valid until a step runs, since running out of memory empties the cache.
    CachedGraph* cached = nullptr;
  };

  /// Finds no Shape the first time that sizes are seen: that run warms up the libraries, and most sizes never
  /// recur.
  Found find_shape(const Execution& execution, Sizes sizes);
  /// The entry for this run, if it has a graph or its sizes and addresses have recurred enough for one.
  Found find_graph(Execution& execution, Sizes sizes);
  void place_outputs(Execution& execution, Shape& shape) const;
  char* window_of(Execution& execution, int buffer) const;
  /// A run on the section's externals alone. Each staged one is replaced by a storage whose window is its fixed place.
  Execution with_fixed_addresses(Execution& execution, const std::vector<c10::Storage>& staging) const;
  /// Returns why it failed, or null.
  Obstacle capture(const Execution& execution, CachedGraph wanted);
  /// Returns false if the section has not run.
  bool replay_checked(Execution& execution, const Shape& shape, CachedGraph& cached);
  void replay(Execution& execution, const Shape& shape, const CachedGraph& cached) const;
  void copy_staged(Execution& execution, const Shape& shape, const std::vector<c10::Storage>& staging,
                   bool inwards) const;
  void explain(const Plan& plan, Obstacle obstacle, StepObserver& observer) const;

  Gpu& gpu_;
  const Windows& windows_;
  Section section_;
  std::unordered_map<uint64_t, Shape> shapes_;
  CaptureBudget budget_;
  CaptureRetries retries_;
  /// Why its latest capture failed.
  std::string failure_;
  bool failed_check_ = false;
  std::vector<int64_t> key_;
};

}  // namespace braid
