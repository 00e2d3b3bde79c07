#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backend/explain/origin.h"
#include "backend/plan/planner.h"

namespace braid {

/// What torch.braid.explain collects. It is all text and totals, so it outlives the plans and keeps no tensor alive.
/// python/torch_braid/_explain/findings.py says what the fields mean.
struct Explanation {
  /// Past these limits, further plans and places are only added up.
  static constexpr size_t kMaxPlans = 1024;
  static constexpr size_t kMaxPlanBytes = size_t{64} << 20;
  static constexpr size_t kMaxPlaces = 4096;
  /// Stands for all the plans past the limits.
  static constexpr int kUnlisted = -1;
  /// Enough for a model of about a hundred layers, forward and backward.
  static constexpr size_t kMaxSites = 16384;
  /// The site that stands for all the origins past the limits.
  static constexpr int kOtherSites = 0;

  struct Total {
    int64_t count = 0;
    double seconds = 0;
    void add(double more_seconds) { ++count, seconds += more_seconds; }
  };
  struct Op {
    std::string name, signature;
    int site = kOtherSites;
  };
  struct Buffer {
    std::string label;
    int64_t bytes;
    bool is_input, is_live;
  };
  struct Work {
    Total runs;
    double operations = 0;
  };
  struct Step {
    bool is_kernel, is_interpreted = false;
    std::vector<int64_t> ops, reads = {}, writes = {};
    std::string refusal = {}, source = {};
    int64_t launches = 0, blocks = 1, calls = 0;
    double seconds = 0;
    int64_t bytes = 0;
    std::map<std::string, int64_t> uncaptured = {};
    std::vector<int64_t> products = {};
    std::map<std::string, Work> work = {};
    std::map<int, double> seconds_by_site = {};
  };
  struct WideValue {
    int64_t buffer;
    std::optional<int64_t> op;
    int64_t bytes, blocks;
    std::string why_whole;
  };
  struct Plan {
    int graph = 0;
    std::string why_unplanned;
    std::vector<Op> ops;
    std::vector<Buffer> buffers;
    std::vector<Step> steps;
    std::vector<Compile> compiles;
    std::vector<WideValue> wide_values;
    int64_t peak_bytes = 0, peak_bytes_as_recorded = 0;
    int64_t runs = 0;
    uint64_t first_dims = 0;
    bool sizes_vary = false;
  };
  struct Site {
    Origin origin;
    int64_t ops = 0;
    double python_seconds = 0, recording_seconds = 0, learning_seconds = 0, elsewhere_seconds = 0;
  };
  struct FlushCosts {
    Total runs;
    double overhead_seconds = 0;
    int64_t carried_bytes = 0, compiles = 0;
  };
  struct Flush {
    int site;
    std::string reason;
    int plan;
    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads a defaulted comparison
    auto operator<=>(const Flush&) const = default;
  };
  struct ImmediateOp {
    int site;
    std::string name, reason;
    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads a defaulted comparison
    auto operator<=>(const ImmediateOp&) const = default;
  };

  std::vector<Plan> plans;
  std::vector<Site> sites = {Site()};
  std::map<Flush, FlushCosts> flushes;
  std::map<ImmediateOp, Total> immediate_ops;
  Total unlisted_runs;
  double compile_seconds = 0, measuring_seconds = 0;
};

}  // namespace braid
