#include "backend/cpu/products/blocked_product.h"

#include <ATen/Version.h>
#include <ATen/ceil_div.h>
#include <c10/core/CPUAllocator.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// Enough for each element of the left factor to be used many times once it has been fetched.
constexpr int64_t kMostPatchColumns = 256;
/// The rows that are multiplied between two transpositions: a whole number of tiles, and of cache lines.
constexpr int64_t kStripRows = 48;
/// A thread that has fewer vector multiply-adds than this to do is not worth waking.
constexpr int64_t kLeastWorkOfAThread = 16'384;
/// Packing a patch takes about as long as multiplying it by this many rows.
constexpr int64_t kRowsWorthAPacking = 8;
/// With this many products for each thread, one more or less is no great imbalance.
constexpr int64_t kProductsThatBalance = 8;

/// A patch stays in the second-level cache while the left factor and the result stream through the rest of it.
int64_t patch_floats() {
  constexpr int64_t kSmallestCache = 256 << 10, kLargestCache = 1 << 20;
  static const int64_t cache = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), kSmallestCache, kLargestCache);
  return cache * 3 / 8 / static_cast<int64_t>(sizeof(float));
}

/// Each thread keeps one: under 1 MiB.
struct Scratch {
  static constexpr int64_t kMostDepth = 2048;

  static const Scratch& of_this_thread() {
    thread_local const Scratch scratch;
    return scratch;
  }

  c10::DataPtr memory = c10::GetDefaultCPUAllocator()->allocate(
      (patch_floats() + kStripRows * (kMostPatchColumns + kMostDepth + kLineFloats)) * sizeof(float));
  float* packed = static_cast<float*>(memory.get());
  float* result_strip = packed + patch_floats();
  float* left_strip = result_strip + kStripRows * kMostPatchColumns;
};

/// A part of the right factor.
struct Patch {
  int64_t first_row, rows, first_column, columns;
};

/// One product of a batch.
struct Matrices {
  Source left, right, bias;
  Destination out;
};

/// In vector multiply-adds.
double cost_of(const BlockedProduct& product, const VectorKernels& kernels) {
  constexpr double kCopyCost = 0.15, kTransposeCost = 0.35;
  const auto rows = static_cast<double>(product.rows), depth = static_cast<double>(product.depth);
  const auto columns = static_cast<double>(product.columns);
  const auto patches_deep = static_cast<double>(at::ceil_div(product.depth, patch_floats() / kMostPatchColumns));
  double cost = rows * depth * static_cast<double>(at::ceil_div(product.columns, kernels.lanes));
  cost += depth * columns * (product.right.has_adjacent_columns() ? kCopyCost : kTransposeCost);
  if (!product.left.has_adjacent_columns()) cost += rows * depth * kTransposeCost;
  if (!product.out.has_adjacent_columns()) cost += rows * columns * patches_deep * kTransposeCost;
  return cost;
}

/// The size of the fewest equal parts of at most `most`, in whole units.
int64_t even_part(int64_t size, int64_t most, int64_t unit) {
  return at::round_up(at::ceil_div(size, at::ceil_div(size, most)), unit);
}

/// The rows and columns of one result that go to one task.
struct Share {
  int64_t rows, columns;
};

/// Tasks that share columns each pack them, so a cut between rows costs more than one between columns.
Share share_among(int64_t tasks, const BlockedProduct& product, const VectorKernels& kernels) {
  const auto time_of = [&](Share share) {
    // A panel that is not full has fewer sums to keep the processor busy.
    return (share.rows + kRowsWorthAPacking) * (share.columns + kernels.lanes / 2);
  };
  Share best{product.rows, at::round_up(product.columns, kernels.lanes)};
  for (int64_t row_parts = 1; row_parts <= tasks; ++row_parts) {
    const Share share{at::round_up(at::ceil_div(product.rows, row_parts), 2 * kernels.tile_rows),
                      at::round_up(at::ceil_div(product.columns, tasks / row_parts), kernels.lanes)};
    if (time_of(share) < time_of(best)) best = share;
  }
  return best;
}

/// Adds what one packed patch gives to some rows of the result. The patch at depth 0 starts them.
void multiply_strip(const Matrices& matrices, int64_t first_row, int64_t rows, Patch patch,
                    const VectorKernels& kernels) {
  const Scratch& scratch = Scratch::of_this_thread();
  const Destination out = matrices.out.from(first_row, patch.first_column);
  Source left = matrices.left.from(first_row, patch.first_row);
  if (left.column_stride >= kLineFloats) {  // each step of a sum would need a cache line of its own
    // An odd number of lines keeps the rows in different sets of the cache.
    const int64_t row_stride = (at::ceil_div(patch.rows, kLineFloats) | 1) * kLineFloats;
    kernels.move(left, {scratch.left_strip, row_stride, 1}, rows, patch.rows, /*adds=*/false);
    left = {scratch.left_strip, row_stride, 1};
  }

  const bool is_in_place = out.column_stride == 1;
  const Destination sums =
      is_in_place ? out : Destination{scratch.result_strip, at::round_up(patch.columns, kernels.lanes), 1};
  const bool has_earlier_sums = patch.first_row > 0;
  const bool starts_from_bias = !has_earlier_sums && matrices.bias.data != nullptr;
  if (starts_from_bias)
    kernels.move(matrices.bias.from(first_row, patch.first_column), sums, rows, patch.columns, /*adds=*/false);
  kernels.multiply(left, scratch.packed, sums, rows, patch.rows, patch.columns,
                   /*adds=*/starts_from_bias || (has_earlier_sums && is_in_place));
  if (!is_in_place) kernels.move({sums.data, sums.row_stride, 1}, out, rows, patch.columns, has_earlier_sums);
}

void multiply_share(const BlockedProduct& product, int64_t index, int64_t first_row, int64_t first_column, Share share,
                    const VectorKernels& kernels) {
  const Matrices matrices{product.left.at(index), product.right.at(index), product.bias.at(index),
                          product.out.at(index)};
  const int64_t end_row = std::min(first_row + share.rows, product.rows);
  const int64_t end_column = std::min(first_column + share.columns, product.columns);
  const int64_t own_columns = end_column - first_column;
  const int64_t width = std::min(even_part(own_columns, kMostPatchColumns, kernels.panel_columns),
                                 at::round_up(own_columns, kernels.lanes));
  const int64_t most_depth = std::min(patch_floats() / width, Scratch::kMostDepth) / kernels.lanes * kernels.lanes;
  const int64_t depth = even_part(product.depth, most_depth, kernels.lanes);
  for (int64_t column = first_column; column < end_column; column += width) {
    for (int64_t done = 0; done < product.depth; done += depth) {
      const Patch patch{done, std::min(depth, product.depth - done), column, std::min(width, end_column - column)};
      kernels.pack(matrices.right.from(done, column), patch.rows, patch.columns, Scratch::of_this_thread().packed);
      for (int64_t row = first_row; row < end_row; row += kStripRows)
        multiply_strip(matrices, row, std::min(kStripRows, end_row - row), patch, kernels);
    }
  }
}

}  // namespace

const VectorKernels* vector_kernels() {
  static const std::string capability = at::get_cpu_capability();
  if (capability == "AVX512") return &kAvx512Kernels;
  return capability == "AVX2" ? &kAvx2Kernels : nullptr;
}

void multiply_in_blocks(const BlockedProduct& given, const VectorKernels& kernels) {
  const bool transposes = cost_of(given.transposed(), kernels) < cost_of(given, kernels);
  const BlockedProduct product = transposes ? given.transposed() : given;
  const int64_t work = product.batch * (product.rows + kRowsWorthAPacking) * product.depth *
                       at::ceil_div(product.columns, kernels.lanes);
  const int64_t threads = std::clamp<int64_t>(work / kLeastWorkOfAThread, 1, at::get_num_threads());
  const bool batch_balances = product.batch >= kProductsThatBalance * threads;
  const Share share = share_among(batch_balances ? 1 : threads / std::gcd(threads, product.batch), product, kernels);
  const int64_t row_parts = at::ceil_div(product.rows, share.rows);
  const int64_t parts = row_parts * at::ceil_div(product.columns, share.columns);
  const int64_t tasks = product.batch * parts;
  share_out(tasks, at::ceil_div(tasks, threads), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t part = task % parts;
      multiply_share(product, task / parts, part % row_parts * share.rows, part / row_parts * share.columns, share,
                     kernels);
    }
  });
}

}  // namespace braid
