#pragma once

#include <c10/core/ScalarType.h>

/// When ATen's libraries, MKL and oneDNN, are the better choice for a call that Braid's kernels could compute.
/// docs/cpu.md says on which processors each choice was timed.
namespace braid {

/// Of one matrix of a batch.
bool is_product_for_aten(c10::ScalarType dtype, int64_t rows, int64_t depth, int64_t columns);
/// The sizes have no say, since the layouts of a plan count on the answer.
bool is_convolution_for_aten(c10::ScalarType dtype, bool has_one_channel_in_a_group);
/// The rows are the queries that share a head of keys.
bool is_attention_for_aten(c10::ScalarType dtype, int64_t rows);

}  // namespace braid
