// ATen's `_weight_int4pack_mm_for_cpu`, as a product whose right factor has a precompiled prologue.

#include <ATen/ops/_convert_weight_to_int4pack_for_cpu.h>
#include <ATen/ops/arange.h>

#include <cmath>
#include <numeric>

#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/calls/own_kernels.h"
#include "backend/cpu/products/computed_matrix.h"
#include "backend/cpu/products/multiply.h"
#include "backend/cpu/products/scratch.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// Up to this many rows, rereading the codes for every few rows is faster than unpacking them once.
constexpr int64_t kMostInt4RowsInPasses = 16;

int64_t block_columns() { return kInt4BlockVectors * kernels().lanes; }

/// The layout belongs to ATen's kernel for this processor, and no release promises it.
bool has_known_int4_layout() {
  static const bool is_known = [] {
    constexpr int64_t kTerms = 32, kCodes = 16, kPeriod = 13;
    const int64_t columns = 2 * block_columns(), half = block_columns() / 2;
    const at::Tensor codes = at::arange(columns * kTerms, c10::kInt).remainder(kPeriod).view({columns, kTerms});
    const at::Tensor halves = codes.view({-1, 2, half, kTerms}).permute({1, 0, 3, 2});
    const at::Tensor expected = halves[0].add(halves[1], kCodes).to(c10::kByte).flatten();
    return at::_convert_weight_to_int4pack_for_cpu(codes, 1).flatten().equal(expected);
  }();
  return is_known;
}

/// The weight, with a line for each index along K. The launch has a pointer to the codes, and one to the scales and
/// zeros.
class Int4Weight final : public PrologueExecutable {
 public:
  Int4Weight(const Array& scales_and_zeros, int64_t group, int64_t rows)
      : format_(scales_and_zeros.start.format),
        columns_(scales_and_zeros.sizes[1]),
        depth_(scales_and_zeros.sizes[0] * group),
        group_(group),
        rows_(std::min(rows, kMostFewRows)) {}

  int64_t position_unit(size_t /*factor*/) const override { return block_columns(); }

  void write(size_t /*factor*/, const Launch& launch, const Part& part, Strip to) const override {
    for (int64_t column = 0; column < part.columns; column += block_columns()) {
      kernels().unpack_int4(block_at(launch, 0, part.first_column + column), part.first_row,
                            {to.data + column, to.row_stride, 1}, part.rows);
    }
  }

  /// It applies each scale and zero to a whole group's sum. That could turn an infinity into NaN, so it gives up on
  /// those.
  int64_t add_products(size_t /*factor*/, const Launch& launch, const Part& part, Strip left,
                       Strip sums) const override {
    thread_local Scratch<float> scratch;
    const int64_t groups = part.rows / group_;
    const Destination own{scratch.at_least(rows_ * (part.columns + groups)), part.columns, 1};
    float* const group_sums = own.from(rows_, 0).data;
    for (int64_t k = 0; k < rows_ * groups; ++k) {
      const float* const first = left.data + k / groups * left.row_stride + k % groups * group_;
      group_sums[k] = std::reduce(first, first + group_);
    }
    for (int64_t column = 0; column < part.columns; column += block_columns()) {
      kernels().multiply_int4({left.data, left.row_stride, 1}, {group_sums, groups, 1},
                              block_at(launch, part.first_row, part.first_column + column), own.from(0, column), rows_,
                              part.rows);
    }
    if (!std::all_of(own.data, group_sums, [](float sum) { return std::isfinite(sum); })) return 0;
    for (int64_t row = 0; row < rows_; ++row) {
      float* const total = sums.data + row * sums.row_stride;
      std::transform(total, total + part.columns, own.from(row, 0).data, total, std::plus());
    }
    return part.rows;
  }

 private:
  /// Assumes: a group starts at that term.
  Int4Block block_at(const Launch& launch, int64_t term, int64_t column) const {
    const Elements scales = Elements(launch.pointers[1], format_) + 2 * (term / group_ * columns_ + column);
    return {static_cast<const uint8_t*>(launch.pointers[0]) + (column * depth_ + term * block_columns()) / 2,
            scales.data, format_, 2 * columns_, group_};
  }

  Format format_;
  int64_t columns_, depth_, group_, rows_;
};

class PreparedInt4Product final : public OwnCall {
 public:
  PreparedInt4Product(const calls::Int4Product& call, c10::IntArrayRef values)
      : OwnCall("braid::int4_product"),
        call_(call),
        weight_(PreparedArray(&call.scales_and_zeros, values).shape(), call.group, call.left.sizes[0].in(values)) {
    const auto dense = [](Format format, int64_t rows, int64_t columns) {
      return Matrices{{nullptr, format}, {}, {{rows, columns}}, {{columns, 1}}};
    };
    const Format format = format_of(call.left.dtype).value();
    const int64_t rows = call.left.sizes[0].in(values), depth = call.left.sizes[1].in(values);
    const int64_t columns = call.result.sizes[1].in(values);
    product_ = {dense(format, rows, depth), dense(Format::Float32, depth, columns), dense(format, rows, columns)};
    product_.right.computed = &computed_;
    if (rows <= kMostInt4RowsInPasses) product_.few_rows = FewRows::Always;
    threading = threading_of(multiplier_.prepare(product_));
  }

 private:
  bool compute(Frame& frame) override {
    sources_[0].start = static_cast<char*>(frame.address(call_.codes));
    sources_[1].start = static_cast<char*>(frame.address(call_.scales_and_zeros));
    product_.left.start.data = static_cast<char*>(frame.address(call_.left));
    product_.out.start.data = static_cast<char*>(frame.address(call_.result));
    const Epilogue epilogue = frame.take_epilogue();
    multiplier_.run(product_, [&](int64_t /*index*/, Range rows, Range columns) {
      epilogue.apply({rows.first, rows.count, columns.first, columns.count});
    });
    return true;
  }

  const calls::Int4Product call_;
  const Int4Weight weight_;
  std::array<ComputedMatrix::Source, 2> sources_{{{0}, {1}}};
  const ComputedMatrix computed_{&weight_, 0, {}, sources_};
  Product product_;
  Multiplier multiplier_;
};

class OwnInt4Products final : public OwnKernels<calls::Int4Product> {
 public:
  bool accepts(const calls::Int4Product& call) const override {
    return are_plain_floats({&call.left, &call.scales_and_zeros, &call.result}) && has_known_int4_layout();
  }

  /// Declines a last block that is narrower than the others, since ATen packs that differently.
  std::unique_ptr<PreparedCall> prepare(const calls::Int4Product& call, c10::IntArrayRef values) const override {
    if (call.result.sizes[1].in(values) % block_columns() != 0) return nullptr;
    return std::make_unique<PreparedInt4Product>(call, values);
  }

  std::optional<int64_t> column_dim(const calls::Int4Product& /*call*/) const override { return 1; }
};

}  // namespace

void add_int4_products(Implementations& implementations) { implementations.add(std::make_shared<OwnInt4Products>()); }

}  // namespace braid
