#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>

/// Faster kernels for whole ATen ops. Unlike the implementations of heavy calls they work on tensors, so they also
/// serve immediate ops. They take the common forms of an op, and leave the rest to ATen.
namespace braid {

/// As Target::run_whole_op.
bool run_own_whole_op(const c10::OperatorHandle& op, torch::jit::Stack& stack);

/// Takes the op's arguments, and gives its results or declines. It raises only what ATen would.
using WholeOp = std::optional<torch::jit::Stack>(c10::ArrayRef<c10::IValue> arguments);

namespace whole {

// draws.cpp
WholeOp uniform, normal, exponential, multinomial;
// sorting.cpp
WholeOp sort;
// searching.cpp
WholeOp searchsorted, bucketize;
// small_matrices.cpp
WholeOp solve, inverse, determinant, log_determinant, cholesky, solve_triangular, cholesky_solve;
// counting.cpp
WholeOp bincount, histc, unique;
// fourier.cpp
WholeOp complex_transform, transform_from_real, transform_to_real;

}  // namespace whole

/// Whether it is a non-empty tensor in host memory whose bytes can be read as its values.
bool is_plain_array(const at::Tensor& tensor);
/// A plain array that is contiguous too.
bool is_contiguous_array(const at::Tensor& tensor);
bool has_floats_or_doubles(const at::Tensor& tensor);

/// As `at::empty_strided`, with the target's care for large blocks.
at::Tensor new_array(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype);
at::Tensor new_contiguous_array(c10::IntArrayRef sizes, c10::ScalarType dtype);

/// A contiguous tensor as `outer` blocks, each with `inner` interleaved lines of `length` elements along one dimension.
struct LinesAlong {
  /// Assumes: the tensor has that dimension.
  LinesAlong(const at::Tensor& tensor, int64_t dim);

  int64_t count() const { return outer * inner; }
  int64_t start_of(int64_t line) const { return line / inner * length * inner + line % inner; }

  int64_t length, outer, inner;
};

}  // namespace braid
