#include "backend/check/agreement.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include <iomanip>
#include <limits>

#include "backend/storage/lazy_buffer.h"
#include "backend/target/target.h"

namespace braid {
namespace {

constexpr int kTrials = 4;
/// An element's allowed error grows by this many times the largest change that the perturbed trials caused in it.
constexpr double kSlack = 4;
/// Perturbations can cancel by chance. So for every this many elements that the trials moved past the tolerance, one
/// more mismatch is allowed.
constexpr int64_t kUnstablePerExcuse = 100;
/// Elements are compared in float64, this many at a time, which bounds the memory that a comparison takes.
constexpr int64_t kChunk = 1 << 22;
constexpr int64_t kSampleSize = 4096;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Both are relative to a value's magnitude.
struct Precision {
  /// What reordered sums and other transcendentals stay within, unless terms cancel.
  double tolerance;
  /// One ulp of the narrow types, whose sums are kept in float32, and 64 of the wide ones.
  double nudge;
};

std::optional<Precision> precision_of(c10::ScalarType dtype) {
  switch (dtype) {
    case c10::kBFloat16:
      return Precision{0x1p-5, 0x1p-7};
    case c10::kHalf:
      return Precision{0x1p-8, 0x1p-10};
    case c10::kFloat:
      return Precision{0x1p-14, 0x1p-17};
    case c10::kDouble:
      return Precision{0x1p-32, 0x1p-46};
    default:
      return std::nullopt;
  }
}

/// Zero between equal values or two NaNs, and infinite between a NaN and a number.
at::Tensor distance(const at::Tensor& a, const at::Tensor& b) {
  const at::Tensor gap = (a.to(c10::kDouble) - b.to(c10::kDouble)).abs_().nan_to_num_(kInfinity, kInfinity);
  return gap.masked_fill_((a == b) | (a.isnan() & b.isnan()), 0);
}

at::Tensor sample_of(const at::Tensor& values) {
  return values.slice(0, 0, values.numel(), values.numel() / kSampleSize + 1).cpu();
}

/// The median magnitude of the finite, nonzero elements. A mean would be dominated by the huge negative value of a
/// mask.
double typical_size(const at::Tensor& sample) {
  const at::Tensor sizes = sample.to(c10::kDouble).abs();
  const at::Tensor usable = sizes.masked_select(sizes.isfinite() & (sizes > 0));
  return usable.numel() == 0 ? 0 : usable.median().item<double>();
}

class Comparison {
 public:
  Comparison(at::Tensor actual, at::Tensor expected, bool uses_tf32)
      : actual_(std::move(actual)), expected_(std::move(expected)) {
    const c10::ScalarType dtype = expected_.scalar_type();
    precision_ = precision_of(uses_tf32 && dtype == c10::kFloat ? c10::kHalf : dtype);
    if (precision_) allowed_everywhere_ = precision_->tolerance * typical_size(sample_of(expected_));
  }

  void allow_for(at::Tensor trial) {
    if (precision_) {
      const double typical_move = typical_size(distance(sample_of(trial), sample_of(expected_)));
      allowed_everywhere_ = std::max(allowed_everywhere_, typical_move);
    }
    trials_.push_back(std::move(trial));
  }

  std::optional<std::string> describe_differences() const {
    int64_t wrong = 0;
    int64_t unstable = 0;
    int64_t first = 0;
    for (int64_t start = 0; start < expected_.numel(); start += kChunk) {
      const auto [is_wrong, is_unstable] = judge_chunk(start);
      unstable += is_unstable.sum().item<int64_t>();
      const auto count = is_wrong.sum().item<int64_t>();
      if (wrong == 0 && count > 0) first = start + is_wrong.to(c10::kByte).argmax().item<int64_t>();
      wrong += count;
    }
    if (wrong <= unstable / kUnstablePerExcuse) return std::nullopt;
    return c10::str(std::setprecision(std::numeric_limits<float>::max_digits10), wrong, " of ", expected_.numel(),
                    " values differ; element ", first, " is ", actual_[first].item(), " and should be ",
                    expected_[first].item());
  }

 private:
  /// Which elements are wrong, and which the trials moved past the tolerance.
  std::pair<at::Tensor, at::Tensor> judge_chunk(int64_t start) const {
    const auto chunk = [&](const at::Tensor& values) { return values.slice(0, start, start + kChunk); };
    const at::Tensor expected = chunk(expected_);
    const auto distance_of = [&](const at::Tensor& values) {
      return precision_ ? distance(chunk(values), expected) : (chunk(values) != expected).to(c10::kDouble);
    };
    const at::Tensor tolerance =
        expected.to(c10::kDouble).abs().nan_to_num_(0, 0) * (precision_ ? precision_->tolerance : 0) +
        allowed_everywhere_;
    at::Tensor moved = tolerance.new_zeros(tolerance.sizes());
    for (const at::Tensor& trial : trials_) moved = moved.maximum(distance_of(trial));
    return {distance_of(actual_) > tolerance + moved * kSlack, moved > tolerance};
  }

  at::Tensor actual_, expected_;
  /// None for integers.
  std::optional<Precision> precision_;
  double allowed_everywhere_ = 0;
  std::vector<at::Tensor> trials_;
};

}  // namespace

Nudge::Nudge(int trial) : generator_(target().new_generator()), direction_(trial % 2 == 0 ? 1 : -1) {
  generator_.set_current_seed(trial / 2);
}

at::Tensor Nudge::operator()(const at::Tensor& tensor) {
  const std::optional<Precision> precision = precision_of(tensor.scalar_type());
  if (!precision) return tensor;
  // From half a nudge to one and a half, either way. Nudges of one size would often cancel exactly.
  const at::Tensor draw = at::empty(tensor.sizes(), tensor.options()).uniform_(-1, 1, generator_);
  const at::Tensor moved = tensor.addcmul(tensor, draw.add(draw.sign(), 0.5), direction_ * precision->nudge);
  return moved.where(moved.isfinite(), tensor);
}

at::Tensor elements_of(const c10::Storage& storage, int64_t bytes, c10::ScalarType dtype) {
  dtype = c10::toRealValueType(dtype);
  const bool is_signed_integer = dtype >= c10::kChar && dtype <= c10::kLong;
  if (!precision_of(dtype) && !is_signed_integer) dtype = c10::kByte;
  return tensor_on(storage, {dtype, {bytes / static_cast<int64_t>(c10::elementSize(dtype))}, {1}}, 0);
}

std::optional<std::string> disagreement(const at::Tensor& actual, const at::Tensor& expected, bool uses_tf32,
                                        c10::function_ref<at::Tensor(Nudge&)> expected_when_nudged) {
  if (actual.equal(expected)) return std::nullopt;
  Comparison comparison(actual, expected, uses_tf32);
  if (!comparison.describe_differences()) return std::nullopt;
  for (int trial = 0; trial < kTrials; ++trial) {
    Nudge nudge(trial);
    comparison.allow_for(expected_when_nudged(nudge));
  }
  return comparison.describe_differences();
}

}  // namespace braid
