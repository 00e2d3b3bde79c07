#include "backend/cuda/replay.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include <unordered_map>

#include "backend/cuda/graph_cache.h"
#include "backend/explain_run.h"
#include "backend/generator.h"
#include "backend/profiler_range.h"
#include "backend/replay_policy.h"
#include "backend/target.h"
#include "lowering/stats.h"

namespace braid {
namespace {

constexpr size_t kMaxShapesPerSection = 512;

void copy_async(void* to, const void* from, size_t bytes) {
  C10_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, c10::cuda::getCurrentCUDAStream()));
}

/// Why no CUDA graph holds a section or a step, or null.
using Obstacle = const char*;

Obstacle obstacle_in(const Call& call) {
  if (!call.op->effects.is_capturable) return "it is not known to be safe in a CUDA graph";
  // A host tensor may be copied to the device, which a graph would replay from memory long freed.
  const auto is_on_host = [](const Argument& argument) { return argument.kind == Argument::Kind::HostTensor; };
  return std::ranges::any_of(call.arguments, is_on_host) ? "it takes a host tensor" : nullptr;
}

bool is_capturable(const Call& call) {
  const Obstacle obstacle = obstacle_in(call);
  if (obstacle != nullptr && dumping(DumpTopic::Fallback))
    dump("not captured", c10::str(call.op->name(), ", since ", obstacle));
  return obstacle == nullptr;
}

/// A builtin's own obstacle says more than its section's.
void explain_obstacle(const Execution& execution, const Section& section, Obstacle obstacle, ExplainedRun& explained) {
  for (size_t step = section.begin; step < section.end; ++step) {
    const auto* builtin = std::get_if<Builtin>(&execution.plan().steps[step].action);
    const Obstacle own = builtin != nullptr ? obstacle_in(*execution.trace().entries[builtin->position].call) : nullptr;
    explained.note_uncaptured(step, own != nullptr ? own : obstacle);
  }
}

/// One section with one set of sizes and builtin arguments.
struct Shape {
  std::vector<int64_t> key;
  int64_t id = next_id++;
  AddressWatch watch;
  std::vector<c10::Storage> staging;

  static inline int64_t next_id = 0;
};

class CudaPlan final : public ReplayState {
 public:
  explicit CudaPlan(const Execution& execution)
      : sections_(split_into_sections(
            execution.plan(),
            [&](const Builtin& builtin) { return is_capturable(*execution.trace().entries[builtin.position].call); })),
        shapes_(sections_.size()),
        failures_(sections_.size()) {}

  void run(Execution& execution, c10::IntArrayRef dims, ExplainedRun* explained) {
    upload_scalars(execution);
    const auto dims_hash = static_cast<int64_t>(Node::hash_of(dims));
    for (size_t k = 0; k < sections_.size(); ++k) {
      const Section& section = sections_[k];
      const Found found = find_graph(execution, k, dims_hash);
      if (explained != nullptr) {
        explained->run_steps(execution, section.begin, section.end);
        if (found.obstacle != nullptr) explain_obstacle(execution, section, found.obstacle, *explained);
      } else if (found.obstacle != nullptr) {
        execution.run(section.begin, section.end);
      } else {
        replay(execution, section, *found.shape, *found.graph);
      }
    }
  }

 private:
  /// Either an obstacle, or what was looked for.
  struct Found {
    Obstacle obstacle = nullptr;
    Shape* shape = nullptr;
    CachedGraph* graph = nullptr;
  };

  /// Scalars reach kernels through device memory, so a graph serves all their values.
  void upload_scalars(Execution& execution) {
    const std::vector<int64_t>& scalars = execution.scalars();
    if (scalars.empty()) return;
    const size_t bytes = scalars.size() * sizeof(int64_t);
    if (!scalar_table_) scalar_table_ = allocate_backing(static_cast<int64_t>(bytes));
    if (scalars != uploaded_) copy_async(scalar_table_.mutable_data(), scalars.data(), bytes);
    uploaded_ = scalars;
    execution.use_scalars_at(static_cast<const int64_t*>(scalar_table_.data()));
  }

  /// There is none the first time that it is seen: that run warms up the libraries, and most shapes never come back.
  Found find_shape(const Execution& execution, size_t index, int64_t dims_hash) {
    const Trace& trace = execution.trace();
    key_.assign({dims_hash, trace.settings.code()});
    for (size_t step = sections_[index].begin; step < sections_[index].end; ++step) {
      const auto* builtin = std::get_if<Builtin>(&execution.plan().steps[step].action);
      if (builtin == nullptr) continue;
      const Trace::Entry& entry = trace.entries[builtin->position];
      if (entry.call->is_random && trace.generators[entry.generator] != backing_generator(nullptr))
        return {"an op in its section draws from a generator other than the default one"};
      key_.push_back(entry.call->id);
      const bool is_last = builtin->position + 1 == std::ssize(trace.entries);
      key_.insert(
          key_.end(), trace.scalars.begin() + entry.first_scalar,
          is_last ? trace.scalars.end() : trace.scalars.begin() + trace.entries[builtin->position + 1].first_scalar);
    }
    auto& shapes = shapes_[index];
    if (shapes.size() > kMaxShapesPerSection) shapes.clear();
    Shape& shape = shapes[Node::hash_of(key_)];
    if (shape.key == key_) return {nullptr, &shape};
    shape = {key_};
    return {"the sizes, or the numbers passed to its section's builtins, are new"};
  }

  /// The graph for this run of a section, which is captured now if its sizes and addresses have recurred.
  Found find_graph(Execution& execution, size_t index, int64_t dims_hash) {
    const Section& section = sections_[index];
    if (!failures_[index].empty()) return {failures_[index].c_str()};
    if (!section.is_capturable) return {"its section has too few steps to gain from a graph"};
    if (execution.has_missing_values()) return {"an earlier op failed"};
    const Found found = find_shape(execution, index, dims_hash);
    if (found.obstacle != nullptr) return found;
    Shape& shape = *found.shape;
    std::vector<int64_t> bytes;
    key_.clear();
    try {
      for (size_t k = 0; k < section.externals.size(); ++k) {
        const c10::Storage& storage = execution.ensure(section.externals[k].buffer);
        bytes.push_back(static_cast<int64_t>(storage.nbytes()));
        if (shape.watch.is_staged(k) && !shape.staging[k]) shape.staging[k] = allocate_backing(bytes.back());
        key_.push_back(reinterpret_cast<int64_t>((shape.watch.is_staged(k) ? shape.staging[k] : storage).data()));
      }
    } catch (const c10::OutOfMemoryError&) {
      release_cuda_graphs();
      return {"memory ran out"};
    }
    key_.push_back(shape.id);
    CachedGraph& cached = find_cuda_graph(key_);
    const bool was_seen = std::exchange(cached.was_seen, true);
    if (shape.watch.observe(c10::IntArrayRef(key_).slice(0, bytes.size()), bytes, was_seen))
      shape.staging.resize(bytes.size());
    if (!was_seen) return {"the addresses of its section's inputs and outputs are new"};
    if (cached.graph) return {nullptr, &shape, &cached};

    exchange_staged(execution, section, shape);
    failures_[index] = capture(execution, section, cached);
    exchange_staged(execution, section, shape);
    return cached.graph ? Found{nullptr, &shape, &cached} : Found{failures_[index].c_str()};
  }

  static void replay(Execution& execution, const Section& section, Shape& shape, const CachedGraph& cached) {
    const ProfilerRange range("braid::replay");
    copy_staged(execution, section, shape, /*inwards=*/true);
    cached.replay();
    copy_staged(execution, section, shape, /*inwards=*/false);
    for (size_t step = section.begin; step < section.end; ++step) {
      for (const int buffer : execution.plan().steps[step].releases) execution.storage(buffer) = {};
    }
    ++stats().cuda_graphs_replayed;
  }

  static void exchange_staged(Execution& execution, const Section& section, Shape& shape) {
    for (size_t k = 0; k < shape.staging.size(); ++k) {
      if (shape.staging[k]) std::swap(shape.staging[k], execution.storage(section.externals[k].buffer));
    }
  }

  static void copy_staged(Execution& execution, const Section& section, Shape& shape, bool inwards) {
    for (size_t k = 0; k < shape.staging.size(); ++k) {
      const Section::External& external = section.externals[k];
      if (!shape.staging[k] || !(inwards ? external.has_contents : external.is_written)) continue;
      const c10::Storage& own = execution.storage(external.buffer);
      const c10::Storage& fixed = shape.staging[k];
      copy_async((inwards ? fixed : own).mutable_data(), (inwards ? own : fixed).data(),
                 std::min(own.nbytes(), fixed.nbytes()));
    }
  }

  /// Returns what went wrong, if anything. Capturing runs nothing, so after a failure the section can simply be run.
  static std::string capture(Execution& execution, const Section& section, CachedGraph& cached) {
    std::vector<bool> is_external(execution.plan().buffers.size());
    for (const Section::External& external : section.externals) is_external[external.buffer] = true;
    const c10::ArrayRef<PlanStep> steps =
        c10::ArrayRef(execution.plan().steps).slice(section.begin, section.end - section.begin);
    const auto release_temporaries = [&](const PlanStep& step) {
      for (const int buffer : step.releases) {
        if (!is_external[buffer]) execution.storage(buffer) = {};
      }
    };
    const DefaultGeneratorScope generator;
    std::string failure = "capturing its section failed";
    const bool captured = cached.capture([&] {
      for (const PlanStep& step : steps) {
        try {
          execution.run_step(step);
        } catch (const std::exception& error) {
          const std::string_view message = error.what();
          failure += c10::str(": ", message.substr(0, message.find('\n')));
          throw;
        }
        release_temporaries(step);
      }
    });
    std::ranges::for_each(steps, release_temporaries);
    return captured ? "" : failure;
  }

  std::vector<Section> sections_;
  std::vector<std::unordered_map<uint64_t, Shape>> shapes_;
  /// By section, why its capture failed. It is not tried again.
  std::vector<std::string> failures_;
  c10::Storage scalar_table_;
  std::vector<int64_t> uploaded_, key_;
};

}  // namespace

void run_on_cuda(Execution& execution, std::unique_ptr<ReplayState>& state, c10::IntArrayRef dims,
                 ExplainedRun* explained) {
  if (!state) state = std::make_unique<CudaPlan>(execution);
  static_cast<CudaPlan&>(*state).run(execution, dims, explained);
}

}  // namespace braid
