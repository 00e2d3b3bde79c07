#pragma once

#include <map>
#include <set>
#include <thread>

#include "streams.h"

/// Stream capture and graphs, by the rules that CUDA's headers give.
namespace null_cuda {

struct Graph {
  size_t nodes = 0;
  long copied_bytes_d2d = 0;
  std::vector<Work> work;
  /// Device memory that its nodes are known to use, and the count of frees at which all of it was still there.
  std::set<const void*> addresses;
  long checked_at_frees = -1;
};

/// How many nodes of each stream are known to come before a point.
using Clock = std::map<Stream*, long>;

struct Capture {
  unsigned long long id;
  cudaStreamCaptureMode mode;
  Stream* origin;
  std::thread::id thread = std::this_thread::get_id();
  bool is_spoiled = false, has_ended = false;
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  /// The origin and the streams that were forked from it.
  std::map<Stream*, Clock> members = {};
};

const std::vector<std::shared_ptr<Capture>>& open_captures();
bool this_thread_captures();
/// Whether a graph that was launched, and has not run yet, is known to use these bytes.
bool is_in_unfinished_graph(const char* start, size_t bytes);

/// How many of the next captures are spoiled at their first node, as by an op that makes an illegal call.
int& captures_to_spoil();

[[noreturn]] void spoil(Capture& capture, cudaError_t error);

/// For the calls that cudaThreadExchangeStreamCaptureMode names "potentially unsafe". It spoils a capture that bans
/// them.
void check_unsafe_call();

void add_node(Stream& stream, Task task);

/// The stream waits for an event that was recorded in the capture.
void join_capture(cudaStream_t handle, const std::shared_ptr<Capture>& capture, const Clock& awaited);

}  // namespace null_cuda
