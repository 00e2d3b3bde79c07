// uniform_, normal_, exponential_ and multinomial, with eager's numbers for the seed. Only the generator's own
// recurrence is left to one thread.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/div.h>
#include <ATen/ops/empty.h>

#include <cmath>
#include <cstring>
#include <numbers>
#include <thread>

#include "backend/cpu/products/processor.h"
#include "backend/cpu/whole_ops/twister.h"
#include "backend/cpu/whole_ops/whole_ops.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// ATen generates fewer numbers than this faster than the generator's state can be copied.
constexpr int64_t kFewestDraws = 512;
constexpr int64_t kDrawsOfAThread = 1 << 13;
/// This many numbers stay in the L1 cache from one transformation to the next.
constexpr int64_t kDrawsAtOnce = 256 * kNormalGroup;
/// A mebibyte of them.
constexpr int64_t kDoublesAtOnce = 1 << 17;
/// Enough to go through several states of the generator, and no multiple of any group.
constexpr int64_t kTrialDraws = 4099;

void make_uniform(float* words, int64_t count, double from, double to) {
  kernels().uniform_floats(words, count, static_cast<float>(from), static_cast<float>(to));
}
void make_uniform(double* words, int64_t count, double from, double to) {
  kernels().uniform_doubles(words, count, from, to);
}

void make_normal(float* numbers, int64_t count, double mean, double deviation) {
  box_muller(numbers, count, static_cast<float>(mean), static_cast<float>(deviation));
}
void make_normal(double* numbers, int64_t count, double mean, double deviation) {
  constexpr int64_t kHalf = kNormalGroup / 2;
  for (int64_t point = 0; point < count / 2; ++point) {
    double* const first = numbers + point / kHalf * kNormalGroup + point % kHalf;
    const double length = std::sqrt(-2 * std::log(1 - first[0])), angle = 2 * std::numbers::pi * first[kHalf];
    first[0] = std::fma(length * std::cos(angle), deviation, mean);
    first[kHalf] = std::fma(length * std::sin(angle), deviation, mean);
  }
}

/// One thread fills the memory with the generator's words. The others follow it with `transform(part, count)`, while
/// those are still in cache, and it joins them when it is done.
template <class Number, class Transform>
void draw_into(Number* numbers, int64_t count, const at::Generator& generator, const Transform& transform) {
  std::atomic<int64_t> drawn = 0, taken = 0;
  run_parts(threads_for(count, kDrawsOfAThread), [&](int64_t part) {
    const auto keep = [&](const uint32_t* words, int64_t first, int64_t length) {
      std::memcpy(numbers + first, words, length * sizeof(Number));
      drawn.store(first + length, std::memory_order_release);
    };
    if (part == 0) draw_words(generator, count, sizeof(Number) / sizeof(uint32_t), keep);
    for (int64_t first = 0; (first = taken.fetch_add(kDrawsAtOnce)) < count;) {
      const int64_t end = std::min(first + kDrawsAtOnce, count);
      while (drawn.load(std::memory_order_acquire) < end) std::this_thread::yield();
      transform(numbers + first, end - first);
    }
  });
}

enum class Distribution : uint8_t { Uniform, Normal };

/// The parameters are the two ends, or the mean and the deviation.
template <Distribution kDistribution, class Number>
void fill(const at::Tensor& tensor, double first, double second, const at::Generator& generator) {
  auto* const numbers = tensor.data_ptr<Number>();
  const int64_t count = tensor.numel();
  const auto transform = [&](Number* part, int64_t length) {
    if (kDistribution == Distribution::Uniform) return make_uniform(part, length, first, second);
    make_uniform(part, length, 0, 1);
    make_normal(part, length - length % kNormalGroup, first, second);
  };
  draw_into(numbers, count, generator, transform);
  // Eager fills the end of a tensor with a whole group of further draws.
  if (kDistribution == Distribution::Normal && count % kNormalGroup != 0)
    draw_into(numbers + count - kNormalGroup, kNormalGroup, generator, transform);
}

/// Eager draws these in double, whatever the dtype.
void fill_exponentially(const at::Tensor& tensor, double rate, const at::Generator& generator) {
  const at::Tensor doubles = at::empty({std::min(tensor.numel(), kDoublesAtOnce)}, c10::kDouble);
  for (const at::Tensor& part : tensor.view(-1).split(kDoublesAtOnce)) {
    draw_into(doubles.data_ptr<double>(), part.numel(), generator,
              [factor = -1 / rate](double* numbers, int64_t count) {
                make_uniform(numbers, count, 0, 1);
                std::transform(numbers, numbers + count, numbers,
                               [&](double uniform) { return factor * std::log1p(-uniform); });
              });
    part.copy_(doubles.narrow(0, 0, part.numel()));
  }
}

/// The last bits of ATen's numbers depend on its release and on its compiler.
template <Distribution kDistribution, class Number>
bool aten_fills_the_same() {
  constexpr double kFirst = 0.3, kSecond = 1.7;
  const at::Generator own = at::detail::createCPUGenerator(), atens = own.clone();
  const at::Tensor drawn = at::empty({kTrialDraws}, c10::CppTypeToScalarType<Number>::value), expected = drawn.clone();
  fill<kDistribution, Number>(drawn, kFirst, kSecond, own);
  kDistribution == Distribution::Uniform ? expected.uniform_(kFirst, kSecond, atens)
                                         : expected.normal_(kFirst, kSecond, atens);
  return drawn.equal(expected) && own.get_state().equal(atens.get_state());
}

template <Distribution kDistribution, class Number>
bool fill_as_aten(const at::Tensor& tensor, double first, double second, const at::Generator& generator) {
  static const bool is_atens_way = aten_fills_the_same<kDistribution, Number>();
  if (is_atens_way) fill<kDistribution, Number>(tensor, first, second, generator);
  return is_atens_way;
}

/// Samples without replacement by an exponential race: each category gets an exponential time whose rate is its weight,
/// and the earliest `count` win.
at::Tensor winners(const at::Tensor& weights, int64_t count, const at::Generator& generator) {
  at::Tensor speeds = new_array(weights.sizes(), weights.strides(), weights.scalar_type());
  fill_exponentially(speeds, 1, generator);
  at::div_out(speeds, weights, speeds);
  return count == 1 ? speeds.argmax(-1, /*keepdim=*/true) : std::get<1>(speeds.topk(count));
}

/// Some builds of PyTorch have MKL draw them.
bool aten_draws_exponentials_the_same() {
  static const bool is_the_same = [] {
    constexpr double kRate = 0.3;
    const at::Generator own = at::detail::createCPUGenerator(), atens = own.clone();
    const at::Tensor drawn = at::empty({kTrialDraws}, c10::kDouble);
    fill_exponentially(drawn, kRate, own);
    return drawn.equal(drawn.clone().exponential_(kRate, atens)) &&
           winners(drawn, 1, own).equal(drawn.multinomial(1, /*replacement=*/false, atens)) &&
           own.get_state().equal(atens.get_state());
  }();
  return is_the_same;
}

bool is_worth_filling(const at::Tensor& tensor, const c10::IValue& generator) {
  return is_contiguous_array(tensor) && tensor.numel() >= kFewestDraws && generator.isGenerator() &&
         generator.toGenerator().device().is_cpu() && has_floats_or_doubles(tensor);
}

template <Distribution kDistribution>
std::optional<torch::jit::Stack> draw(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kSelf, kFirst, kSecond, kGenerator };
  // ATen refuses parameters whose range overflows.
  constexpr double kLargestParameter = 1e30;
  const at::Tensor& self = arguments[kSelf].toTensor();
  const double first = arguments[kFirst].toDouble(), second = arguments[kSecond].toDouble();
  const bool has_valid_parameters = std::abs(first) < kLargestParameter && second < kLargestParameter &&
                                    second >= (kDistribution == Distribution::Uniform ? first : 0);
  if (!has_valid_parameters || !is_worth_filling(self, arguments[kGenerator])) return std::nullopt;
  const auto fill_self =
      self.scalar_type() == c10::kFloat ? fill_as_aten<kDistribution, float> : fill_as_aten<kDistribution, double>;
  const bool is_filled = fill_self(self, first, second, arguments[kGenerator].toGenerator());
  return is_filled ? std::optional(torch::jit::Stack{self}) : std::nullopt;
}

}  // namespace

std::optional<torch::jit::Stack> whole::uniform(c10::ArrayRef<c10::IValue> arguments) {
  return draw<Distribution::Uniform>(arguments);
}

std::optional<torch::jit::Stack> whole::normal(c10::ArrayRef<c10::IValue> arguments) {
  return draw<Distribution::Normal>(arguments);
}

std::optional<torch::jit::Stack> whole::exponential(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kSelf, kRate, kGenerator };
  const at::Tensor& self = arguments[kSelf].toTensor();
  const double rate = arguments[kRate].toDouble();
  if (!(rate > 0) || !is_worth_filling(self, arguments[kGenerator]) || !aten_draws_exponentials_the_same())
    return std::nullopt;
  fill_exponentially(self, rate, arguments[kGenerator].toGenerator());
  return torch::jit::Stack{self};
}

std::optional<torch::jit::Stack> whole::multinomial(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kWeights, kSamples, kReplaces, kGenerator };
  // ATen refuses more than a float can count.
  constexpr int64_t kMostCategories = int64_t{1} << std::numeric_limits<float>::digits;
  const at::Tensor& weights = arguments[kWeights].toTensor();
  const int64_t samples = arguments[kSamples].toInt();
  if (!is_worth_filling(weights, arguments[kGenerator]) || weights.dim() > 2 || weights.size(-1) > kMostCategories ||
      samples < 1 || samples > weights.size(-1) || (samples > 1 && arguments[kReplaces].toBool()))
    return std::nullopt;
  const at::Tensor largest = weights.amax(-1);
  const bool are_valid = weights.min().item<double>() >= 0 && (largest.gt(0) & largest.isfinite()).all().item<bool>();
  if (!are_valid || !aten_draws_exponentials_the_same()) return std::nullopt;
  return torch::jit::Stack{winners(weights, samples, arguments[kGenerator].toGenerator())};
}

}  // namespace braid
