// A part of library.inc: the transcendentals and the remainder.
//
// A plan may compute one element in several kernels, and all must agree. So a lane's result depends on that lane's
// operands alone: not on its neighbours, its place or the number of lanes.
//
// Most come from glibc's libmvec, whose last bits differ between widths, so only the widest form is called. It takes
// overflows and the edges of a domain lane by lane, at ten to thirty times the cost. Ordinary data is full of those
// (masked scores, zeros, negative bases), so they are answered here and never reach it.

template <class V> using BitsOf = Like<V, Lane<MaskOf<V>>>;
template <class V> INLINE V constant(double x) { return splat<V>(x); }
constexpr double kInfinity = __builtin_inf(), kNan = __builtin_nan("");

// Gives op_<name> for every width from whole_<name>, which takes whole registers.
#define AT_ANY_WIDTH(name) \
  template <class V, class... Rest> INLINE V op_##name(V a, Rest... rest) { \
    if constexpr (sizeof(V) == kVectorBytes) return whole_##name(a, rest...); \
    else return half_of<0>(op_##name(joined(a, a), joined(rest, rest)...)); \
  }

// The library. libmvec has all of these from glibc 2.35 on. Before that each lane calls libm.
// Generated kernels are told the release that Braid was built with, so that they call what its interpreter does.

#ifndef GLIBC_RELEASE
#define GLIBC_RELEASE (__GLIBC__ * 100 + __GLIBC_MINOR__)
#endif
#if GLIBC_RELEASE >= 235
#define SYMBOL(T, operands, name) SYMBOL_##T(#operands "_" #name)
#define SYMBOL_float(rest) asm(FLOAT_ABI rest "f")
#define SYMBOL_double(rest) asm(DOUBLE_ABI rest)
#define UNARY(T, name) __attribute__((const)) Register<T> library_##name(Register<T>) SYMBOL(T, v, name);
#define BINARY(T, name) __attribute__((const)) Register<T> library_##name(Register<T>, Register<T>) SYMBOL(T, vv, name);
#else
// Under other names, so that the compiler does not evaluate a constant with other roundings.
#define SYMBOL_float(name) asm(#name "f")
#define SYMBOL_double(name) asm(#name)
#define UNARY(T, name) \
  T one_##name(T) SYMBOL_##T(name); \
  INLINE Register<T> library_##name(Register<T> a) { FOR_LANES(Register<T>) a[l] = one_##name(a[l]); return a; }
#define BINARY(T, name) \
  T one_##name(T, T) SYMBOL_##T(name); \
  INLINE Register<T> library_##name(Register<T> a, Register<T> b) { FOR_LANES(Register<T>) a[l] = one_##name(a[l], b[l]); return a; }
#endif
#define IMPORT(arity, name) arity(float, name) arity(double, name)
#define AS_IT_IS(arity, name) \
  IMPORT(arity, name) \
  template <class... V> INLINE auto whole_##name(V... operands) { return library_##name(operands...); } \
  AT_ANY_WIDTH(name)
AS_IT_IS(UNARY, tan) AS_IT_IS(UNARY, atan) AS_IT_IS(UNARY, tanh) AS_IT_IS(BINARY, atan2)

// Exponentials

template <class V> INLINE V multiply_add(V a, V b, V c) {
  if constexpr (kIsRegister<V>) return op_fma(a, b, c);
  else return a * b + c;
}

template <class V> struct Format {
  static constexpr int kFractionBits = kIsFloat<V> ? 23 : 52;
  // Powers of two beyond these round to zero and to infinity.
  static constexpr double kLowestPower = kIsFloat<V> ? -150.5 : -1075.5, kHighestPower = kIsFloat<V> ? 129 : 1025;
  // Adding this rounds to a whole number, and leaves that number in the low bits.
  static constexpr double kRounder = 1.5 * (1ll << kFractionBits);
};
constexpr double kLn2 = 0.6931471805599453;

constexpr double factorial(int k) { return k < 2 ? 1 : k * factorial(k - 1); }
template <int k, int kLastTerm, class V> INLINE V series_from(V r) {
  constexpr double kCoefficient = 1 / factorial(k);
  if constexpr (k == kLastTerm) return constant<V>(kCoefficient);
  else return multiply_add(series_from<k + 1, kLastTerm>(r), r, constant<V>(kCoefficient));
}

template <class V, class... Rest> INLINE V polynomial(V x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) return constant<V>(first);
  else return multiply_add(polynomial(x, rest...), x, constant<V>(first));
}

// Within a tenth of an ulp for |r| <= ln(2) / 2: a minimax fit for floats, and Taylor's series for doubles.
template <class V> INLINE V exp_near_zero(V r) {
  if constexpr (kIsFloat<V>) return polynomial(r, 1, 1, 0.49999994, 0.166665211, 0.0416682586, 0.00836868584, 0.00138218445);
  else return series_from<0, 13>(r);
}

// e^r * 2^n, where `rounded` is n + kRounder.
template <class V> INLINE V scaled_exp(V r, V n, V rounded) {
  const V value = exp_near_zero(r);
  if constexpr (kScalesByPowers) return native_scale(value, n);
  // In two factors, since 2^n itself may be out of range. The first product is exact.
  const BitsOf<V> half_n = (BitsOf<V>)rounded << (Format<V>::kFractionBits - 1), one = (BitsOf<V>)constant<V>(1);
  const BitsOf<V> first = half_n & (BitsOf<V>)constant<V>(-kInfinity);
  return value * (V)(one + first) * (V)(one + half_n + half_n - first);
}

// Keeps NaN. Lanes that vanish compute e^0 instead, since processors are slow to underflow too.
template <bool kIsNatural, class V> INLINE V exponential(V x, double lowest_power = Format<V>::kLowestPower) {
  constexpr double kUnit = kIsNatural ? kLn2 : 1;
  const auto vanishes = x < constant<V>(lowest_power * kUnit);
  const V highest = constant<V>(Format<V>::kHighestPower * kUnit), rounder = constant<V>(Format<V>::kRounder);
  if constexpr (kIsRegister<V>) x = native_min(x, highest);
  else x = highest < x ? highest : x;
  x = vanishes ? V{} : x;
  const V rounded = kIsNatural ? multiply_add(x, constant<V>(1 / kLn2), rounder) : x + rounder;
  const V n = rounded - rounder;
  // ln(2) in two parts, the first so short that its product with n is exact.
  constexpr double kLn2High = 45426.0 / 65536, kLn2Low = 1.4286068203094173e-6;
  const V r = kIsNatural ? multiply_add(n, constant<V>(-kLn2Low), multiply_add(n, constant<V>(-kLn2High), x))
                         : (x - n) * constant<V>(kLn2);
  return vanishes ? V{} : scaled_exp(r, n, rounded);
}
template <class V> INLINE V whole_exp(V x) { return exponential<true>(x); }
template <class V> INLINE V whole_exp2(V x) { return exponential<false>(x); }
AT_ANY_WIDTH(exp) AT_ANY_WIDTH(exp2)

// Functions that level off

// Beyond this, neither 1 nor e^-x counts beside e^x.
constexpr double kLargeExponent = 80;

IMPORT(UNARY, expm1) IMPORT(UNARY, erfc)
template <class V> INLINE V whole_expm1(V x) {
  if (!any_lane(x != 0)) return x;  // as where no input of an ELU is negative
  const V rounds_to_minus_one = constant<V>(-40);
  const auto is_large = x > constant<V>(kLargeExponent);
  const V value = library_expm1(x < rounds_to_minus_one ? rounds_to_minus_one : is_large ? V{} : x);
  return __builtin_expect(any_lane(is_large), 0) ? is_large ? whole_exp(x) : value : value;
}
template <class V> INLINE V whole_erfc(V x) {
  const auto vanishes = x > constant<V>(kIsFloat<V> ? 10.1 : 27.3);
  const V value = library_erfc(vanishes ? V{} : x);
  return vanishes ? V{} : value;
}
AT_ANY_WIDTH(expm1) AT_ANY_WIDTH(erfc)

IMPORT(UNARY, erf)
// The range up to 4, where erf rounds to 1, in sixteen pieces. The rows are a centre at which erf is very nearly a float,
// that float, and a minimax fit of the rest in powers of the distance from the centre. The first piece leaves out x itself.
constexpr double kErfPiecesInAUnit = 3.85;
constexpr Vec<float, 16> kErfPieces[] = {
    {0, 0.259766787, 0.519317448, 0.779328227, 1.03911424, 1.2988075, 1.5581913, 1.81851459, 2.07741785, 2.33755326, 2.61330032,
     2.8492465, 3.1232059, 3.38196397, 3.65332007, 3.86749363},
    {0, 0.286653757, 0.537310719, 0.729597688, 0.858310759, 0.933759272, 0.972448587, 0.989881933, 0.996695697, 0.999052942,
     0.999780774, 0.999944091, 0.999989986, 0.999998271, 0.999999762, 0.99999994},
    {0.128379166, 1.05474973, 0.861648142, 0.614731193, 0.383285105, 0.208854243, 0.0995417684, 0.0413280763, 0.0150725087,
     0.00477972114, 0.00122043421, 0.000336326106, 6.54896721e-05, 1.21658677e-05, 1.80329425e-06, 3.60159703e-07},
    {3.31978271e-07, -0.273984134, -0.447462946, -0.479074538, -0.398277998, -0.271264136, -0.15510726, -0.0751564801,
     -0.031311769, -0.0111724688, -0.00318911392, -0.000958136574, -0.00020447727, -4.11262845e-05, -6.58548015e-06,
     8.0421687e-06},
    {-0.376144409, -0.304154605, -0.13231656, 0.0439846665, 0.148139834, 0.165259287, 0.12794356, 0.0773405805, 0.0383418985,
     0.0158182643, 0.00514605129, 0.00170888216, 0.000403673213, 8.86044363e-05, 1.53833225e-05, -1.47461969e-05},
    {0.000326753332, 0.129874974, 0.182359159, 0.142008141, 0.0559866652, -0.0163812712, -0.0475708395, -0.0451227687,
     -0.0294135492, -0.0148371151, -0.0057122563, -0.00214229664, -0.000573483878, -0.000139611904, -2.66243405e-05,
     -0.000795751694},
    {0.110788845, 0.0784677118, 0.00259094685, -0.0567947216, -0.0672787353, -0.0407776833, -0.00866199005, 0.00952710584,
     0.012835592, 0.00905330572, 0.00462265359, 0.00185683847, 0.000608448638, 0.000165701, 3.79425292e-05, 0.00295024551},
};
template <class V> INLINE V erf_by_pieces(V x) {
  const V size = native_min(op_abs(x), constant<V>(4));
  const V piece = multiply_add(size, constant<V>(kErfPiecesInAUnit), constant<V>(Format<V>::kRounder));
  const V distance = size - native_pick_lanes(kErfPieces[0], piece);
  V rest = native_pick_lanes(kErfPieces[6], piece);
#pragma GCC unroll 4
  for (int row = 5; row > 1; --row) rest = multiply_add(rest, distance, native_pick_lanes(kErfPieces[row], piece));
  // In the first piece this is the size, since 0.25 lies between its end and the second piece's value.
  const V start = native_max(native_pick_lanes(kErfPieces[1], piece), native_min(size, constant<V>(0.25)));
  return op_copysign(multiply_add(rest, distance, start), x);
}
// The library looks each lane up in memory with AVX2, and is off by 4 ulp with AVX-512. These are minimax fits of
// erf(x) / x - 1 up to 1, and of log2(erfc(x)) from there to 4, where erf rounds to 1.
template <class V> INLINE V whole_erf(V x) {
  if constexpr (!kIsFloat<V> || !kIsRegister<V>) return library_erf(x);
  else if constexpr (kLooksUpSixteen) return erf_by_pieces(x);
  else {
    const V size = op_abs(x), four = constant<V>(4), rounder = constant<V>(Format<V>::kRounder);
    const V near = polynomial(x * x, 0.128379166, -0.37612626, 0.112835854, -0.026853811, 0.00518832402, -0.000801015762, 7.85372467e-05);
    const V power = polynomial((four < size ? four : size) - 1, -2.66841674, -3.80722427, -1.2163626, -0.0598728806, 0.0142696006, -0.0026346352, 0.000267735828);
    const V rounded = power + rounder, fraction = series_from<0, 6>((power - (rounded - rounder)) * constant<V>(kLn2));
    const V far = 1 - (V)((BitsOf<V>)fraction + ((BitsOf<V>)rounded << Format<V>::kFractionBits));
    return op_copysign(size >= 1 ? far : multiply_add(near, size, size), x);
  }
}
AT_ANY_WIDTH(erf)

// Hyperbolic functions, which overflow a little later than e^x

template <class V> __attribute__((noinline, const)) static V half_exp(V x) {
  const V root = whole_exp(x * constant<V>(0.5));
  return root * constant<V>(0.5) * root;
}
#define HYPERBOLIC(name, sign) \
  IMPORT(UNARY, name) \
  template <class V> INLINE V whole_##name(V x) { \
    const auto is_large = op_abs(x) > constant<V>(kLargeExponent); \
    const V value = library_##name(is_large ? V{} : x); \
    return any_lane(is_large) ? is_large ? op_copysign(half_exp(op_abs(x)), sign) : value : value; \
  } \
  AT_ANY_WIDTH(name)
HYPERBOLIC(sinh, x) HYPERBOLIC(cosh, V{})

// Trigonometry

// The library hands floats above 10,000 to libm. These are first brought within a quarter turn of a zero, in double,
// where two parts of pi leave bits to spare up to the largest.
constexpr double kLargeAngle = 8192, kLargestReducedAngle = 0x1p36;
template <class Half> INLINE Half angle_from_zero(Half x, double phase) {
  typedef Register<double> Wide;
  constexpr double kPi = 3.141592653589793, kRestOfPi = 1.2246467991473532e-16;
  const Wide angle = convert<Wide>(x), rounder = constant<Wide>(Format<Wide>::kRounder);
  const Wide rounded = angle * (1 / kPi) + phase + rounder, half_turns = rounded - rounder - phase;
  const Wide rest = op_fma(half_turns, constant<Wide>(-kRestOfPi), op_fma(half_turns, constant<Wide>(-kPi), angle));
  return convert<Half>((Wide)((BitsOf<Wide>)rest ^ (BitsOf<Wide>)rounded << 63));
}
IMPORT(UNARY, sin) IMPORT(UNARY, cos)
// sin(x + phase * pi) in the lanes that are large, and `others` in the rest.
template <class V> __attribute__((noinline, const)) static V with_large_sines(V x, MaskOf<V> is_large, double phase, V others) {
  return is_large ? library_sin(is_large ? joined(angle_from_zero(half_of<0>(x), phase), angle_from_zero(half_of<1>(x), phase)) : V{}) : others;
}
#define WAVE(name, phase) \
  INLINE Register<double> whole_##name(Register<double> x) { return library_##name(x); } \
  INLINE Register<float> whole_##name(Register<float> x) { \
    const auto is_large = (op_abs(x) > (float)kLargeAngle) & (op_abs(x) < (float)kLargestReducedAngle); \
    return any_lane(is_large) ? with_large_sines(x, is_large, phase, library_##name(is_large ? decltype(x){} : x)) : library_##name(x); \
  } \
  AT_ANY_WIDTH(name)
WAVE(sin, 0) WAVE(cos, 0.5)

// These are NaN outside [-1, 1].
#define ARC(name) \
  IMPORT(UNARY, name) \
  template <class V> INLINE V whole_##name(V x) { \
    const auto is_inside = op_abs(x) <= 1; \
    const V value = library_##name(is_inside ? x : V{}); \
    return is_inside ? value : constant<V>(kNan); \
  } \
  AT_ANY_WIDTH(name)
ARC(asin) ARC(acos)

// Logarithms, which are -inf at their pole and NaN below it

#define LOGARITHM(name, pole) \
  IMPORT(UNARY, name) \
  template <class V> INLINE V whole_##name(V x) { \
    const auto is_plain = (x > pole) & (x < constant<V>(kInfinity)); \
    const V value = library_##name(is_plain ? x : constant<V>(1)); \
    return is_plain ? value : x > pole ? x : x == pole ? constant<V>(-kInfinity) : constant<V>(kNan); \
  } \
  AT_ANY_WIDTH(name)
LOGARITHM(log, 0) LOGARITHM(log2, 0) LOGARITHM(log10, 0) LOGARITHM(log1p, -1)

// Powers

BINARY(double, pow)
// Both take a base that is positive and finite.
INLINE Register<double> positive_power(Register<double> base, Register<double> exponent) { return library_pow(base, exponent); }

// Floats go through double, where 2^(exponent * log2(base)) has bits to spare and stays in range. So short series do,
// within 0.6 ulp, and a power that is a float comes out exactly. libmvec's powf gathers from tables, and is slower.
template <int k, class V> INLINE V atanh_series_from(V square) {
  constexpr int kLastTerm = 11;
  const V coefficient = constant<V>(2 / kLn2 / k);
  if constexpr (k == kLastTerm) return coefficient;
  else return multiply_add(atanh_series_from<k + 2>(square), square, coefficient);
}
template <class V> INLINE V short_log2(V x) {
  // x is m * 2^e with m between sqrt(1/2) and sqrt(2), and ln(m) is 2 atanh(s).
  constexpr int kShift = Format<V>::kFractionBits, kExponentBias = 1023;
  const V one = constant<V>(1), rounder = constant<V>(Format<V>::kRounder);
  const BitsOf<V> lowest_m = (BitsOf<V>)constant<V>(0.7071067811865476), bits = (BitsOf<V>)x + ((BitsOf<V>)one - lowest_m);
  const V e = (V)(bits >> kShift | (BitsOf<V>)rounder) - (rounder + kExponentBias);
  const V m = (V)((bits & ((1ll << kShift) - 1)) + lowest_m), s = (m - one) / (m + one);
  return multiply_add(s, atanh_series_from<1>(s * s), e);
}
template <class V> INLINE V short_exp2(V x) {
  constexpr int kLastTerm = 8;
  const V beyond_floats = constant<V>(160), rounder = constant<V>(Format<V>::kRounder);
  x = beyond_floats < x ? beyond_floats : x;
  x = -beyond_floats > x ? -beyond_floats : x;
  const V rounded = x + rounder, r = (x - (rounded - rounder)) * constant<V>(kLn2);
  return series_from<0, kLastTerm>(r) * (V)(((BitsOf<V>)rounded << Format<V>::kFractionBits) + (BitsOf<V>)constant<V>(1));
}
template <class Half> INLINE Half power_in_double(Half base, Half exponent) {
  return __builtin_convertvector(short_exp2(convert<Register<double>>(exponent) * short_log2(convert<Register<double>>(base))), Half);
}
INLINE Register<float> positive_power(Register<float> base, Register<float> exponent) {
  return joined(power_in_double(half_of<0>(base), half_of<0>(exponent)), power_in_double(half_of<1>(base), half_of<1>(exponent)));
}

// Gives positive_power's bits in the lanes that whole_pow calls plain.
template <class V> __attribute__((noinline, const)) static V any_power(V base, V exponent) {
  const V one = constant<V>(1), infinity = constant<V>(kInfinity), size = op_abs(base);
  const auto is_in_range = (size > 0) & (size < infinity);
  const V inverse = size == 0 ? infinity : size == infinity ? V{} : size;
  const V limit = exponent > 0 ? size : exponent < 0 ? inverse : exponent;
  V value = positive_power(is_in_range ? size : one, exponent);
  value = is_in_range ? value : limit;
  value = (exponent == 0) | (base == 1) | ((base == -1) & (op_abs(exponent) == infinity)) ? one : value;
  const auto is_whole = op_trunc(exponent) == exponent;
  const V half = exponent * constant<V>(0.5);
  value = is_whole & (op_trunc(half) != half) ? op_copysign(value, base) : value;
  return (base < 0) & (size < infinity) & ~is_whole ? constant<V>(kNan) : value;
}
template <class V> __attribute__((noinline, const)) static V whole_pow(V base, V exponent) {
  const auto is_plain = (base > 0) & (base + op_abs(exponent) < constant<V>(kInfinity));
  return any_lane(~is_plain) ? any_power(base, exponent) : positive_power(base, exponent);
}
AT_ANY_WIDTH(pow)

// Remainders

// What a rounded quotient leaves is itself a float, so each round is exact, and takes off as many bits as a float has.
// Where the quotient would overflow, a multiple of the divisor goes first.
template <class V> INLINE V op_fmod(V a, V b) {
  if constexpr (!kIsFloating<V>) return a % (b == -1 ? -b : b);
  else {
    const V divisor = op_abs(b), infinity = constant<V>(kInfinity);
    V rest = (divisor > 0) & (op_abs(a) < infinity) ? op_abs(a) : constant<V>(kNan);
    do {
      V multiple = divisor, quotient;
      while (any_lane(op_abs(quotient = op_trunc(rest / multiple)) == infinity))
        multiple = op_abs(quotient) == infinity ? multiple * constant<V>(0x1p64) : multiple;
      rest = quotient == 0 ? rest : op_fma(-quotient, multiple, rest);
    } while (any_lane(op_abs(rest) >= divisor));
    return op_copysign(rest < 0 ? rest + divisor : rest, a);
  }
}
