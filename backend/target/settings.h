#pragma once

#include <ATen/Context.h>

#include <array>
#include <optional>

namespace braid {

/// False if the setting allows bfloat16 or TF32 instructions.
inline bool is_full(at::Float32Precision precision) {
  return precision == at::Float32Precision::NONE || precision == at::Float32Precision::IEEE;
}

/// PyTorch's global flags that change results, as they were when a trace was recorded.
struct Settings {
  static Settings current();
  /// The flags with which to run work that was recorded under these. All threads share the flags, so each is restored
  /// only if that costs other threads no precision and causes them no error. The default dtype is never restored.
  Settings safe_for_other_threads() const;
  /// Whether the process's flags are already those of `safe_for_other_threads`.
  bool are_current_for_process() const;
  /// Sets all the flags, except for the default dtype and the thread-local ones.
  void apply_to_process() const;
  /// The same number for the same settings only.
  int64_t code() const;
  /// The same for only the settings that a plan depends on. They choose its libraries and layouts, and where a bias is
  /// rounded.
  uint64_t code_for_plans() const;
  bool multiplies_in_tf32() const { return matmul_and_convolution[0] == at::Float32Precision::TF32 && !forbids_tf32; }
  bool operator==(const Settings&) const = default;

  c10::ScalarType default_dtype = c10::kFloat;
  std::array<at::Float32Precision, 2> matmul_and_convolution{};
  at::CuBLASReductionOption half_reduction{}, bfloat16_reduction{};
  /// These two belong to the thread. Gradients of linear algebra forbid TF32, whatever the flag above says.
  unsigned subnormals = 0;
  bool forbids_tf32 = false;
  bool half_accumulation = false;
  bool deterministic = false, warn_only = false;
  bool cudnn = false, cudnn_benchmark = false, cudnn_deterministic = false, onednn = false;
};

/// Restores a trace's settings while it runs, if the program has changed them since. Python's setters flush first, so
/// only a change made from C++ makes this alter a flag that other threads can see.
class SettingsScope {
 public:
  explicit SettingsScope(const Settings& recorded);
  SettingsScope(const SettingsScope&) = delete;
  SettingsScope& operator=(const SettingsScope&) = delete;
  ~SettingsScope();

 private:
  unsigned own_subnormals_;
  std::optional<at::NoTF32Guard> without_tf32_;
  std::optional<Settings> users_;
};

}  // namespace braid
