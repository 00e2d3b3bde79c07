#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <optional>
#include <string>

/// Whether two computations of a tensor agree. No fixed tolerance can say: a difference of nearly equal sums is all
/// rounding, and a comparison or an argmax turns one ulp into another answer. So where a fixed one is missed, the
/// reference is computed again with its inputs nudged, and each element may be off by a few times what that moves it.
namespace braid {

/// One such trial. It moves each element by about what rounding could, up or down at random. Trials come in pairs that
/// move every element in opposite ways, so that one of each pair crosses any threshold that is near.
class Nudge {
 public:
  explicit Nudge(int trial);

  /// A moved copy of a floating tensor. Any other is returned as it is.
  at::Tensor operator()(const at::Tensor& tensor);

 private:
  at::Generator generator_;
  double direction_;
};

/// A storage's first bytes, as a vector of real numbers or of integers.
at::Tensor elements_of(const c10::Storage& storage, int64_t bytes, c10::ScalarType dtype);

/// Says how two such vectors differ, unless rounding explains it. `uses_tf32` gives float32 the tolerance of float16.
std::optional<std::string> disagreement(const at::Tensor& actual, const at::Tensor& expected, bool uses_tf32,
                                        c10::function_ref<at::Tensor(Nudge&)> expected_when_nudged);

}  // namespace braid
