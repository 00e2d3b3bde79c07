// The bodies of VectorKernels, on whole registers of the vector library. The including file names that `simd`.

using Floats = simd::Register<float>;
using Ints = simd::Register<int32_t>;
using Words = simd::Register<uint32_t>;
using Mask = simd::WordMask;

constexpr int kLanes = simd::kLanesOf<Floats>;
constexpr int64_t kPanelColumns = kPanelVectors * kLanes;
/// For __builtin_prefetch, which may be given any address.
constexpr int kIntoSecondLevel = 2;

int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
Ints are_first(int64_t count) { return simd::iota<Ints>() < static_cast<int32_t>(least(count, kLanes)); }
Mask first_lanes(int64_t count) { return simd::first_words(static_cast<int>(least(count, kLanes))); }

Floats broadcast(float value) { return simd::splat<Floats>(value); }
Floats multiply_add(Floats a, Floats b, Floats sum) { return simd::op_fma(a, b, sum); }
Floats load(const float* from) { return simd::load_raw<Floats>(from); }
Floats load(const float* from, Mask mask) { return simd::native_load_masked<Floats>(from, mask); }
void store(float* to, Floats values) { simd::store_adjacent(to, values, kLanes); }
void store(float* to, Floats values, Mask mask) { simd::native_store_masked(to, values, mask); }

/// These two take a whole vector if that many floats are left. With AVX2, a masked store is slow.
Floats load_up_to(const float* from, int64_t count) {
  return count >= kLanes ? load(from) : load(from, first_lanes(count));
}
void store_up_to(float* to, Floats values, int64_t count) {
  if (count >= kLanes) return store(to, values);
  store(to, values, first_lanes(count));
}

float sum_of_lanes(Floats values) { return simd::fold_lanes<simd::fold_add>(values); }

/// The library's name for each type of element.
const float* in_library(const float* elements) { return elements; }
float* in_library(float* elements) { return elements; }
const simd::bfloat16* in_library(const Bfloat16* elements) { return reinterpret_cast<const simd::bfloat16*>(elements); }
simd::bfloat16* in_library(Bfloat16* elements) { return reinterpret_cast<simd::bfloat16*>(elements); }

template <class Number>
Strided<Number> typed(Untyped elements) {
  return {static_cast<Number*>(elements.data), elements.row_stride, elements.column_stride};
}

#include "backend/cpu/vector/depthwise.inc"
#include "backend/cpu/vector/double_products.inc"
#include "backend/cpu/vector/moves.inc"
#include "backend/cpu/vector/products.inc"
#include "backend/cpu/vector/rows.inc"
#include "backend/cpu/vector/small_matrices.inc"
#include "backend/cpu/vector/small_products.inc"
#include "backend/cpu/vector/softmax.inc"
#include "backend/cpu/vector/twister.inc"
// These build on the others.
#include "backend/cpu/vector/cells.inc"
#include "backend/cpu/vector/few_rows.inc"
#include "backend/cpu/vector/int4_blocks.inc"
#include "backend/cpu/vector/planes.inc"

consteval VectorKernels kernels_named(const char* name, VectorKernels::Multiply multiply_pairs) {
  return {.name = name,
          .lanes = kLanes,
          .panel_columns = kPanelColumns,
          .multiply = multiply<multiply_add>,
          .multiply_pairs = multiply_pairs,
          .pack_rows = pack_rows,
          .pair_rows = pair_rows,
          .pack_doubles = pack_doubles,
          .multiply_doubles = multiply_doubles,
          .add_few_rows = {add_few_rows<float>, add_few_rows<Bfloat16>},
          .dot_widened_bytes = dot_bytes<int16_t>,
          .dot_bytes = dot_bytes<int8_t>,
          .unpack_int4 = unpack_int4,
          .multiply_int4 = multiply_int4,
          .convert = {{convert<float, float>, convert<float, Bfloat16>},
                      {convert<Bfloat16, float>, convert<Bfloat16, Bfloat16>}},
          .move = move<float, float>,
          .sum_over_taps = sum_over_taps,
          .sum_along_line = sum_along_line,
          .sum_over_pixels = sum_over_pixels,
          .sum_in_plane = sum_in_plane,
          .continue_softmax = continue_softmax,
          .scale_row = scale_row,
          .repeat_softmax = repeat_softmax,
          .softmax_gradient = softmax_gradient,
          .dot = dot,
          .continue_twister = continue_twister,
          .flip_coins = flip_coins,
          .uniform_floats = uniform_floats,
          .uniform_doubles = uniform_doubles,
          .cells = {{advance_lstm, lstm_gradients},
                    {advance_gru, gru_gradients},
                    {advance_plain_cell<false>, plain_cell_gradients<false>},
                    {advance_plain_cell<true>, plain_cell_gradients<true>}},
          .small_floats = {multiply_small<float>, solve_small<float>, cholesky_small<float>, substitute_small<float>},
          .small_doubles = {multiply_small<double>, solve_small<double>, cholesky_small<double>,
                            substitute_small<double>},
          .add_two_rows = add_two_rows,
          .add_rows = add_rows,
          .skip_unless_beyond = skip_unless_beyond};
}
