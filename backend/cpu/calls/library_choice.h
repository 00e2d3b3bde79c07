#pragma once

#include <c10/core/ScalarType.h>

#include "lowering/sym.h"

/// When ATen's libraries, MKL and oneDNN, are the better choice for a call that Braid's kernels could compute.
/// docs/internals/cpu.md says on which processors each choice was timed.
namespace braid {

/// The sizes are those of one matrix of a batch.
bool is_product_for_aten(c10::ScalarType dtype, int64_t rows, int64_t depth, int64_t columns);
/// Whether Braid's kernels take the product, or its transpose, in every run of a plan. Both answers are guarded, so a
/// KV cache that grows past ATen's range gets a new plan.
bool is_product_never_for_aten(c10::ScalarType dtype, Sym rows, Sym depth, Sym columns);
/// Whether a right factor that is contiguous along K is read unpacked, in one pass for every few rows. Both answers are
/// guarded.
bool is_product_in_passes(c10::ScalarType dtype, Sym rows, Sym depth, Sym columns);
/// Whether the product's bits are independent of its strides, so that a pass may change those. That holds unless it has
/// few rows or columns, or goes to ATen. A true answer is guarded.
bool is_product_the_same_at_any_strides(c10::ScalarType dtype, Sym rows, Sym depth, Sym columns);
bool is_convolution_for_aten(c10::ScalarType dtype, bool has_one_channel_in_a_group);
/// The rows are the queries of one head.
bool is_attention_for_aten(c10::ScalarType dtype, int64_t rows);
bool is_attention_never_for_aten(c10::ScalarType dtype, Sym rows);

}  // namespace braid
