#pragma once

#include <ATen/Context.h>

#include <array>
#include <optional>

namespace braid {

/// PyTorch's global flags that change results. A trace runs under those that were set when it was recorded.
struct Settings {
  static Settings current();
  void apply() const;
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

/// Puts a trace's settings back for as long as it runs, if the user has changed them since.
class SettingsScope {
 public:
  explicit SettingsScope(const Settings& recorded);
  SettingsScope(const SettingsScope&) = delete;
  SettingsScope& operator=(const SettingsScope&) = delete;
  ~SettingsScope();

 private:
  std::optional<Settings> users_;
};

}  // namespace braid
