// Adds whole rows of a source to the rows that an index names, as message passing does.

#include <c10/core/WrapDimMinimal.h>

#include <span>

#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/products/processor.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// A thread with fewer elements to add is not worth waking.
constexpr int64_t kElementsOfAThread = 1 << 15;
/// The source's rows that a thread sorts out at once, on its stack.
constexpr int64_t kRowsAtOnce = 1024;

/// The operands are the destination, the index and the source.
bool takes_rows(const std::vector<Operand>& operands, const std::vector<View>& results) {
  return operands.size() == 3 && (operands[0].is_written || results[0].buffer >= 0) &&
         operands[0].view.dtype == c10::kFloat && operands[1].view.dtype == c10::kLong &&
         operands[2].view.dtype == c10::kFloat && std::ranges::none_of(operands, [](const Operand& one) {
           return one.view.has_math_bits() || one.view.empty();
         });
}

bool has_dense_rows(const at::Tensor& tensor) { return tensor.dim() >= 2 && tensor[0].is_contiguous(); }

/// Each thread owns a range of the destination's rows and goes through the index in order, so every sum has eager's
/// order however many threads there are.
bool add_rows(const at::Tensor& total, const at::Tensor& start, const at::Tensor& places, const at::Tensor& source) {
  if (!has_dense_rows(total) || !has_dense_rows(source) || total.sizes().slice(1) != source.sizes().slice(1))
    return false;
  const bool is_one_place_a_row =
      places.dim() == 1 || (places.sizes() == source.sizes() && places[0].numel() > 1 &&
                            at::detail::computeStorageNbytes(places[0].sizes(), places[0].strides(), 1) == 1);
  if (!is_one_place_a_row || places.size(0) != source.size(0)) return false;
  const int64_t count = source.size(0), width = source.numel() / count, rows = total.size(0);
  const at::Tensor index = places.as_strided({count}, {places.stride(0)}).contiguous();
  const std::span<const int64_t> place_of(index.const_data_ptr<int64_t>(), count);
  if (!std::ranges::all_of(place_of, [&](int64_t place) { return place >= 0 && place < rows; }))
    return false;  // ATen raises the error

  if (!total.is_same(start)) total.copy_(start);
  const int64_t threads = threads_for(source.numel(), kElementsOfAThread);
  const Source from{source.const_data_ptr<float>(), source.stride(0), 1};
  const Destination to{total.mutable_data_ptr<float>(), total.stride(0), 1};
  share_out(rows, (rows + threads - 1) / threads, [&](int64_t first_row, int64_t end_row) {
    std::array<RowPair, kRowsAtOnce> own{};
    for (int64_t begin = 0; begin < count; begin += kRowsAtOnce) {
      int64_t found = 0;
      for (int64_t k = begin; k < std::min(begin + kRowsAtOnce, count); ++k) {
        own[found] = {k, place_of[k]};
        found += static_cast<uint64_t>(place_of[k] - first_row) < static_cast<uint64_t>(end_row - first_row) ? 1 : 0;
      }
      kernels().add_rows(from, to, own.data(), found, width);
    }
  });
  return true;
}

bool add_rows_to(const at::Tensor& self, const at::Tensor& places, const at::Tensor& source, const Frame& frame) {
  return add_rows(frame.wants(0) ? frame.result(0) : self, self, places, source);
}

bool run_add_rows(c10::ArrayRef<c10::IValue> arguments, Frame& frame) {
  enum Argument : uint8_t { kSelf, kDim, kIndex, kSource, kAlpha };
  const at::Tensor& total = arguments[kSelf].toTensor();
  const bool is_scaled = arguments.size() > kAlpha && !arguments[kAlpha].toScalar().equal(1);
  return !is_scaled && c10::maybe_wrap_dim(arguments[kDim].toInt(), total.dim()) == 0 &&
         add_rows_to(total, arguments[kIndex].toTensor(), arguments[kSource].toTensor(), frame);
}

bool run_put_rows(c10::ArrayRef<c10::IValue> arguments, Frame& frame) {
  enum Argument : uint8_t { kSelf, kIndices, kValues, kAccumulates };
  const at::Tensor places = arguments[kIndices].toOptionalTensorList().get(0).value_or(at::Tensor());
  return arguments[kAccumulates].toBool() && places.defined() && places.dim() == 1 &&
         add_rows_to(arguments[kSelf].toTensor(), places, arguments[kValues].toTensor(), frame);
}

bool takes_embedding_gradient(const std::vector<Operand>& operands, const std::vector<View>& results) {
  return operands.size() == 2 && results[0].buffer >= 0 &&
         takes_rows({{results[0]}, operands[1], operands[0]}, results);
}

/// The gradient and the indices are the last operands. If there is a third, it is a total to add to.
bool run_embedding_gradient(c10::ArrayRef<c10::IValue> arguments, Frame& frame) {
  enum Argument : uint8_t { kGradient, kIndices, kRows, kPaddingIndex, kScalesByFrequency };
  if (arguments[kScalesByFrequency].toBool()) return false;
  const size_t last = frame.call().operands.size() - 1;
  const at::Tensor total = frame.wants(0) ? frame.result(0) : frame.operand(0);
  if (!add_rows(total, frame.wants(0) ? total.new_zeros({}) : total, frame.operand(last).flatten(),
                frame.operand(last - 1).reshape({-1, total.size(1)}).contiguous())) {
    return false;
  }
  const int64_t padding = arguments[kPaddingIndex].toInt();
  if (padding >= 0 && padding < total.size(0)) total[padding].zero_();
  return true;
}

}  // namespace

const OwnOp kEmbeddingGradient{.profile_name = "braid::add_rows",
                               .run = run_embedding_gradient,
                               .add_part = run_embedding_gradient,
                               .takes = takes_embedding_gradient};
const OwnOp kAddRows{
    .profile_name = "braid::add_rows", .run = run_add_rows, .add_part = run_add_rows, .takes = takes_rows};
const OwnOp kPutRows{
    .profile_name = "braid::add_rows", .run = run_put_rows, .add_part = run_put_rows, .takes = takes_rows};

}  // namespace braid
