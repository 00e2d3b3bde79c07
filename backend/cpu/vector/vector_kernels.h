#pragma once

#include <cstdint>

#include "lowering/codegen/cpu/vector/few_rows.h"

/// The microkernels of the CPU target, compiled once for each instruction set. They include no library but Braid's own
/// SIMD library, because the linker could choose the AVX-512 copy of an inline function for all its callers.
namespace braid {

constexpr int64_t kLineBytes = 64, kLineFloats = 16;
/// The rows of sums that a product holds in registers.
constexpr int64_t kTileRows = 6;
/// To keep its rounding error within eager's, `multiply` sums at most this many words along K before it adds them to
/// the running total.
constexpr int64_t kLongestSum = 192;
/// The most rows that `add_few_rows` takes. Its rows of sums must be padded to a multiple of kFewRowsColumnStep.
constexpr int64_t kMostFewRows = 4, kFewRowsColumnStep = 32;

/// The size of the Mersenne Twister's state, and how many bits of two random words decide one Bernoulli sample.
constexpr int64_t kTwisterWords = 624;
constexpr int kCoinBits = 53;

struct Bfloat16 {
  uint16_t bits;
};

/// The types of elements that the kernels read and write. Tables of kernels are in this order.
enum class Format : uint8_t { Float32, Bfloat16 };
constexpr int kFormats = 2;

/// Elements of any format, with strides that count them.
struct Untyped {
  void* data;
  int64_t row_stride, column_stride;
};

template <class Number>
struct Strided {
  Number* data = nullptr;
  int64_t row_stride = 0, column_stride = 0;

  /// Always inlined, for the reason above.
  [[gnu::always_inline]] Strided from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  [[gnu::always_inline]] Strided transposed() const { return {data, column_stride, row_stride}; }
};
using Source = Strided<const float>;
using Destination = Strided<float>;

/// The left factor of a product, read where it lies. Term k of row i is the *word* at `data + rows[i] + terms[k]`, in
/// bytes: a float, or a pair of bfloat16. `rows` has kTileRows more entries, which say what to fetch next.
struct LeftFactor {
  const char* data;
  const int64_t* rows;
  const int64_t* terms;
};

/// Memory that a product brings into the cache, a few lines at a time, while it computes: runs of bytes, evenly spaced.
struct Lookahead {
  /// How often it fetches `lines_at_once` lines.
  static constexpr int64_t kTermsBetweenFetches = 16;

  const char* run = nullptr;
  int64_t runs = 0, run_bytes = 0, run_stride = 0;
  int64_t lines_at_once = 0;
  /// How much of the current run has been fetched.
  int64_t bytes_done = 0;
};

constexpr int kInt4BlockVectors = 4;
/// kInt4BlockVectors vectors of a weight's columns, as ATen packs their 4-bit codes. For each term, the low nibbles of
/// its bytes hold the first half of the columns, and the high nibbles the second.
struct Int4Block {
  const uint8_t* codes;
  /// A pair for each column, in this format. They are `scale_stride` elements further on for each group of terms.
  const void* scales_and_zeros;
  Format format;
  int64_t scale_stride, group;
};

/// One tap of a depthwise filter: the offset of its input channels from the pixel's address, and the offset of its
/// weights.
struct Tap {
  int64_t input, weight;
};

/// Evenly spaced pixels with adjacent channels, for all of which the same taps fall inside the image.
struct PixelRun {
  const float* input;
  int64_t input_step, pixels, channels;
  const Tap* taps;
  int64_t tap_count;
  /// How many of the input's image rows, ending with the last tap's, were not read for the output row above, and their
  /// stride.
  int64_t fresh_lines, line_stride;
};

/// Some pixels of one image row, under a filter whose taps are adjacent pixels. The filter may reach past the ends of
/// the input's rows.
struct PixelLine {
  /// The filters that `sum_along_line` takes: an odd number of taps in a line, up to these.
  static constexpr int64_t kFewestTaps = 3, kMostTaps = 7, kMostStride = 2;

  const float* input;
  /// For each line of the filter that is inside the image: the first pixel's leftmost tap.
  const Tap* lines;
  int64_t line_count, taps, stride, weight_step;
  /// The input's column under the first pixel's leftmost tap, its number of columns, and their stride.
  int64_t first_column, columns, column_step;
  /// There are enough channels to fill a vector.
  int64_t pixels, channels;
};

/// A *packed* matrix is a series of panels of `panel_columns` columns, each dense and row by row. The last has only as
/// many whole vectors as it needs.
struct Panels {
  const float* data;
  /// From one panel to the next.
  int64_t stride;
};

/// The state of an online softmax over one row: the largest score so far, and the sum of `exp(score - peak)`.
struct SoftmaxSoFar {
  float peak = -__builtin_inff(), total = 0;
};

/// One term of a convolution: how far its input lies from the pixel's, and its weight.
struct WeighedTap {
  int64_t input;
  float weight;
};

struct RowPair {
  int64_t from, to;
};

/// Some adjacent units of a recurrent cell, for one sequence at one step. backend/target/recurrence.h has the terms.
struct CellRow {
  /// `kept` is null if there will be no backward.
  float *gates, *kept;
  /// The distance between two gates of one unit, here and in the other arrays of gates.
  int64_t gate_stride;
  int64_t units;
};

struct CellStep {
  /// For a GRU, the hidden state's contribution to the gates. Other cells have it in `gates` already.
  const float* hidden_gates;
  /// An LSTM's cell state, which is updated, or a GRU's hidden state, which is not.
  float *state, *out;
};

/// The gradients of a CellStep. For an LSTM, `state` is updated in place. For a GRU, it is set to the part of the
/// gradient that bypasses the gates.
struct CellGradients {
  const float* out;
  float *state, *input_gates, *hidden_gates;
  /// For a GRU: the hidden state before the step, and not its gradient.
  const float* earlier_hidden;
};

struct CellLoops {
  void (*advance)(const CellRow& row, const CellStep& step);
  void (*gradients)(const CellRow& row, const CellGradients& gradients);
};
constexpr int kKindsOfCells = 4;

/// The matrices of a batch, with strides that count elements. One that is absent has no data.
template <class Number>
struct Batch {
  Number* data = nullptr;
  int64_t matrix_stride = 0, row_stride = 0, column_stride = 0;
};

/// Square matrices of up to this size are factored with a matrix in each lane.
constexpr int64_t kLargestSmallMatrix = 8;

/// A batch of them, and the results that are wanted.
template <class Number>
struct SmallMatrices {
  int64_t size;
  Batch<const Number> matrices;
  /// The right-hand sides, with so many columns. Without data they are the identity.
  Batch<const Number> sides;
  int64_t columns;

  /// The factors and the pivots are in LAPACK's form. A determinant is a matrix of one element.
  Batch<Number> factors, solutions, determinants;
  Batch<int32_t> pivots;
  /// Set for each matrix that is so nearly singular, or so large, that its results must not be used.
  bool* is_doubtful;
};

/// Which of a lower triangle L and its transpose to solve with. With both, the matrix is L times its transpose.
struct Substitution {
  bool with_lower, with_transpose, has_unit_diagonal;
};

/// Matrices with no side longer than this are multiplied where they lie.
constexpr int64_t kLargestSmallFactor = 16;

/// `out = left @ right + bias` for each matrix of a batch. The bias may be absent, or be `out`.
template <class Number>
struct BatchOfProducts {
  int64_t rows, depth, columns;
  Batch<const Number> left, right, bias;
  Batch<Number> out;
};

/// Each takes the matrices from `first` up to `end`.
template <class Number>
struct SmallMatrixLoops {
  void (*multiply)(const BatchOfProducts<Number>& work, int64_t first, int64_t end);
  /// Factors the matrices with partial pivoting, and gives the results that are wanted.
  void (*solve)(const SmallMatrices<Number>& work, int64_t first, int64_t end);
  /// Gives only the lower Cholesky factors, from the lower triangles.
  void (*cholesky)(const SmallMatrices<Number>& work, int64_t first, int64_t end);
  /// Gives the solutions for matrices that are factors already. It reads only their lower triangles.
  void (*substitute)(const SmallMatrices<Number>& work, Substitution how, int64_t first, int64_t end);
};

/// `out = start + left @ panels` in float64, for up to kTileRows rows and kLongestSum terms. `start` may have no data,
/// or be `out`, and the columns of both are adjacent.
struct DoubleBand {
  Strided<const double> left;
  /// As `Panels`, with half as many columns in each.
  const double* panels;
  Strided<const double> start;
  Strided<double> out;
  int64_t rows, terms, columns;
};

struct VectorKernels {
  using Convert = void (*)(Untyped from, Untyped to, int64_t rows, int64_t columns);
  /// Sets `out` to `start + left @ right`. The columns of both are adjacent. `start` may have no data, or be `out`.
  /// `terms` counts words.
  using Multiply = void (*)(LeftFactor left, Panels right, Source start, Destination out, int64_t rows, int64_t terms,
                            int64_t columns, Lookahead& ahead);

  /// Adds `left @ right` to the sums. The columns of `left` are adjacent, and so are those or the rows of `right`.
  using AddFewRows = void (*)(Source left, Untyped right, Destination sums, int64_t rows, int64_t terms,
                              int64_t columns);

  const char* name;
  int64_t lanes, panel_columns;

  Multiply multiply;
  /// For words that are pairs. It needs the AVX512_BF16 instructions.
  Multiply multiply_pairs;
  /// Packs a matrix with adjacent columns, with zeros in the idle lanes.
  void (*pack_rows)(const float* from, int64_t row_stride, float* packed, int64_t terms, int64_t columns);
  /// Turns each two rows of a panel, whose floats hold bfloat16 values, into one row of pairs, in place.
  void (*pair_rows)(float* panel, int64_t rows, int64_t width);

  void (*pack_doubles)(Strided<const double> from, double* packed, int64_t terms, int64_t columns);
  void (*multiply_doubles)(DoubleBand band);

  /// By the format of the right factor.
  AddFewRows add_few_rows[kFormats];  // NOLINT(modernize-avoid-c-arrays): see above

  /// One row times columns with adjacent terms. The sums wrap.
  template <class Left>
  using DotBytes = void (*)(const Left* left, const int8_t* right, int64_t column_stride, int32_t* out, int64_t terms,
                            int64_t columns);
  DotBytes<int16_t> dot_widened_bytes;
  /// It needs VNNI.
  DotBytes<int8_t> dot_bytes;

  void (*unpack_int4)(const Int4Block& block, int64_t first_term, Destination to, int64_t terms);
  /// Takes whole quantization groups. `group_sums` has the sum of each row of `left` over each group.
  void (*multiply_int4)(Source left, Source group_sums, const Int4Block& block, Destination out, int64_t rows,
                        int64_t terms);

  /// Both copy at any strides. `convert` is indexed by the source's format and then the destination's.
  Convert convert[kFormats][kFormats];  // NOLINT(modernize-avoid-c-arrays)
  void (*move)(Source from, Destination to, int64_t rows, int64_t columns);

  /// Each pixel of the output is the bias, or 0 if that is null, plus the sum over the taps of input times weight.
  void (*sum_over_taps)(PixelRun run, const float* weights, const float* bias, float* out, int64_t out_step);
  /// The same, faster: it reads each element of the input once for a line of the filter.
  void (*sum_along_line)(const PixelLine& line, const float* weights, const float* bias, float* out, int64_t out_step);
  /// Adds to each tap's place in `sums` the sum over the pixels of input times gradient.
  void (*sum_over_pixels)(PixelRun run, const float* gradient, int64_t gradient_step, float* sums);
  /// For adjacent pixels of one channel: each is the bias plus the sum over the taps.
  void (*sum_in_plane)(const float* input, const WeighedTap* taps, int64_t count, float bias, float* out,
                       int64_t pixels);

  /// Replaces a row's next scores with `exp(scores * scale + mask - peak)`. The mask may be null. Returns the factor by
  /// which earlier results must be rescaled for the new peak.
  float (*continue_softmax)(float* scores, const float* mask, float scale, int64_t count, SoftmaxSoFar& row);
  void (*scale_row)(float* row, int64_t count, float factor);
  /// Replaces scores with their softmax, given the logsumexp of their row.
  void (*repeat_softmax)(float* scores, const float* mask, float scale, float logsumexp, int64_t count);
  /// Turns the gradient of a softmax row into that of its scores. `mean` is the sum of `weights * gradient` over the
  /// whole row.
  void (*softmax_gradient)(const float* weights, float* gradient, float mean, float scale, int64_t count);
  float (*dot)(const float* a, const float* b, int64_t count);

  /// `words` starts with a state of the Mersenne Twister. Appends the next `count` words, which must be whole states.
  void (*continue_twister)(uint32_t* words, int64_t count);
  /// Bernoulli samples. Each takes two random words, the high bits first, and is true if those bits are below the
  /// limit. It may read two vectors past the words that it uses.
  void (*flip_coins)(const uint32_t* words, uint64_t limit, bool* heads, int64_t count);
  /// These turn words into the uniform numbers that PyTorch makes of them, in place. A double takes two words.
  void (*uniform_floats)(float* words, int64_t count, float from, float to);
  void (*uniform_doubles)(double* words, int64_t count, double from, double to);

  /// In the order of `Cell`.
  CellLoops cells[kKindsOfCells];  // NOLINT(modernize-avoid-c-arrays)

  SmallMatrixLoops<float> small_floats;
  SmallMatrixLoops<double> small_doubles;

  void (*add_two_rows)(const float* a, const float* b, float* sums, int64_t count);
  /// Adds each pair's row of one matrix to its row of the other, in order. Their columns are adjacent.
  void (*add_rows)(Source from, Destination to, const RowPair* pairs, int64_t count, int64_t width);
  /// The number of elements before the first that is above the bound (below it, unless `is_above`), or for which a NaN
  /// makes the comparison unordered.
  int64_t (*skip_unless_beyond)(const float* row, int64_t count, float bound, bool is_above);
};

/// Normal numbers are made in groups of so many.
constexpr int64_t kNormalGroup = 16;
/// Turns whole groups of uniform numbers in [0, 1) into normal ones, as ATen does with AVX2. It needs AVX2.
void box_muller(float* numbers, int64_t count, float mean, float deviation);

extern const VectorKernels kAvx2Kernels, kAvx512Kernels;

}  // namespace braid
