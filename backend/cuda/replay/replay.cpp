#include "backend/cuda/replay/replay.h"

#include <ATen/core/functional.h>

#include <unordered_map>

#include "backend/check/checking.h"
#include "backend/cuda/replay/gpu.h"
#include "backend/cuda/replay/graph_cache.h"
#include "backend/cuda/replay/placements.h"
#include "backend/cuda/replay/replay_check.h"
#include "backend/cuda/replay/replay_policy.h"
#include "backend/cuda/replay/windows.h"
#include "backend/target/backing.h"
#include "backend/target/profiler_range.h"
#include "lowering/stats.h"

namespace braid {
namespace {

constexpr size_t kMaxShapesPerSection = 512;

/// Why no CUDA graph holds a section or a step, or null.
using Obstacle = const char*;

bool is_capturable(const CallStep& call) {
  const Obstacle obstacle = call.routine->capture_obstacle();
  if (obstacle != nullptr && dumping(DumpTopic::Fallback))
    dump("not captured", c10::str(call.routine->name(), ", since ", obstacle));
  return obstacle == nullptr;
}

/// A call's own obstacle says more than its section's.
void explain_obstacle(const Plan& plan, const Section& section, Obstacle obstacle, StepObserver& observer) {
  for (size_t step = section.begin; step < section.end; ++step) {
    const auto* call = std::get_if<CallStep>(&plan.steps[step].action);
    const Obstacle own = call != nullptr ? call->routine->capture_obstacle() : nullptr;
    observer.note_uncaptured(step, own != nullptr ? own : obstacle);
  }
}

/// One section with one set of sizes and builtin arguments.
struct Shape {
  std::vector<int64_t> key;
  int64_t id = next_id++;
  /// By external, the bytes that staging it would copy. Empty until the shape recurs.
  std::vector<int64_t> bytes;
  Placements placements;
  AddressWatch watch;
  /// It ends with the graphs that use it.
  std::weak_ptr<std::vector<c10::Storage>> staging;

  static inline int64_t next_id = 0;
};

struct SectionState {
  std::unordered_map<uint64_t, Shape> shapes;
  CaptureBudget budget;
  CaptureRetries retries;
  /// Why its latest capture failed.
  std::string failure;
  bool failed_check = false;
};

class ReplayingLauncher final : public Launcher {
 public:
  ReplayingLauncher(Gpu& gpu, const Plan& plan)
      : gpu_(gpu), sections_(split_into_sections(plan, is_capturable)), states_(sections_.size()) {}

  void run(Execution& execution, StepObserver* observer) override {
    execution.read_scalars_at(upload(execution.scalars()));
    const auto dims_hash = static_cast<int64_t>(windows_.find(execution.trace(), execution.plan()));
    for (size_t index = 0; index < sections_.size(); ++index) run_section(execution, index, dims_hash, observer);
  }

 private:
  /// Either an obstacle, or what was looked for.
  struct Found {
    Obstacle obstacle = nullptr;
    Shape* shape = nullptr;
    /// Valid until a step runs, since running out of memory empties the cache.
    CachedGraph* cached = nullptr;
  };

  void run_section(Execution& execution, size_t index, int64_t dims_hash, StepObserver* observer) {
    const Section& section = sections_[index];
    const auto launch_steps = [&] {
      if (observer != nullptr) return observer->run_steps(execution, section.begin, section.end);
      execution.run(section.begin, section.end);
    };
    Found found = find_graph(execution, index, dims_hash);
    if (found.obstacle != nullptr) {
      launch_steps();
    } else if (!found.cached->graph) {
      // Libraries keep their handles and plans for each thread, and making them would spoil a capture. So the steps
      // run first, which also gives the GPU work for as long as the capture takes.
      const CachedGraph wanted = *found.cached;
      const Execution on_fixed_addresses = with_fixed_addresses(execution, section, *wanted.staging);
      launch_steps();
      if (!execution.failure()) found.obstacle = capture(on_fixed_addresses, index, wanted);
    } else if (observer != nullptr || !replay_checked(execution, index, *found.shape, *found.cached)) {
      launch_steps();
    }
    if (observer != nullptr && found.obstacle != nullptr)
      explain_obstacle(execution.plan(), section, found.obstacle, *observer);
  }

  /// Scalars reach kernels through device memory, so a graph serves all their values.
  const int64_t* upload(const std::vector<int64_t>& scalars) {
    if (scalars.empty()) return nullptr;
    const size_t bytes = scalars.size() * sizeof(int64_t);
    if (!scalar_table_) scalar_table_ = target().allocate(static_cast<int64_t>(bytes));
    if (scalars != uploaded_) gpu_.copy(scalar_table_.mutable_data(), scalars.data(), bytes);
    uploaded_ = scalars;
    return static_cast<const int64_t*>(scalar_table_.data());
  }

  /// There is none the first time that it is seen: that run warms up the libraries, and most shapes never come back.
  Found find_shape(const Execution& execution, size_t index, int64_t dims_hash) {
    const Trace& trace = execution.trace();
    key_.assign({dims_hash, trace.settings.code()});
    for (size_t step = sections_[index].begin; step < sections_[index].end; ++step) {
      const auto* call = std::get_if<CallStep>(&execution.plan().steps[step].action);
      if (call == nullptr) continue;
      const Trace::Entry& entry = trace.entries[call->position];
      if (entry.call->is_random && trace.generators[entry.generator] != default_backing_generator())
        return {"an op in its section draws from a generator other than the default one"};
      key_.push_back(entry.call->id);
      std::ranges::copy(trace.scalars_of(entry), std::back_inserter(key_));
    }
    auto& shapes = states_[index].shapes;
    if (shapes.size() > kMaxShapesPerSection) shapes.clear();
    Shape& shape = shapes[Node::hash_of(key_)];
    if (shape.key == key_) return {nullptr, &shape};
    shape = {key_};
    return {"the sizes, or the numbers passed to its section's builtins, are new"};
  }

  /// The entry for this run of a section, if it has a graph or its sizes and addresses have recurred enough for one.
  Found find_graph(Execution& execution, size_t index, int64_t dims_hash) {
    const Section& section = sections_[index];
    SectionState& state = states_[index];
    if (!section.is_capturable) return {"its section has too few steps to gain from a graph"};
    if (!gpu_.can_capture()) return {"the allocator's cache is off"};
    if (state.failed_check) return {"a graph of its section failed BRAID_CHECK"};
    if (execution.failure()) return {"an earlier op failed"};
    const Found found = find_shape(execution, index, dims_hash);
    if (found.obstacle != nullptr) return found;
    Shape& shape = *found.shape;
    if (shape.bytes.empty()) shape.bytes = bytes_of_externals(execution, section);

    std::shared_ptr<std::vector<c10::Storage>> staging = shape.staging.lock();
    if (!staging) shape.staging = staging = std::make_shared<std::vector<c10::Storage>>(shape.bytes.size());
    key_.clear();
    try {
      place_outputs(execution, section, shape);
      for (size_t k = 0; k < section.externals.size(); ++k) {
        const char* own = window_of(execution, section.externals[k].buffer);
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
                            section.end - section.begin)) {
      shape.placements = {};
    }
    if (!was_seen) return {"the addresses of its section's inputs and outputs are new"};
    if (cached.graph) return {nullptr, &shape, &cached};
    if (state.retries.must_wait()) return {state.failure.c_str()};
    if (!state.budget.allows(cached.sightings)) return {"its sizes and addresses recur too seldom"};
    return {nullptr, &shape, &cached};
  }

  std::vector<int64_t> bytes_of_externals(const Execution& execution, const Section& section) const {
    const std::vector<int64_t> lengths = windows_.lengths(execution.trace(), execution.plan());
    return c10::fmap(section.externals, [&](const Section::External& external) {
      return external.buffer < std::ssize(lengths)
                 ? lengths[external.buffer]
                 : execution.plan().buffers[external.buffer].bytes.in(execution.values());
    });
  }

  /// A staged output needs no address of its own, and one that the user keeps would take another's place for good.
  static void place_outputs(Execution& execution, const Section& section, Shape& shape) {
    std::vector<int64_t> bytes = shape.bytes;
    for (size_t k = 0; k < bytes.size(); ++k) {
      if (section.externals[k].has_contents || shape.watch.is_staged(k)) bytes[k] = 0;
    }
    std::vector<c10::Storage> outputs = shape.placements.allocate(bytes);
    for (size_t k = 0; k < bytes.size(); ++k) {
      if (outputs[k]) execution.storage(section.externals[k].buffer) = std::move(outputs[k]);
    }
  }

  char* window_of(Execution& execution, int buffer) const {
    return static_cast<char*>(execution.ensure(buffer).mutable_data()) + windows_.start(buffer);
  }

  /// A run on the section's externals alone. Each staged one is replaced by a storage whose window is its fixed place.
  Execution with_fixed_addresses(Execution& execution, const Section& section,
                                 const std::vector<c10::Storage>& staging) const {
    std::vector<c10::Storage> externals(execution.plan().buffers.size());
    for (size_t k = 0; k < staging.size(); ++k) {
      const int buffer = section.externals[k].buffer;
      c10::Storage& storage = externals[buffer] = execution.storage(buffer);
      if (!staging[k]) continue;
      char* base = static_cast<char*>(staging[k].mutable_data()) - windows_.start(buffer);
      storage = {c10::Storage::use_byte_size_t(), storage.nbytes(), c10::DataPtr(base, storage.device())};
    }
    return execution.again_on(std::move(externals));
  }

  /// Returns why it failed, or null.
  Obstacle capture(const Execution& execution, size_t index, CachedGraph wanted) {
    SectionState& state = states_[index];
    try {
      wanted.graph = gpu_.capture(execution, sections_[index]);
      CachedGraph& cached = find_graph_entry(wanted.key);
      wanted.last_used = cached.last_used;
      cached = std::move(wanted);
      state.budget.note_capture();
      ++stats().cuda_graphs_captured;
      return nullptr;
    } catch (const c10::OutOfMemoryError&) {
      release_graphs(gpu_);
      state.failure = "memory ran out while its section was captured";
    } catch (const std::exception& error) {
      const std::string_view message = error.what();
      if (dumping(DumpTopic::Fallback)) dump("capture failed", message);
      state.failure = c10::str("capturing its section failed: ", message.substr(0, message.find('\n')));
    }
    state.retries.note_failure();
    return state.failure.c_str();
  }

  /// Returns false if the section has not run.
  bool replay_checked(Execution& execution, size_t index, const Shape& shape, CachedGraph& cached) {
    const auto run_graph = [&] { replay(execution, sections_[index], shape, cached); };
    states_[index].budget.note_replay();
    if (!is_checking() || cached.has_passed_check) {
      run_graph();
      return true;
    }
    const ReplayVerdict verdict = check_replay(execution, sections_[index], run_graph);
    cached.has_passed_check = verdict == ReplayVerdict::Passed;
    states_[index].failed_check = verdict == ReplayVerdict::Failed;
    return verdict != ReplayVerdict::NotRun;
  }

  void replay(Execution& execution, const Section& section, const Shape& shape, const CachedGraph& cached) const {
    const ProfilerRange range("braid::replay");
    copy_staged(execution, section, shape, *cached.staging, /*inwards=*/true);
    cached.graph->replay();
    copy_staged(execution, section, shape, *cached.staging, /*inwards=*/false);
    execution.skip(section.begin, section.end);
    ++stats().cuda_graphs_replayed;
  }

  void copy_staged(Execution& execution, const Section& section, const Shape& shape,
                   const std::vector<c10::Storage>& staging, bool inwards) const {
    for (size_t k = 0; k < staging.size(); ++k) {
      const Section::External& external = section.externals[k];
      if (!staging[k] || !(inwards ? external.has_contents : external.is_written)) continue;
      void* own = window_of(execution, external.buffer);
      void* fixed = staging[k].mutable_data();
      gpu_.copy(inwards ? fixed : own, inwards ? own : fixed, shape.bytes[k]);
    }
  }

  Gpu& gpu_;
  std::vector<Section> sections_;
  std::vector<SectionState> states_;
  Windows windows_;
  c10::Storage scalar_table_;
  std::vector<int64_t> uploaded_, key_;
};

}  // namespace

std::unique_ptr<Launcher> make_replaying_launcher(Gpu& gpu, const Plan& plan) {
  return std::make_unique<ReplayingLauncher>(gpu, plan);
}

}  // namespace braid
