// Adds whole rows of a source to the rows that an index names, as message passing does.

#include <span>

#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/calls/own_kernels.h"
#include "backend/cpu/products/processor.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// A thread with fewer elements to add is not worth waking.
constexpr int64_t kElementsOfAThread = 1 << 15;
/// The source's rows that a thread sorts out at once, on its stack.
constexpr int64_t kRowsAtOnce = 1024;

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
  share_out(rows, threads, [&](int64_t first_row, int64_t end_row) {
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

class PreparedScatter final : public OwnCall {
 public:
  explicit PreparedScatter(calls::Scatter call) : OwnCall("braid::add_rows"), call_(std::move(call)) {}

 private:
  bool compute(Frame& frame) override {
    const at::Tensor total = frame.tensor(call_.result);
    at::Tensor places = frame.tensor(*call_.indices[0]), source = frame.tensor(call_.source);
    if (call_.indexing == calls::Scatter::Indexing::Rows) {
      places = places.flatten();
      source = source.reshape({-1, total.size(1)}).contiguous();
    }
    at::Tensor start = total;
    if (call_.start != &call_.result) start = call_.start != nullptr ? frame.tensor(*call_.start) : total.new_zeros({});
    if (!add_rows(total, start, places, source)) return false;
    if (call_.padding_row >= 0 && call_.padding_row < total.size(0)) total[call_.padding_row].zero_();
    return true;
  }

  const calls::Scatter call_;
};

class OwnScatters final : public OwnKernels<calls::Scatter> {
 public:
  bool accepts(const calls::Scatter& call) const override {
    const auto is_given = [](const View* index) { return index != nullptr; };
    if (std::ranges::count_if(call.indices, is_given) != 1 || !is_given(call.indices[0])) return false;
    const View& index = *call.indices[0];
    const bool is_along_rows = call.indexing == calls::Scatter::Indexing::List ? index.dim() == 1 : call.dim == 0;
    return call.is_plain_sum() && is_along_rows && index.dtype == c10::kLong && call.source.dtype == c10::kFloat &&
           call.result.dtype == c10::kFloat && are_plain({call.start, &index, &call.source, &call.result});
  }

  std::unique_ptr<PreparedCall> prepare(const calls::Scatter& call, c10::IntArrayRef /*values*/) const override {
    return call.result.dim() >= 2 ? std::make_unique<PreparedScatter>(call) : nullptr;
  }
};

}  // namespace

void add_scatters(Implementations& implementations) { implementations.add(std::make_shared<OwnScatters>()); }

}  // namespace braid
