#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <optional>
#include <string>

/// Decides whether two computations of a tensor agree. A fixed tolerance is not enough: a difference of nearly equal
/// sums is all rounding error, and a comparison or an argmax turns one ulp into another answer. So where the fixed
/// tolerance is missed, the reference is computed again with slightly perturbed inputs, and each element's allowed
/// error grows by a few times the change that this causes.
namespace braid {

/// One such perturbation. It moves each element up or down at random, by about one rounding error. Trials come in pairs
/// that move every element in opposite directions, so that one of each pair crosses any threshold that is near.
class Nudge {
 public:
  explicit Nudge(int trial);

  /// A perturbed copy of a floating-point tensor. Any other is returned as it is.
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
