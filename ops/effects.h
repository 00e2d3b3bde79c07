#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string_view>
#include <vector>

#include "ops/value_rules.h"

namespace braid {

constexpr const char* kUsesOtherLayout = "it takes or gives a sparse or nested tensor";

/// What an op does that its schema does not say.
struct Effects {
  /// Null unless it can never be deferred.
  const char* why_at_once = nullptr;
  /// Its sizes depend on data only when an index is a mask.
  bool masks_set_sizes = false;
  /// It draws from a generator, unless it has a dropout probability and that is zero.
  bool is_random = false;
  /// Its results other than tensors depend on metadata alone, and its host results belong on the device.
  bool is_attention = false;
  /// It takes host tensors beside device tensors, as indexing does.
  bool takes_host_tensors = false;
  /// Which values in its tensors it refuses, and which integers it gives. Null if that is not known.
  ValueCheck* checks = nullptr;
  RangeRule* range = nullptr;
  /// A CUDA graph can hold it: it never waits for the device.
  bool is_capturable = false;
  /// Its kernel gives what backward needs only if grad mode is on and an argument requires a gradient.
  bool asks_about_gradients = false;
  /// Arguments that it reads on the host, if it has dropout and no CUDA graph is being captured.
  std::vector<size_t> dropout_state_on_host;
  /// Arguments that it writes without saying so, when its `training` argument is true or absent.
  std::vector<size_t> unannounced_writes;
};

/// The name without its namespace and its mark of an in-place op, as "add" for "aten::add_".
std::string_view base_name_of(const c10::FunctionSchema& schema);

Effects effects_of(const c10::OperatorHandle& op);

}  // namespace braid
