#include "backend/cuda/replay/section_replay.h"

#include "backend/check/checking.h"
#include "backend/cuda/replay/replay_check.h"
#include "backend/target/backing.h"
#include "backend/target/profiler_range.h"
#include "lowering/stats.h"

namespace braid {
namespace {

constexpr size_t kMaxShapesPerSection = 512;
constexpr const char* kEarlierFailure = "an earlier op failed";

}  // namespace

void SectionReplay::run(Execution& execution, Sizes sizes, StepObserver* observer) {
  const auto launch_steps = [&] {
    if (observer != nullptr) return observer->run_steps(execution, section_.begin, section_.end);
    execution.run(section_.begin, section_.end);
  };
  Found found = find_graph(execution, sizes);
  bool has_run = false;
  if (found.obstacle == nullptr && !found.cached->graph) {
    const CachedGraph wanted = *found.cached;
    const Execution on_fixed_addresses = with_fixed_addresses(execution, *wanted.staging);
    // Libraries create handles and plans for each thread, and doing that inside a capture would break it. So a new
    // thread runs the steps first. Others do not, since the temporaries would need memory beside the graphs' pool.
    has_run = wanted.thread != std::this_thread::get_id();
    if (has_run) launch_steps();
    found.obstacle = execution.failure() ? kEarlierFailure : capture(on_fixed_addresses, wanted);
    found.cached = &find_graph_entry(wanted.key);
  }
  const bool can_replay = found.obstacle == nullptr && observer == nullptr;
  if (!has_run && !(can_replay && replay_checked(execution, *found.shape, *found.cached))) launch_steps();
  if (observer != nullptr && found.obstacle != nullptr) explain(execution.plan(), found.obstacle, *observer);
}

/// A call's own obstacle says more than its section's.
void SectionReplay::explain(const Plan& plan, Obstacle obstacle, StepObserver& observer) const {
  for (size_t step = section_.begin; step < section_.end; ++step) {
    const auto* call = std::get_if<CallStep>(&plan.steps[step].action);
    const Obstacle own = call != nullptr ? call->routine->capture_obstacle() : nullptr;
    observer.note_uncaptured(step, own != nullptr ? own : obstacle);
  }
}

SectionReplay::Found SectionReplay::find_shape(const Execution& execution, Sizes sizes) {
  const Trace& trace = execution.trace();
  for (size_t step = section_.begin; step < section_.end && !trace.generators.empty(); ++step) {
    const auto* call = std::get_if<CallStep>(&execution.plan().steps[step].action);
    if (call == nullptr) continue;
    const Trace::Entry& entry = trace.entries[call->position];
    if (entry.call->is_random && trace.generators[entry.generator] != default_backing_generator())
      return {"an op in its section draws from a generator other than the default one"};
  }
  if (shapes_.size() > kMaxShapesPerSection) shapes_.clear();
  const auto [entry, is_new] =
      shapes_.try_emplace(Node::hash_of({static_cast<int64_t>(sizes.hash), trace.settings.code()}));
  if (is_new && !sizes.have_recurred) return {"the sizes, or the numbers passed to its section's builtins, are new"};
  return {nullptr, &entry->second};
}

SectionReplay::Found SectionReplay::find_graph(Execution& execution, Sizes sizes) {
  if (section_.obstacle != nullptr) return {section_.obstacle};
  if (!gpu_.can_capture()) return {"the allocator's cache is off"};
  if (failed_check_) return {"a graph of its section failed BRAID_CHECK"};
  if (execution.failure()) return {kEarlierFailure};
  const Found found = find_shape(execution, sizes);
  if (found.obstacle != nullptr) return found;
  Shape& shape = *found.shape;
  for (size_t k = shape.bytes.size(); k < section_.externals.size(); ++k)
    shape.bytes.push_back(windows_.length(section_.externals[k].buffer));
  if (!is_worth_places(section_, shape.bytes, shapes_.size(), ++shape.sightings))
    return {"its sizes have seldom recurred, and its steps take longer than their launches"};

  std::shared_ptr<std::vector<c10::Storage>> staging = shape.staging.lock();
  if (!staging) shape.staging = staging = std::make_shared<std::vector<c10::Storage>>(shape.bytes.size());
  key_.clear();
  try {
    place_outputs(execution, shape);
    for (size_t k = 0; k < section_.externals.size(); ++k) {
      const char* own = window_of(execution, section_.externals[k].buffer);
      c10::Storage& fixed = (*staging)[k];
      if (shape.watch.is_staged(k) && !fixed) fixed = target().allocate(shape.bytes[k]);
      key_.push_back(reinterpret_cast<int64_t>(fixed ? fixed.data() : own));
    }
  } catch (const c10::OutOfMemoryError&) {
    release_graphs(gpu_);
    return {"memory ran out"};
  }
  key_.push_back(shape.id);
  CachedGraph& cached = find_graph_entry(key_);
  cached.staging = std::move(staging);
  const bool was_seen = cached.sightings++ > 0;
  if (shape.watch.observe(c10::IntArrayRef(key_).slice(0, shape.bytes.size()), shape.bytes, was_seen,
                          section_.end - section_.begin)) {
    shape.placements = {};
  }
  if (!was_seen) {
    cached.thread = std::this_thread::get_id();
    return {"the addresses of its section's inputs and outputs are new"};
  }
  if (cached.graph) return {nullptr, &shape, &cached};
  if (retries_.must_wait()) return {failure_.c_str()};
  if (!budget_.allows(cached.sightings)) return {"its sizes and addresses recur too seldom"};
  return {nullptr, &shape, &cached};
}

/// Staged outputs get no placement. They need no fixed address, and one that the user keeps would occupy it for good.
void SectionReplay::place_outputs(Execution& execution, Shape& shape) const {
  std::vector<int64_t> bytes = shape.bytes;
  for (size_t k = 0; k < bytes.size(); ++k) {
    const Section::External& external = section_.externals[k];
    if (external.has_contents || external.is_placed_beforehand || shape.watch.is_staged(k)) bytes[k] = 0;
  }
  std::vector<c10::Storage> outputs = shape.placements.allocate(bytes);
  for (size_t k = 0; k < bytes.size(); ++k) {
    if (outputs[k]) execution.storage(section_.externals[k].buffer) = std::move(outputs[k]);
  }
}

char* SectionReplay::window_of(Execution& execution, int buffer) const {
  return static_cast<char*>(execution.ensure(buffer).mutable_data()) + windows_.start(buffer);
}

Execution SectionReplay::with_fixed_addresses(Execution& execution, const std::vector<c10::Storage>& staging) const {
  std::vector<c10::Storage> externals(execution.plan().buffers.size());
  for (size_t k = 0; k < staging.size(); ++k) {
    const int buffer = section_.externals[k].buffer;
    c10::Storage& storage = externals[buffer] = execution.storage(buffer);
    if (!staging[k]) continue;
    char* base = static_cast<char*>(staging[k].mutable_data()) - windows_.start(buffer);
    storage = {c10::Storage::use_byte_size_t(), storage.nbytes(), c10::DataPtr(base, storage.device())};
  }
  return execution.again_on(std::move(externals));
}

SectionReplay::Obstacle SectionReplay::capture(const Execution& execution, CachedGraph wanted) {
  try {
    wanted.graph = gpu_.capture(execution, section_);
    CachedGraph& cached = find_graph_entry(wanted.key);
    wanted.last_used = cached.last_used;
    cached = std::move(wanted);
    budget_.note_capture();
    ++stats().cuda_graphs_captured;
    return nullptr;
  } catch (const c10::OutOfMemoryError&) {
    release_graphs(gpu_);
    failure_ = "memory ran out while its section was captured";
  } catch (const std::exception& error) {
    const std::string_view message = error.what();
    if (dumping(DumpTopic::Fallback)) dump("capture failed", message);
    failure_ = c10::str("capturing its section failed: ", message.substr(0, message.find('\n')));
  }
  retries_.note_failure();
  return failure_.c_str();
}

bool SectionReplay::replay_checked(Execution& execution, const Shape& shape, CachedGraph& cached) {
  const auto run_graph = [&] { replay(execution, shape, cached); };
  budget_.note_replay();
  if (!is_checking() || cached.has_passed_check) {
    run_graph();
    return true;
  }
  const ReplayVerdict verdict = check_replay(execution, section_, run_graph);
  cached.has_passed_check = verdict == ReplayVerdict::Passed;
  failed_check_ = verdict == ReplayVerdict::Failed;
  return verdict != ReplayVerdict::NotRun;
}

void SectionReplay::replay(Execution& execution, const Shape& shape, const CachedGraph& cached) const {
  const ProfilerRange range("braid::replay");
  copy_staged(execution, shape, *cached.staging, /*inwards=*/true);
  cached.graph->replay();
  copy_staged(execution, shape, *cached.staging, /*inwards=*/false);
  execution.skip(section_.begin, section_.end);
  ++stats().cuda_graphs_replayed;
}

void SectionReplay::copy_staged(Execution& execution, const Shape& shape, const std::vector<c10::Storage>& staging,
                                bool inwards) const {
  for (size_t k = 0; k < staging.size(); ++k) {
    const Section::External& external = section_.externals[k];
    if (!staging[k] || !(inwards ? external.has_contents : external.is_written)) continue;
    void* own = window_of(execution, external.buffer);
    void* fixed = staging[k].mutable_data();
    gpu_.copy(inwards ? fixed : own, inwards ? own : fixed, shape.bytes[k]);
  }
}

}  // namespace braid
