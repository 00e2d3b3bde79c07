#pragma once

namespace braid {

/// The one reason for a flush whose cause lies at an earlier line than the flush.
constexpr const char* kBackwardEnded = "backward ended";

constexpr const char* kSegmentIsFull = "a segment is full";
constexpr const char* kIsLong = "it is long";
constexpr const char* kLayersCanRun = "finished layers can run meanwhile";
constexpr const char* kHoldsTooMuch = "it holds too much memory";

}  // namespace braid
