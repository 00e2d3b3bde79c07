// The bodies of VectorKernels. The including file defines Floats, Ints, Words, Mask and the few operations on them. A
// masked load gives 0 in the other lanes, and does not touch their memory.

constexpr int64_t kPanelColumns = kPanelVectors * kLanes;
/// For __builtin_prefetch, which may be given any address.
constexpr int kIntoSecondLevel = 2;

int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
Ints are_first(int64_t count) { return lane_numbers() < static_cast<int32_t>(least(count, kLanes)); }
Mask first_lanes(int64_t count) { return mask_of(are_first(count)); }

/// These two take a whole vector if that many floats are left. With AVX2, a masked store is slow.
Floats load_up_to(const float* from, int64_t count) {
  return count >= kLanes ? load(from) : load(from, first_lanes(count));
}
void store_up_to(float* to, Floats values, int64_t count) {
  if (count >= kLanes) return store(to, values);
  store(to, values, first_lanes(count));
}

float sum_of_lanes(Floats values) {
  const __m256 eight = folded_to_eight(values);
  const __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
  const __m128 two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}

#include "backend/cpu/vector/coins.inc"
#include "backend/cpu/vector/depthwise.inc"
#include "backend/cpu/vector/moves.inc"
#include "backend/cpu/vector/products.inc"
#include "backend/cpu/vector/rows.inc"
#include "backend/cpu/vector/softmax.inc"
// It builds on the others.
#include "backend/cpu/vector/few_rows.inc"

consteval VectorKernels kernels_named(const char* name, VectorKernels::Multiply multiply_pairs) {
  return {.name = name,
          .lanes = kLanes,
          .panel_columns = kPanelColumns,
          .multiply = multiply<multiply_add>,
          .multiply_pairs = multiply_pairs,
          .pack_rows = pack_rows,
          .pair_rows = pair_rows,
          .add_few_rows = add_few_rows<float>,
          .add_few_narrow_rows = add_few_rows<Bfloat16>,
          .move = move<float, float>,
          .widen = move<Bfloat16, float>,
          .narrow = move<float, Bfloat16>,
          .move_narrow = move<Bfloat16, Bfloat16>,
          .sum_over_taps = sum_over_taps,
          .sum_over_pixels = sum_over_pixels,
          .softmax = softmax,
          .repeat_softmax = repeat_softmax,
          .softmax_gradient = softmax_gradient,
          .dot = dot,
          .continue_twister = continue_twister,
          .flip_coins = flip_coins,
          .add_rows = add_rows,
          .skip_unless_beyond = skip_unless_beyond};
}
