// Fourier transforms that keep their plans. ATen has MKL compute the tables of a transform anew at each call, which can
// take longer than the transform does. These make the same plans with the MKL inside LibTorch, and so give the same
// bits.

#include "ops/shape_rules/fourier.h"

#include <ATen/Parallel.h>
#include <ATen/native/SpectralOpsUtils.h>
#include <c10/util/strides.h>

#include <cmath>
#include <list>
#include <numeric>

#include "backend/cpu/whole_ops/mkl_dfti.h"
#include "backend/cpu/whole_ops/whole_ops.h"

namespace braid {
namespace {

/// A thread keeps so many plans. A step of a spectral method needs two to four.
constexpr size_t kKeptFourierPlans = 8;
/// A plan's tables are a few times as large as one line, so this bounds the memory that is kept.
constexpr int64_t kLongestPlannedLine = 1 << 17;

enum class Direction : uint8_t { Forward, Backward };

/// A transform of each of some signals, into contiguous results.
struct Transform {
  bool operator==(const Transform&) const = default;

  c10::ScalarType input_dtype, output_dtype;
  /// The number of signals, and then the sizes of one.
  c10::DimVector input_sizes, input_strides, output_sizes;
  Direction direction;
  at::native::fft_norm_mode normalization;
  /// MKL divides its work when it plans.
  int threads;
};

class FourierPlan {
 public:
  explicit FourierPlan(Transform given) : transform(std::move(given)) {
    const bool has_real_input = !c10::isComplexType(transform.input_dtype);
    const bool has_real_side = has_real_input || !c10::isComplexType(transform.output_dtype);
    const c10::IntArrayRef signal =
        c10::IntArrayRef(has_real_input ? transform.input_sizes : transform.output_sizes).slice(1);
    create(has_real_side ? dfti::kReal : dfti::kComplex, signal);
    set(dfti::kPlacement, dfti::kNotInPlace);
    set(dfti::kNumberOfTransforms, transform.input_sizes[0]);
    set_layout(dfti::kInputDistance, dfti::kInputStrides, transform.input_strides);
    set_layout(dfti::kOutputDistance, dfti::kOutputStrides, c10::contiguous_strides(transform.output_sizes));
    if (has_real_side) set(dfti::kConjugateEvenStorage, dfti::kComplexComplex);
    if (transform.normalization != at::native::fft_norm_mode::none) {
      const auto count = static_cast<double>(c10::multiply_integers(signal));
      set(transform.direction == Direction::Forward ? dfti::kForwardScale : dfti::kBackwardScale,
          1 / (transform.normalization == at::native::fft_norm_mode::by_n ? count : std::sqrt(count)));
    }
    check(DftiCommitDescriptor(descriptor_.get()));
  }

  /// MKL does not write the input of a transform that is not in place, unless it gives real signals of several
  /// dimensions.
  void run(const at::Tensor& input, const at::Tensor& output) const {
    const auto compute = transform.direction == Direction::Forward ? DftiComputeForward : DftiComputeBackward;
    check(compute(descriptor_.get(), const_cast<void*>(input.const_data_ptr()), output.data_ptr()));
  }

  const Transform transform;

 private:
  struct Free {
    void operator()(dfti::Descriptor* descriptor) const { DftiFreeDescriptor(&descriptor); }
  };

  static void check(dfti::Status status) { TORCH_CHECK(status == 0, "MKL FFT error: ", DftiErrorMessage(status)); }

  void create(dfti::Value domain, c10::IntArrayRef signal) {
    const bool has_floats = c10::toRealValueType(transform.input_dtype) == c10::kFloat;
    dfti::Descriptor* created = nullptr;
    if (signal.size() == 1) {
      check((has_floats ? DftiCreateDescriptor_s_1d : DftiCreateDescriptor_d_1d)(&created, domain, signal[0]));
    } else {
      check((has_floats ? DftiCreateDescriptor_s_md : DftiCreateDescriptor_d_md)(&created, domain, std::ssize(signal),
                                                                                 signal.data()));
    }
    descriptor_.reset(created);
  }

  template <class Value>
  void set(dfti::Parameter parameter, Value value) {
    check(DftiSetValue(descriptor_.get(), parameter, value));
  }

  void set_layout(dfti::Parameter distance, dfti::Parameter strides, c10::DimVector steps) {
    set(distance, std::exchange(steps[0], 0));  // MKL's strides start with an offset
    set(strides, steps.data());
  }

  std::unique_ptr<dfti::Descriptor, Free> descriptor_;
};

const FourierPlan& plan_for(Transform transform) {
  thread_local std::list<FourierPlan> latest_first;
  const auto known = std::ranges::find(latest_first, transform, &FourierPlan::transform);
  if (known != latest_first.end()) {
    latest_first.splice(latest_first.begin(), latest_first, known);
  } else {
    latest_first.emplace_front(std::move(transform));
    if (latest_first.size() > kKeptFourierPlans) latest_first.pop_back();
  }
  return latest_first.front();
}

/// The three ops share these, and each has one more.
enum FourierArgument : uint8_t { kSignals, kTransformedDims, kNormalization, kOwnArgument };

/// Whether MKL can plan for these signals as they lie. It mistakes a stride of 0.
bool has_plannable_signals(c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& input = arguments[kSignals].toTensor();
  const c10::DimVector dims = arguments[kTransformedDims].toDimVector();
  const c10::ScalarType part = c10::toRealValueType(input.scalar_type());
  if (!dfti::is_present() || (part != c10::kFloat && part != c10::kDouble) || !is_plain_array(input) ||
      input.is_conj() || std::ranges::count(input.strides(), 0) > 0 || dims.empty() ||
      std::ssize(dims) > dfti::kMostDims)
    return false;
  const int64_t normalization = arguments[kNormalization].toInt();
  if (normalization < 0 || normalization > static_cast<int64_t>(at::native::fft_norm_mode::by_n)) return false;
  return std::ranges::all_of(dims, [&](int64_t dim) {
    return dim >= 0 && dim < input.dim() && std::ranges::count(dims, dim) == 1 && input.size(dim) > 1 &&
           input.size(dim) <= kLongestPlannedLine;
  });
}

/// One call of MKL, along all of `dims`. The last of them gets `last_size`.
struct FourierPass {
  c10::IntArrayRef dims;
  Direction direction;
  int64_t normalization;
  c10::ScalarType dtype;
  int64_t last_size;
};

/// The dimensions of the batch and then those of a signal, each from the outermost in the result.
c10::DimVector dims_in_memory_order(const at::Tensor& result, c10::IntArrayRef transformed) {
  c10::DimVector order(result.dim());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t dim) {
    return std::tuple(std::ranges::count(transformed, dim), -result.stride(dim), dim);
  });
  return order;
}

at::Tensor transform_signals(const at::Tensor& input, const FourierPass& pass) {
  c10::DimVector sizes(input.sizes());
  sizes[pass.dims.back()] = pass.last_size;
  const bool has_real_side = pass.dtype != input.scalar_type();
  at::Tensor output =
      new_array(sizes, shape::transformed(input.strides(), sizes, pass.dims, has_real_side).strides, pass.dtype);
  const c10::DimVector order = dims_in_memory_order(output, pass.dims);
  const auto with_one_batch_dim = [&](const at::Tensor& tensor) {
    c10::DimVector merged{1};
    for (const int64_t dim : c10::IntArrayRef(order).slice(order.size() - pass.dims.size()))
      merged.push_back(tensor.size(dim));
    merged[0] = tensor.numel() / c10::multiply_integers(merged);
    return merged;
  };
  // This copies only if the dimensions of the batch do not merge.
  const at::Tensor signals = input.permute(order).reshape(with_one_batch_dim(input));
  at::internal::lazy_init_num_threads();
  plan_for({input.scalar_type(), pass.dtype, c10::DimVector(signals.sizes()), c10::DimVector(signals.strides()),
            with_one_batch_dim(output), pass.direction, static_cast<at::native::fft_norm_mode>(pass.normalization),
            at::get_num_threads()})
      .run(signals, output);
  return output;
}

at::Tensor transform_complex_signals(const at::Tensor& input, c10::IntArrayRef dims, Direction direction,
                                     int64_t normalization) {
  return transform_signals(input, {dims, direction, normalization, input.scalar_type(), input.size(dims.back())});
}

}  // namespace

std::optional<torch::jit::Stack> whole::complex_transform(c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& input = arguments[kSignals].toTensor();
  if (!input.is_complex() || !has_plannable_signals(arguments)) return std::nullopt;
  const Direction direction = arguments[kOwnArgument].toBool() ? Direction::Forward : Direction::Backward;
  return torch::jit::Stack{transform_complex_signals(input, arguments[kTransformedDims].toDimVector(), direction,
                                                     arguments[kNormalization].toInt())};
}

std::optional<torch::jit::Stack> whole::transform_from_real(c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& input = arguments[kSignals].toTensor();
  const bool is_one_sided = arguments[kOwnArgument].toBool();
  if (input.is_complex() || !is_one_sided || !has_plannable_signals(arguments)) return std::nullopt;
  const c10::DimVector dims = arguments[kTransformedDims].toDimVector();
  return torch::jit::Stack{
      transform_signals(input, {dims, Direction::Forward, arguments[kNormalization].toInt(),
                                c10::toComplexType(input.scalar_type()), input.size(dims.back()) / 2 + 1})};
}

std::optional<torch::jit::Stack> whole::transform_to_real(c10::ArrayRef<c10::IValue> arguments) {
  at::Tensor input = arguments[kSignals].toTensor();
  if (!input.is_complex() || !has_plannable_signals(arguments)) return std::nullopt;
  const c10::DimVector dims = arguments[kTransformedDims].toDimVector();
  const int64_t length = arguments[kOwnArgument].toInt(), normalization = arguments[kNormalization].toInt();
  if (input.size(dims.back()) != length / 2 + 1) return std::nullopt;
  // Eager takes the other dimensions first, which defines the result where the input lacks a real signal's symmetry.
  const c10::IntArrayRef others = c10::IntArrayRef(dims).slice(0, dims.size() - 1);
  if (!others.empty()) input = transform_complex_signals(input, others, Direction::Backward, normalization);
  return torch::jit::Stack{transform_signals(
      input, {dims.back(), Direction::Backward, normalization, c10::toRealValueType(input.scalar_type()), length})};
}

}  // namespace braid
