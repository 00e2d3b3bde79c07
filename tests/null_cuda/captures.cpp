#include "captures.h"

#include <algorithm>

#include "memory.h"

namespace null_cuda {
namespace {

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

std::vector<std::shared_ptr<Capture>>& captures() {
  static auto& open = *new std::vector<std::shared_ptr<Capture>>;
  return open;
}

/// One entry for each launch.
std::multiset<const Graph*>& unfinished_graphs() {
  static auto& all = *new std::multiset<const Graph*>;
  return all;
}

bool is_this_threads(const Capture& capture) { return capture.thread == std::this_thread::get_id(); }

/// The handle of a graph, or of its executable, is the address of a shared pointer.
std::shared_ptr<Graph>& graph_of(void* handle) { return *static_cast<std::shared_ptr<Graph>*>(handle); }

}  // namespace

const std::vector<std::shared_ptr<Capture>>& open_captures() { return captures(); }

bool this_thread_captures() {
  return std::any_of(captures().begin(), captures().end(),
                     [](const auto& capture) { return is_this_threads(*capture); });
}

bool is_in_unfinished_graph(const char* start, size_t bytes) {
  return std::any_of(unfinished_graphs().begin(), unfinished_graphs().end(), [&](const Graph* graph) {
    const auto first = graph->addresses.lower_bound(start);
    return first != graph->addresses.end() && *first < start + bytes;
  });
}

int& captures_to_spoil() {
  static int remaining = 0;
  return remaining;
}

void spoil(Capture& capture, cudaError_t error) {
  capture.is_spoiled = true;
  throw error;
}

void check_unsafe_call() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return;
  for (const auto& capture : captures()) {
    const bool are_both_global = capture->mode == cudaStreamCaptureModeGlobal && thread_mode == capture->mode;
    if (is_this_threads(*capture) ? capture->mode != cudaStreamCaptureModeRelaxed : are_both_global)
      spoil(*capture, cudaErrorStreamCaptureUnsupported);
  }
}

void add_node(Stream& stream, Task task) {
  Capture& capture = *stream.capture;
  require(!capture.is_spoiled, cudaErrorStreamCaptureInvalidated);
  if (captures_to_spoil() > 0) {
    --captures_to_spoil();
    spoil(capture, cudaErrorStreamCaptureUnsupported);
  }
  trace("captured", task.name);
  ++capture.graph->nodes;
  capture.graph->copied_bytes_d2d += task.copied_bytes_d2d;
  ++capture.members[&stream][&stream];
  // Kernels in a row do no more than one does, and a replay should cost the host as little as on a GPU.
  std::vector<Work>& work = capture.graph->work;
  const auto is_kernel = [](const Work& node) { return node.target<void (*)()>() != nullptr; };
  if (work.empty() || !is_kernel(task.work) || !is_kernel(work.back())) work.push_back(std::move(task.work));
  for (const void* address : task.addresses) {
    if (find(memory().mapped, address) != nullptr) capture.graph->addresses.insert(address);
  }
}

void join_capture(cudaStream_t handle, const std::shared_ptr<Capture>& capture, const Clock& awaited) {
  Stream& stream = stream_of(handle);
  require(!capture->has_ended, cudaErrorInvalidValue);
  if (is_default_stream(handle)) spoil(*capture, cudaErrorStreamCaptureImplicit);
  if (stream.capture && stream.capture != capture) spoil(*stream.capture, cudaErrorStreamCaptureMerge);
  stream.capture = capture;
  Clock& clock = capture->members[&stream];
  for (const auto& [other, nodes] : awaited) clock[other] = std::max(clock[other], nodes);
}

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return api_call([&] { std::swap(*mode, thread_mode); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return context_call([&] {
    Stream& stream = stream_of(handle);
    require(!is_default_stream(handle), cudaErrorStreamCaptureUnsupported);
    require(!stream.capture, cudaErrorIllegalState);
    note(count.captures, "begin capture");
    stream.capture =
        captures().emplace_back(new Capture{static_cast<unsigned long long>(count.captures), mode, &stream});
    stream.capture->members[&stream] = {};
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return context_call([&] {
    Stream& origin = stream_of(handle);
    const std::shared_ptr<Capture> capture = origin.capture;
    *graph = nullptr;
    require(capture != nullptr, cudaErrorIllegalState);
    require(capture->origin == &origin, cudaErrorStreamCaptureUnmatched);
    require(is_this_threads(*capture) || capture->mode == cudaStreamCaptureModeRelaxed,
            cudaErrorStreamCaptureWrongThread);
    bool is_joined = true;
    for (auto& [member, clock] : capture->members) {
      is_joined = is_joined && capture->members[&origin][member] >= clock[member];
      member->capture.reset();
    }
    capture->has_ended = true;
    std::erase(captures(), capture);
    count.captures_spoiled += capture->is_spoiled || !is_joined ? 1 : 0;
    require(!capture->is_spoiled, cudaErrorStreamCaptureInvalidated);
    require(is_joined, cudaErrorStreamCaptureUnjoined);
    *graph = reinterpret_cast<cudaGraph_t>(new std::shared_ptr(capture->graph));
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t** dependencies,
                                     const cudaGraphEdgeData** edges, size_t* dependency_count) {
  return context_call([&] {
    Capture* capture = stream_of(handle).capture.get();
    *status = capture == nullptr    ? cudaStreamCaptureStatusNone
              : capture->is_spoiled ? cudaStreamCaptureStatusInvalidated
                                    : cudaStreamCaptureStatusActive;
    if (*status != cudaStreamCaptureStatusActive) return;
    if (id != nullptr) *id = capture->id;
    if (graph != nullptr) *graph = reinterpret_cast<cudaGraph_t>(&capture->graph);
    if (dependencies != nullptr) *dependencies = nullptr;
    if (edges != nullptr) *edges = nullptr;
    if (dependency_count != nullptr) *dependency_count = 0;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(handle, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* /*nodes*/, size_t* node_count) {
  return context_call([&] { *node_count = graph_of(graph)->nodes; });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return context_call([&] { *executable = reinterpret_cast<cudaGraphExec_t>(new std::shared_ptr(graph_of(graph))); });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return context_call([&] { delete &graph_of(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return context_call([&] {
    check_unsafe_call();
    delete &graph_of(executable);
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  return context_call([&] {
    Stream& stream = stream_of(handle);
    if (stream.capture) spoil(*stream.capture, cudaErrorStreamCaptureUnsupported);
    const std::shared_ptr<Graph> graph = graph_of(executable);
    if (graph->checked_at_frees != count.frees) {
      for (const void* address : graph->addresses)
        require(find(memory().mapped, address) != nullptr, cudaErrorIllegalAddress);
      graph->checked_at_frees = count.frees;
    }
    count.graph_nodes_run += static_cast<long>(graph->nodes);
    unfinished_graphs().insert(graph.get());
    const auto run_nodes = [graph] {
      unfinished_graphs().extract(graph.get());
      for (const Work& node : graph->work) node();
    };
    submit(stream, {count.graph_launches, "graph", run_nodes, {}, graph->copied_bytes_d2d});
  });
}

}  // extern "C"

}  // namespace null_cuda
