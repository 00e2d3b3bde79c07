#pragma once

#include <ATen/Context.h>

#include <array>
#include <optional>

namespace braid {

/// PyTorch's global flags that change results. A trace runs under those that were set when it was recorded.
struct Settings {
  static Settings current();
  /// Whether the flags that all threads share are these.
  bool are_current_for_process() const;
  void apply_to_process() const;
  /// The same number for the same settings only.
  int64_t code() const;
  bool operator==(const Settings&) const = default;

  c10::ScalarType default_dtype = c10::kFloat;
  std::array<at::Float32Precision, 2> matmul_and_convolution{};
  at::CuBLASReductionOption half_reduction{}, bfloat16_reduction{};
  /// This one belongs to the thread.
  unsigned subnormals = 0;
  bool half_accumulation = false;
  bool deterministic = false, warn_only = false;
  bool cudnn = false, cudnn_benchmark = false, cudnn_deterministic = false, onednn = false;
};

/// Puts a trace's settings back for as long as it runs, if the program has changed them since. Python's setters run the
/// pending work first, so only a change from C++ leads to one here that other threads could see.
class SettingsScope {
 public:
  explicit SettingsScope(const Settings& recorded);
  SettingsScope(const SettingsScope&) = delete;
  SettingsScope& operator=(const SettingsScope&) = delete;
  ~SettingsScope();

 private:
  unsigned own_subnormals_;
  std::optional<Settings> users_;
};

}  // namespace braid
