#pragma once

#include <c10/core/ScalarType.h>

#include "lowering/sym.h"

/// When ATen's libraries, MKL and oneDNN, are the better choice for a call that Braid's kernels could compute.
/// docs/internals/cpu.md says on which processors each choice was timed.
namespace braid {

/// Of one matrix of a batch.
bool is_product_for_aten(c10::ScalarType dtype, int64_t rows, int64_t depth, int64_t columns);
/// The opposite for every run of a plan, and for the transposed product too. Either answer is guarded, so a cache
/// that outgrows ATen gets another plan.
bool is_product_never_for_aten(c10::ScalarType dtype, Sym rows, Sym depth, Sym columns);
/// Whether a right factor with adjacent terms is read where it lies, once for every few rows. Either answer is guarded.
bool is_product_in_passes(c10::ScalarType dtype, Sym rows, Sym depth, Sym columns);
/// The sizes have no say, since the layouts of a plan count on the answer.
/// That is so unless it has few rows or columns, or is ATen's. A true answer is guarded.
bool is_product_the_same_at_any_strides(c10::ScalarType dtype, Sym rows, Sym depth, Sym columns);
bool is_convolution_for_aten(c10::ScalarType dtype, bool has_one_channel_in_a_group);
/// The rows are the queries of one head.
bool is_attention_for_aten(c10::ScalarType dtype, int64_t rows);
bool is_attention_never_for_aten(c10::ScalarType dtype, Sym rows);

}  // namespace braid
