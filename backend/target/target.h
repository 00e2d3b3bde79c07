#pragma once

#include <ATen/Context.h>
#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Event.h>
#include <c10/core/Storage.h>
#include <c10/util/FunctionRef.h>

#include <map>
#include <memory>
#include <optional>

namespace c10 {
class OperatorHandle;
}

namespace braid {

// From the layers above, which only the targets themselves need whole.
class Implementations;
class Launcher;
struct Plan;
struct Rewrites;
struct Settings;
struct Sweeper;

/// The time at which the backing device reaches some point of its work.
class Moment {
 public:
  virtual ~Moment() = default;
  /// Assumes: both are of one target, and the device has reached them.
  virtual double seconds_since(const Moment& earlier) const = 0;
  virtual bool is_reached() const { return true; }
  virtual void await() const {}
};

/// What torch.autocast does with an op.
enum class AutocastPolicy : uint8_t {
  LowerPrecision,
  Float32,
  Float32Result,
  Promote,
  Banned,
  // The backing device has no rule for the ops with these two. Its kernels for them call other ops that have one.
  /// The op's kernel works on any device, so it runs on braid tensors, with autocast on.
  PartByPart,
  /// An LSTM without projections is one op of oneDNN's, which runs in lower precision.
  WholeLstm,
};

/// The backing device, which does the work of the braid device: the CPU, or one GPU. All that differs between the two
/// is here, so that nothing else asks which it is. backend/cpu/ and backend/cuda/ have one each.
class Target {
 public:
  struct Traits {
    c10::DeviceType device_type;
    /// Work goes on after the call that launched it has returned. So a trace is cut into segments, to keep the device
    /// busy; a run has nothing to gain from a pause; plans take turns, since they share one stream and its workspaces;
    /// and memory goes straight back to an allocator that has a cache of its own.
    bool is_asynchronous;
    /// Eager raises for a bad index or divisor, where a GPU asserts later. So an op is deferred only if it is shown to
    /// accept its values.
    bool raises_for_bad_values;
    /// The host draws from the same generators whenever it likes, so a draw cannot be deferred.
    bool shares_generators;
    /// The backend whose flags set the precision of float32 products.
    at::Float32Backend precision_backend;

    // The paths that eager's composite ops take on this device.
    bool rolls_into_contiguous;
    bool group_norm_takes_channels_last;
    /// Dropout is native_dropout, which has a kernel of its own.
    bool has_dropout_kernel;
    /// "Flash" means _scaled_dot_product_flash_attention, and not the op that ends in _for_cpu.
    bool has_gpu_flash_attention;
  };

  explicit Target(const Traits& given) : traits(given) {}
  virtual ~Target() = default;

  const Traits traits;

  // The device.
  virtual c10::Device device() const = 0;
  virtual c10::DeviceIndex device_count() const = 0;
  /// Makes device() this thread's current one, for libraries that look there.
  virtual void select_device() const {}
  /// It cannot be used in this process, which is a forked child.
  virtual bool is_in_bad_fork() const { return false; }
  /// By name without overload. An op that has an autocast kernel on the device and is not listed runs in float32.
  virtual std::map<std::string, AutocastPolicy> autocast_policies() const = 0;

  // Memory.
  virtual c10::Allocator* allocator() const = 0;
  virtual c10::Storage allocate(int64_t bytes) const = 0;
  /// Gives back what launchers hold between runs.
  virtual void release_launcher_memory() {}
  /// That, and the allocator's cache.
  virtual void empty_cache(c10::MempoolId_t /*pool*/) {}
  virtual c10::CachingDeviceAllocator::DeviceStats memory_statistics() const = 0;
  virtual void reset_peak_statistics() = 0;
  virtual void reset_accumulated_statistics() {}
  virtual std::pair<size_t, size_t> free_and_total_bytes() const = 0;
  virtual c10::Allocator* pinned_allocator() const = 0;
  virtual bool is_pinned(const void* host_address) const = 0;
  /// Lets torch.accelerator's functions for pinned memory reach it.
  virtual void register_host_allocator() const {}

  // The order of work.
  /// The one stream to which all work on backing tensors goes, if the device has streams.
  virtual std::optional<c10::Stream> stream() const { return std::nullopt; }
  /// Waits for that stream and for the side stream.
  virtual void synchronize() const {}
  /// Waits for all the device's streams, such as NCCL's too.
  virtual void synchronize_device() const {}
  /// For work that may touch the program's own device tensors as well as backing ones. It runs on stream(), but is
  /// ordered with the caller's current stream as it would be in eager.
  virtual void run_in_callers_order(c10::function_ref<void()> work) const { work(); }
  /// Launches work on a second stream, after all that is on the first. Nothing waits for the event that it returns
  /// until `join_side_stream`. Assumes: the device has streams.
  virtual c10::Event run_on_side_stream(c10::function_ref<void()> /*work*/) const { TORCH_INTERNAL_ASSERT(false); }
  virtual void join_side_stream() const {}
  /// After the work that has been launched so far, on either stream.
  virtual std::unique_ptr<Moment> now() const = 0;

  // Random numbers.
  virtual at::Generator new_generator() const = 0;
  /// What stands behind Braid's default generator. It is asked for once.
  virtual at::Generator default_generator() const = 0;
  /// Draws a dense mask of bools as `bernoulli_` does.
  virtual void flip_coins(const at::Tensor& mask, double probability, const at::Generator& generator) const {
    mask.bernoulli_(probability, generator);
  }
  /// Whether its seed or state has been set since this was last called. cuDNN's recurrent layers then take a new seed.
  virtual bool was_seeded_again(const at::Generator& /*generator*/) const { return false; }
  /// For work that takes no generator and must draw from this one.
  virtual void with_generator(const at::Generator& generator, c10::function_ref<void()> work) const = 0;

  // Kernels of its own, for plans and for ops that run at once.
  /// Does what `op.callBoxed(stack)` does, on backing tensors. Returns false, having changed nothing, to leave the call
  /// to ATen.
  virtual bool run_whole_op(const c10::OperatorHandle& /*op*/, torch::jit::Stack& /*stack*/) const { return false; }
  /// Null if recurrent layers are recorded step by step.
  virtual const Sweeper* sweeper() const { return nullptr; }

  // Plans.
  /// The implementations that compute heavy calls in ATen's place, and the rewrites that adapt a plan to them. A plan
  /// must be right under any settings with the same Settings::code_for_plans.
  virtual Implementations implementations(const Settings& settings) const = 0;
  virtual Rewrites rewrites(const Settings& settings) const = 0;
  /// Null if the plan's steps are simply run in order.
  virtual std::unique_ptr<Launcher> make_launcher(const Plan& plan) = 0;
};

namespace detail {
inline Target* current_target = nullptr;
}

inline Target& target() { return *detail::current_target; }
/// Called when the library loads. The tests also install a target that differs only in how plans run, and then drop
/// every plan.
inline void use_target(Target& chosen) { detail::current_target = &chosen; }

}  // namespace braid
