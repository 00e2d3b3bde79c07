#pragma once

#include <array>
#include <string_view>

#include "ops/value_rules.h"

namespace braid {

/// The kinds of heavy calls.
enum class Computes : uint8_t {
  Other,
  Product,
  Int4Product,
  Convolution,
  ConvolutionGradients,
  Attention,
  AttentionGradients,
  ScatterOfSlices,
  ScatterOfElements,
  ScatterByList,
  EmbeddingGradient,
  Selection,
  Distances,
  DistanceGradients,
};

/// What the rows of ops/braid_native_functions.yaml say of all the overloads of one name. scripts/generate_facts.py
/// reads the kinds above and the flags below from this file.
struct OpFacts {
  struct Renamed {
    std::string_view role, argument;
  };
  static constexpr size_t kMostRenamed = 3;

  bool is_attention() const { return computes == Computes::Attention || computes == Computes::AttentionGradients; }

  /// Without its namespace.
  std::string_view name = {};
  /// Which values in its tensors it refuses, and which integers it gives. Null if that is not known.
  ValueCheck* checks = nullptr;
  RangeRule* range = nullptr;
  /// Null unless it can never be deferred.
  const char* why_at_once = nullptr;
  Computes computes = Computes::Other;
  std::array<Renamed, kMostRenamed> names = {};

  /// A CUDA graph can hold it: it never waits for the device. Fusible and pointwise ops need not say so.
  bool is_capturable = false;
  /// The exception among fusible ops: a form that is left to its builtin may wait for the device.
  bool builtin_may_wait = false;
  /// It works along its `dim`, and takes each index of the other dimensions on its own.
  bool is_rowwise = false;
  /// Its `out=` overload writes there directly, as those of pointwise ops do. Most others compute elsewhere and copy.
  bool fills_out = false;
  /// The same for pooling and upsampling, which have an argument for each result.
  bool fills_out_by_windows = false;
  /// Its in-place form has written nothing when memory runs out, so it can be tried again.
  bool allocates_before_writing = false;
  /// On a GPU its generated kernel matches its builtin bit for bit, except in float64. It is basic arithmetic, or one
  /// function of CUDA's math library.
  bool matches_its_builtin = false;
  /// On the CPU, ATen's kernels for channels-last and for contiguous images differ in their last bits.
  bool rounds_by_layout = false;
  /// Its sizes depend on data only when an index is a mask.
  bool masks_set_sizes = false;
  /// It takes host tensors beside device tensors, as indexing does.
  bool takes_host_tensors = false;
  /// Its kernel gives what backward needs only if grad mode is on and an argument requires a gradient.
  bool asks_about_gradients = false;
  /// It writes `running_mean` and `running_var` without saying so, when `training` is true or absent.
  bool writes_running_statistics = false;
  /// It reads `philox_seed` and `philox_offset` on the host, if it has dropout and no CUDA graph is being captured.
  bool reads_dropout_state_on_host = false;
  /// It is tagged as random, but only repeats its forward op's draws.
  bool repeats_draws = false;
  /// It is a composite whose parts cannot run on braid tensors.
  bool is_taken_whole = false;
  /// It belongs to one device or library, so no archive may hold it.
  bool is_of_one_device = false;
};

/// Takes a name with its namespace. One that no row has gets the defaults.
const OpFacts& facts_of(std::string_view name);

}  // namespace braid
