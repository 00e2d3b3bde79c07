#pragma once

#include "backend/target/target.h"

namespace braid {

/// The host itself. The tests derive from it a target that runs plans as a GPU does.
class CpuTarget : public Target {
 public:
  static constexpr Traits kTraits{.device_type = c10::kCPU,
                                  .is_asynchronous = false,
                                  .raises_for_bad_values = true,
                                  .shares_generators = true,
                                  .precision_backend = at::Float32Backend::MKLDNN,
                                  .rolls_into_contiguous = false,
                                  .group_norm_takes_channels_last = true,
                                  .has_dropout_kernel = false,
                                  .has_gpu_flash_attention = false};

  explicit CpuTarget(const Traits& given = kTraits) : Target(given) {}

  c10::Device device() const override { return c10::kCPU; }
  c10::DeviceIndex device_count() const override { return 1; }
  std::map<std::string, AutocastPolicy> autocast_policies() const override;

  c10::Allocator* allocator() const override;
  c10::Storage allocate(int64_t bytes) const override;
  /// The bytes of all braid storages, computed or not.
  c10::CachingDeviceAllocator::DeviceStats memory_statistics() const override;
  void reset_peak_statistics() override;
  std::pair<size_t, size_t> free_and_total_bytes() const override;
  c10::Allocator* pinned_allocator() const override;
  bool is_pinned(const void* host_address) const override;

  std::unique_ptr<Moment> now() const override;

  at::Generator new_generator() const override;
  /// The host's own, so that a script draws one sequence of numbers, as it does with "cpu".
  at::Generator default_generator() const override;
  void flip_coins(const at::Tensor& mask, double probability, const at::Generator& generator) const override;
  /// Such work draws from the default generator by itself.
  void with_generator(const at::Generator& /*generator*/, c10::function_ref<void()> work) const override { work(); }

  bool run_whole_op(const c10::OperatorHandle& op, torch::jit::Stack& stack) const override;
  const Sweeper* sweeper() const override;

  Implementations implementations(const Settings& settings) const override;
  Rewrites rewrites(const Settings& settings) const override;
  std::unique_ptr<Launcher> make_launcher(const Plan& plan) override;
};

}  // namespace braid
