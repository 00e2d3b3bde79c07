#pragma once

namespace braid {

/// The one reason for a flush whose cause lies at an earlier line than the flush.
constexpr const char* kBackwardEnded = "backward ended";

constexpr const char* kSegmentIsFull = "the GPU can start on the ops so far";
constexpr const char* kIsLong = "the graph reached its limit of ops";
constexpr const char* kLayersCanRun = "finished layers can run while the next are recorded";
constexpr const char* kHoldsTooMuch = "pending ops hold too much memory";

}  // namespace braid
