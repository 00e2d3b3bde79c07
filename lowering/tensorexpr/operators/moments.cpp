// Every formula for the mean and variance has two steps. It finds a centre near the mean, and then sums the distances
// from that centre and their squares. The sum of the distances corrects both the centre and the sum of the squares.

#include "lowering/tensorexpr/operators/moments.h"

#include <algorithm>
#include <limits>

namespace braid::te {
namespace {

/// The mean of one element in k is at most sqrt(k) deviations from the mean of all, so even the worst sample costs only
/// log2(k) bits.
constexpr int64_t kElementsPerSample = 16;

constexpr double kInfinite = std::numeric_limits<double>::infinity();

/// Dividing first keeps the sum in range.
Term rough_mean(OpBuilder& op, Term x, const AxisList& axes) {
  return op.reduce(Op::ReduceSum, x * (1 / op.size(op.count(axes), x.type())), axes);
}

Term mean_of_sample(OpBuilder& op, Term x, const AxisList& axes) {
  const int64_t longest = *std::ranges::max_element(axes, {}, [&](int64_t axis) { return op.count({axis}).hint(); });
  const Sym length = op.count({longest});
  op.resize_axis(longest, (length + (kElementsPerSample - 1)) / kElementsPerSample);
  const Term mean = rough_mean(op, x, axes);
  op.resize_axis(longest, length);
  return mean;
}

/// Moments from the distances to a centre, and the plain sum of their squares.
struct Sweep {
  Sweep(OpBuilder& op, Term centre, Term distance, Term unit, const AxisList& axes) {
    const Term sum = op.reduce(Op::ReduceSum, distance, axes);
    total = op.reduce(Op::ReduceSum, distance * distance, axes);
    const Term shift = sum / op.size(op.count(axes), sum.type());
    const Term squares = total - sum * shift;
    // If all elements are equal, `squares` is only rounding error, which this bounds relative to `total`.
    const double noise = 8 * (sum.type() == DType::Float ? std::numeric_limits<float>::epsilon()
                                                         : std::numeric_limits<double>::epsilon());
    // Squares that overflow make the spread infinite, and an infinite element makes it NaN.
    const Term unbounded = select(abs(sum) < kInfinite, total, squares);
    result = {centre + shift * unit,
              select(eq(total, kInfinite), unbounded, select(squares <= total * noise, 0, squares)), unit};
  }

  Moments result;
  Term total;
};

Moments choose(Term condition, const Moments& a, const Moments& b) {
  return {select(condition, a.mean, b.mean), select(condition, a.squares, b.squares),
          select(condition, a.unit, b.unit)};
}

/// The centre is off by a few of its own ulps, and for a huge one even their squares would overflow.
Moments around(OpBuilder& op, Term x, Term centre, const AxisList& axes) {
  const bool is_float = x.type() == DType::Float;
  const Term is_huge = abs(centre) > (is_float ? 0x1p32 : 0x1p256);
  const double large_unit = is_float ? 0x1p64 : 0x1p512;
  const Term scale = select(is_huge, 1 / large_unit, centre.constant(1));
  return Sweep(op, centre, fma(x, scale, -(centre * scale)), select(is_huge, large_unit, centre.constant(1)), axes)
      .result;
}

/// Sums in three units at once, and then takes the one in which nothing has overflowed or vanished.
Moments around_at_any_scale(OpBuilder& op, Term x, Term centre, const AxisList& axes) {
  // In the large unit, 2^34 squares of the largest distance have a finite sum. In the small one, the square of the
  // least distance is a normal float.
  constexpr double kLargeUnit = 0x1p82;
  constexpr double kSmallUnit = 0x1p-100;
  // Beside this, the squares that vanish in a unit of 1 do not count.
  constexpr double kLeastPlainTotal = 0x1p-90;
  const Sweep plain(op, centre, x - centre, x.constant(1), axes);
  const Sweep large(op, centre, fma(x, x.constant(1 / kLargeUnit), centre * (-1 / kLargeUnit)), x.constant(kLargeUnit),
                    axes);
  const Sweep small(op, centre, (x - centre) * (1 / kSmallUnit), x.constant(kSmallUnit), axes);
  return choose(eq(plain.total, kInfinite), large.result,
                choose(plain.total < kLeastPlainTotal, small.result, plain.result));
}

}  // namespace

Moments moments(OpBuilder& op, const View& source, Term x, const AxisList& axes, Spread spread) {
  const bool in_rows = std::ranges::any_of(axes, [&](int64_t d) {
    return op.costs().operators.follows_sizes_alone ? d == source.dim() - 1 : source.strides[d].is(1);
  });
  const bool can_sweep_twice =
      axes.empty() || (in_rows && op.chooses_at_most(op.count(axes), op.costs().operators.longest_cached_row));
  if (x.type() == DType::Double) return around(op, x, rough_mean(op, x, axes), axes);
  if (!op.costs().operators.doubles_are_cheap) {
    const Term centre = can_sweep_twice ? rough_mean(op, x, axes) : mean_of_sample(op, x, axes);
    return spread == Spread::Any ? around_at_any_scale(op, x, centre, axes) : around(op, x, centre, axes);
  }
  if (can_sweep_twice && spread == Spread::OfNorms) return around(op, x, rough_mean(op, x, axes), axes);
  // Doubles hold the square of any float, and have so many spare bits that any element will do for a centre. But
  // loading one element keeps x's producer from fusing, so a second sweep is better where the row stays in cache.
  const Term wide = widen(x, DType::Double);
  const Term centre = can_sweep_twice ? rough_mean(op, wide, axes) : op.first(wide, axes);
  return Sweep(op, centre, wide - centre, wide.constant(1), axes).result;
}

}  // namespace braid::te
