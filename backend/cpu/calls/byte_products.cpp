#include "backend/cpu/calls/byte_products.h"

#include <ATen/Context.h>
#include <ATen/ceil_div.h>
#include <ATen/cpu/Utils.h>
#include <ATen/ops/_int_mm.h>
#include <ATen/ops/full.h>

#include "backend/cpu/products/matrices.h"
#include "backend/execute/frame.h"
#include "backend/execute/typed_call.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// Without VNNI and oneDNN, ATen's int8 product is a plain loop. If oneDNN is limited to older instructions, it
/// saturates the sum of each pair of products, and so is not exact.
bool has_fast_exact_product() {
  if (!at::cpu::is_avx512_vnni_supported() || !at::globalContext().userEnabledMkldnn()) return false;
  static const bool is_exact = [] {
    constexpr int64_t kSide = 64;
    const at::Tensor largest = at::full({kSide, kSide}, INT8_MAX, c10::kChar);
    return at::_int_mm(largest, largest).eq(kSide * INT8_MAX * INT8_MAX).all().item<bool>();
  }();
  return is_exact;
}

/// oneDNN uses the row stride even if there is only one row, so that stride has to be the dense one.
at::Tensor with_dense_rows(const at::Tensor& matrix) {
  return matrix.contiguous().as_strided(matrix.sizes(), {matrix.size(1), 1});
}

/// On a Zen 3, a float32 GEMM catches up with the integer loop at about this many rows if K is short, and never if K is
/// long. MKL is faster on processors that it is tuned for.
constexpr int64_t kMostRowsWithShortSums = 32, kFewestTermsOfALongSum = 256;

bool is_fastest_row_by_row(const at::Tensor& left, const at::Tensor& right) {
  if (processor().kernels == nullptr || right.stride(0) != 1) return false;
  if (has_fast_exact_product()) return left.size(0) <= kMostFewRows;
  return left.size(0) <= kMostRowsWithShortSums ||
         (left.size(1) >= kFewestTermsOfALongSum && !processor().has_tuned_mkl);
}

/// Each task takes all the rows through some columns, which are in cache after the first.
template <class Left>
void multiply_row_by_row(VectorKernels::DotBytes<Left> dot, const at::Tensor& left, const at::Tensor& right,
                         const at::Tensor& result) {
  constexpr int64_t kTaskColumns = 64, kProductsOfAThread = 1 << 16;
  const at::Tensor rows = left.to(c10::CppTypeToScalarType<Left>()).contiguous();
  const int64_t depth = left.size(1), columns = right.size(1);
  TaskQueue::run(at::ceil_div(columns, kTaskColumns), threads_for(left.size(0) * right.numel(), kProductsOfAThread),
                 [&](const auto& next) {
                   while (const std::optional<int64_t> task = next()) {
                     const Range part = Range::part_of(columns, kTaskColumns, *task);
                     for (int64_t row = 0; row < left.size(0); ++row) {
                       dot(rows.const_data_ptr<Left>() + row * depth,
                           right.const_data_ptr<int8_t>() + part.first * right.stride(1), right.stride(1),
                           result.mutable_data_ptr<int32_t>() + row * result.stride(0) + part.first, depth, part.count);
                     }
                   }
                 });
}

class ByteProduct final : public Routine {
 public:
  std::string name() const override { return "a product of int8 matrices"; }

  void run(Frame& frame) const override {
    const at::Tensor left = frame.operand(0), right = frame.operand(1);
    const int64_t depth = left.size(1);
    if (is_fastest_row_by_row(left, right)) {
      if (processor().has_vnni) return multiply_row_by_row(kernels().dot_bytes, left, right, frame.result(0));
      return multiply_row_by_row(kernels().dot_widened_bytes, left, right, frame.result(0));
    }
    frame.leave_to_aten();
    if (has_fast_exact_product()) {
      const bool is_transposed = !right.is_contiguous() && right.t().is_contiguous();
      return frame.keep_result(0, at::_int_mm(with_dense_rows(left), is_transposed ? right : with_dense_rows(right)));
    }
    // This many products of 128 * 128 sum to 2^24, up to which float32 holds every integer.
    constexpr int64_t kDeepestExactSum = 1024;
    const at::Tensor total = frame.result(0).zero_();
    for (int64_t start = 0; start < depth; start += kDeepestExactSum) {
      const auto part = [&](const at::Tensor& factor, int64_t dim) {
        return factor.slice(dim, start, start + kDeepestExactSum).to(c10::kFloat);
      };
      total.add_(part(left, 1).mm(part(right, 0)).to(c10::kInt));
    }
  }
};

/// The elements that a copy has put where the matrix lies, as a view of their source. Nothing unless each dimension of
/// the matrix stays on one axis of the copy.
std::optional<View> before_copy(const View& matrix, const te::Kernel& copy) {
  const te::Access &from = copy.accesses[copy.exprs[0].payload], &to = copy.accesses[copy.stores[0].access];
  if (to.dtype != matrix.dtype || !to.offset.is(0)) return std::nullopt;
  View source{from.buffer, from.dtype, matrix.sizes, Syms(matrix.sizes.size(), 1), from.offset};
  std::vector<bool> is_placed(matrix.sizes.size());
  Sym offset = matrix.offset;
  const AxisOrder innermost_first = stride_order(to.strides);
  for (size_t k = innermost_first.size(); k-- > 0;) {
    const size_t axis = innermost_first[k];
    const Sym stride = to.strides[axis], first = offset / stride;
    Sym last = first;
    for (size_t d = 0; d < is_placed.size(); ++d) {
      if (is_placed[d] || matrix.sizes[d].is(1) || matrix.strides[d].is(0) || !divides(stride, matrix.strides[d]))
        continue;
      const Sym step = matrix.strides[d] / stride;
      source.strides[d] = step * from.strides[axis];
      last = last + (matrix.sizes[d] - 1) * step;
      is_placed[d] = at_most(1, source.strides[d]);
    }
    if (!at_most(last + 1, copy.axes[axis].size)) return std::nullopt;
    source.offset = source.offset + first * from.strides[axis];
    offset = offset % stride;
  }
  for (size_t d = 0; d < is_placed.size(); ++d) {
    if (!is_placed[d] && !matrix.sizes[d].is(1)) return std::nullopt;
  }
  return same(offset, 0) ? std::optional(source) : std::nullopt;
}

/// What a stage copies into the matrix, if that still holds the same at the step `reader`.
std::optional<View> copied_from(const View& matrix, size_t reader, const Procedure& procedure,
                                const BufferUsers& users) {
  const std::vector<size_t>& writers = users.writers[matrix.buffer];
  if (writers.size() != 1 || writers[0] >= reader || procedure.buffers[matrix.buffer].is_input) return std::nullopt;
  const auto* stage = std::get_if<te::Kernel>(&procedure.steps[writers[0]]);
  if (stage == nullptr || stage->exprs.size() != 1 || stage->exprs[0].op != te::Op::Load) return std::nullopt;
  return users.sources_change(*stage, writers[0], reader) ? std::nullopt : before_copy(matrix, *stage);
}

}  // namespace

void multiply_bytes_directly(Procedure& procedure, const CostModel& /*costs*/) {
  std::optional<BufferUsers> users;
  for (size_t index = 0; index < procedure.steps.size(); ++index) {
    const std::optional<calls::Product> product = described_as<calls::Product>(procedure.steps[index]);
    if (!product || product->result.dtype != c10::kInt) continue;
    if (product->is_batched() || product->bias != nullptr || !product->is_plain_sum) continue;
    if (!users) users.emplace(procedure);
    const auto bytes_behind = [&](View factor) -> std::optional<View> {
      if (factor.empty() || factor.has_math_bits()) return std::nullopt;
      while (const std::optional<View> source = copied_from(factor, index, procedure, *users)) {
        if (source->dtype != c10::kChar && source->dtype != c10::kInt) break;
        factor = *source;
      }
      return factor.dtype == c10::kChar ? std::optional(factor) : std::nullopt;
    };
    const std::optional<View> left = bytes_behind(product->left), right = bytes_behind(product->right);
    if (!left || !right) continue;
    auto& call = std::get<CallStep>(procedure.steps[index]);
    call.operands = {{*left}, {*right}};
    call.routine = std::make_shared<ByteProduct>();
    call.refusal = c10::str("it is ", call.routine->name());
  }
}

}  // namespace braid
