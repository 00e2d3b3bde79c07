// The start of every generated CUDA source. It includes no header, so NVRTC needs no toolkit. Each thread works on
// the few lanes of a Vec.
#define INLINE __device__ __forceinline__
#define FOR_LANES(count) _Pragma("unroll") for (int l = 0; l < (count); ++l)

typedef long long i64;
struct bool8 { unsigned char bits; };
struct half16 { unsigned short bits; };
struct bfloat16 { unsigned short bits; };
struct float8_e4m3 {};
struct float8_e5m2 {};

// Which part of its kernel's work a block does.
struct Place { unsigned block, blocks, split, splits; };

template <class T, int N> struct Vec {
  typedef T Lane;
  static constexpr int kLanes = N;
  T at[N];
};
#define VECTOR_TYPES(N) \
  typedef Vec<bool, N> Bool; typedef Vec<int, N> Int; typedef Vec<i64, N> Long; \
  typedef Vec<float, N> Float; typedef Vec<double, N> Double

template <class To, class From> INLINE To bit_cast(From from) {
  union { From from; To to; } both{from};
  return both.to;
}
template <class V, class T> INLINE V splat(T x) { V r; FOR_LANES(V::kLanes) r.at[l] = x; return r; }
template <class V> INLINE V ramp(i64 start, i64 step) { V r; FOR_LANES(V::kLanes) r.at[l] = start + l * step; return r; }
template <class To, class V> INLINE To convert(V x) { To r; FOR_LANES(V::kLanes) r.at[l] = x.at[l]; return r; }

// Narrow types

template <class T> INLINE T decode(T x) { return x; }
template <class T, class X> INLINE void encode(T& to, X x) { to = x; }
INLINE bool decode(bool8 x) { return x.bits != 0; }
INLINE void encode(bool8& to, bool x) { to.bits = x; }
INLINE float decode(bfloat16 x) { return bit_cast<float>((unsigned)x.bits << 16); }
// Converting a pair runs at several times the rate of converting one.
#if __CUDA_ARCH__ >= 800
INLINE unsigned two_bfloat16(float high, float low) {
  unsigned r;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(high), "f"(low));
  return r;
}
#else
INLINE unsigned one_bfloat16(float x) {
  const unsigned bits = bit_cast<unsigned>(x);
  return x == x ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
}
INLINE unsigned two_bfloat16(float high, float low) { return one_bfloat16(high) << 16 | one_bfloat16(low); }
#endif
INLINE void encode(bfloat16& to, float x) { to.bits = two_bfloat16(0, x); }
#ifdef __CUDA_ARCH__
INLINE float decode(half16 x) { float r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(x.bits)); return r; }
INLINE void encode(half16& to, float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(x)); }
#else
INLINE float decode(half16 x) { return bit_cast<_Float16>(x.bits); }
INLINE void encode(half16& to, float x) { to.bits = bit_cast<unsigned short>((_Float16)x); }
#endif
template <class T, class X> INLINE X rounded(T held, X x) { encode(held, x); return decode(held); }
INLINE float rounded(bfloat16, float x) { return bit_cast<float>(two_bfloat16(x, 0)); }
template <class T, class V> INLINE V narrow(V x) { FOR_LANES(V::kLanes) x.at[l] = rounded(T(), x.at[l]); return x; }
template <class T, int N> INLINE Vec<int, N> bits(Vec<float, N> x) {
  Vec<int, N> r;
  FOR_LANES(N) { T held; encode(held, x.at[l]); r.at[l] = held.bits; }
  return r;
}
INLINE float with_bits(float, int x) { return bit_cast<float>(x); }
INLINE float with_bits(bfloat16, int x) { return decode(bfloat16{(unsigned short)x}); }
INLINE float with_bits(half16, int x) { return decode(half16{(unsigned short)x}); }
INLINE float with_bits(float8_e5m2, int x) { return with_bits(half16(), x * 256); }
// As in the CPU's vector library.
INLINE float with_bits(float8_e4m3, int x) { return with_bits(half16(), x * 128 ^ ((x + 1) * 128 & 0x4000)) * 256; }
template <class T, int N> INLINE Vec<float, N> from_bits(Vec<int, N> x) {
  Vec<float, N> r;
  FOR_LANES(N) r.at[l] = with_bits(T(), x.at[l]);
  return r;
}

// Memory. Adjacent lanes that are all real are aligned for accesses of up to 128 bits.

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Packed { T at[N]; };
template <int kBytes> struct WordOf { struct alignas(16) type { unsigned at[kBytes / 4]; }; };
template <> struct WordOf<8> { typedef unsigned long long type; };
template <> struct WordOf<4> { typedef unsigned type; };
template <> struct WordOf<2> { typedef unsigned short type; };
template <> struct WordOf<1> { typedef unsigned char type; };

template <class V, class T> INLINE V load_one(const T* p) { return splat<V>(decode(*p)); }
template <class V, class T> INLINE V load_strided(const T* p, int lanes, i64 stride) {
  V r;
  FOR_LANES(V::kLanes) r.at[l] = decode(l < lanes ? p[l * stride] : T());
  return r;
}
template <class V, class T> INLINE V load_adjacent(const T* p, int lanes) {
  if (lanes < V::kLanes) return load_strided<V>(p, lanes, 1);
  typedef Packed<T, V::kLanes> P;
  const P packed = bit_cast<P>(*(const typename WordOf<sizeof(P)>::type*)p);
  V r;
  FOR_LANES(V::kLanes) r.at[l] = decode(packed.at[l]);
  return r;
}
template <class L> INLINE i64 first_lane(L x) { return x.at[0]; }
template <class V, class T, class L> INLINE V load_gathered(const T* p, int lanes, i64 stride, L shifts) {
  V r;
  FOR_LANES(V::kLanes) r.at[l] = decode(l < lanes ? p[shifts.at[l] + l * stride] : T());
  return r;
}
template <class L> INLINE L bound(L index, L low, L high, int lanes) {
  FOR_LANES(L::kLanes) {
    if (index.at[l] >= low.at[l] && index.at[l] < high.at[l]) continue;
#ifdef __CUDA_ARCH__
    assert(l >= lanes && "index out of bounds");
#endif
    index.at[l] = 0;
  }
  return index;
}
template <class V, class T> INLINE void store_one(T* p, V x) { encode(*p, x.at[0]); }
template <class V, class T> INLINE void store_strided(T* p, V x, int lanes, i64 stride) {
  FOR_LANES(V::kLanes) if (l < lanes) encode(p[l * stride], x.at[l]);
}
template <class V, class T> INLINE void store_adjacent(T* p, V x, int lanes) {
  if (lanes < V::kLanes) return store_strided(p, x, lanes, 1);
  Packed<T, V::kLanes> packed;
  FOR_LANES(V::kLanes) encode(packed.at[l], x.at[l]);
  typedef typename WordOf<sizeof(packed)>::type Word;
  *(Word*)p = bit_cast<Word>(packed);
}
template <class V> INLINE void store_adjacent(bfloat16* p, V x, int lanes) {
  if (lanes < V::kLanes) return store_strided(p, x, lanes, 1);
  if constexpr (V::kLanes == 1) {
    store_one(p, x);
  } else {
    Packed<unsigned, V::kLanes / 2> pairs;
    FOR_LANES(V::kLanes / 2) pairs.at[l] = two_bfloat16(x.at[2 * l + 1], x.at[2 * l]);
    typedef typename WordOf<sizeof(pairs)>::type Word;
    *(Word*)p = bit_cast<Word>(pairs);
  }
}

// Operators. Integers compute as unsigned, where overflow is defined.

template <class T> INLINE T wrapping(T x) { return x; }
INLINE unsigned wrapping(int x) { return x; }
INLINE unsigned long long wrapping(i64 x) { return x; }
template <class T> INLINE T lane_not(T x) { return ~x; }
INLINE bool lane_not(bool x) { return !x; }
template <class T> INLINE T lane_abs(T x) { return x < 0 ? -wrapping(x) : wrapping(x); }
#ifdef __CUDA_ARCH__
// LLVM would write it as max(x, -x), of which ptxas loses the negation on sm_100 when another max follows.
INLINE int lane_abs(int x) { asm("abs.s32 %0, %0;" : "+r"(x)); return x; }
#endif
template <class T> INLINE T lane_div(T a, T b) { return b == -1 ? (T)-wrapping(a) : a / b; }
template <class T> INLINE T lane_fmod(T a, T b) { return b == -1 ? 0 : a % b; }
template <class T> INLINE T lane_min(T a, T b) { return a != a || a <= b ? a : b; }
template <class T> INLINE T lane_max(T a, T b) { return a != a || a >= b ? a : b; }
#if __CUDA_ARCH__ >= 800
INLINE float lane_min(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
INLINE float lane_max(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif
#define FLOATING(T, suffix) \
  INLINE T lane_abs(T x) { return fabs##suffix(x); } \
  INLINE T lane_div(T a, T b) { return a / b; } \
  INLINE T lane_fmod(T a, T b) { return fmod##suffix(a, b); }
FLOATING(float, f) FLOATING(double, )

#define UNARY(name, expression) \
  template <class V> INLINE V op_##name(V r) { FOR_LANES(V::kLanes) { const auto a = r.at[l]; r.at[l] = expression; } return r; }
#define BINARY(name, Result, expression) \
  template <class T, int N> INLINE Vec<Result, N> op_##name(Vec<T, N> x, Vec<T, N> y) { \
    Vec<Result, N> r; \
    FOR_LANES(N) { const T a = x.at[l], b = y.at[l]; r.at[l] = expression; } \
    return r; \
  }
BINARY(add, T, wrapping(a) + wrapping(b)) BINARY(sub, T, wrapping(a) - wrapping(b)) BINARY(mul, T, wrapping(a) * wrapping(b))
BINARY(div, T, lane_div(a, b)) BINARY(fmod, T, lane_fmod(a, b)) BINARY(min, T, lane_min(a, b)) BINARY(max, T, lane_max(a, b))
// ptxas 13.0 joins `a & b` and `a | b` on predicates into one instruction, whose second result was wrong on sm_90.
// Through lop3, booleans stay in ordinary registers.
#ifdef __CUDA_ARCH__
#define LOGICAL(name, table) \
  INLINE bool lane_##name(bool a, bool b) { \
    unsigned r; \
    asm("lop3.b32 %0, %1, %2, 0, " #table ";" : "=r"(r) : "r"((unsigned)a), "r"((unsigned)b)); \
    return r; \
  }
LOGICAL(and, 0xc0) LOGICAL(or, 0xfc) LOGICAL(xor, 0x3c)
#endif
#define BITWISE(name, symbol) \
  template <class T> INLINE T lane_##name(T a, T b) { return a symbol b; } \
  BINARY(name, T, lane_##name(a, b))
BITWISE(and, &) BITWISE(or, |) BITWISE(xor, ^)
BINARY(shift_left, T, wrapping(a) << b) BINARY(shift_right, T, a >> b)
BINARY(eq, bool, a == b) BINARY(ne, bool, a != b) BINARY(lt, bool, a < b) BINARY(le, bool, a <= b)
BINARY(copysign, T, copysign(a, b)) BINARY(pow, T, pow(a, b)) BINARY(atan2, T, atan2(a, b))
UNARY(neg, -wrapping(a)) UNARY(not, lane_not(a)) UNARY(abs, lane_abs(a))
#define MATH(name) UNARY(name, name(a))
MATH(floor) MATH(ceil) MATH(trunc) MATH(rint) MATH(sqrt) MATH(rsqrt) MATH(exp) MATH(exp2) MATH(expm1) MATH(log) MATH(log2)
MATH(log10) MATH(log1p) MATH(sin) MATH(cos) MATH(tan) MATH(asin) MATH(acos) MATH(atan) MATH(sinh) MATH(cosh) MATH(tanh)
MATH(erf) MATH(erfc)
template <class V> INLINE V op_fma(V a, V b, V c) { FOR_LANES(V::kLanes) c.at[l] = fma(a.at[l], b.at[l], c.at[l]); return c; }
template <class B, class V> INLINE V op_select(B condition, V a, V b) {
  FOR_LANES(V::kLanes) a.at[l] = condition.at[l] ? a.at[l] : b.at[l];
  return a;
}

// Reductions

#define FOLD(name) struct fold_##name { template <class V> static INLINE V apply(V a, V b) { return op_##name(a, b); } };
FOLD(add) FOLD(mul) FOLD(min) FOLD(max)

// Folds of one size share it, which keeps any kernel below the limit of 48 KiB.
template <int kBytes> INLINE void* shared_memory() {
  __shared__ i64 words[(kBytes + 7) / 8];
  return words;
}

// Folds over the threads whose numbers differ only in the bits of kGroup. All of them get the result, and every
// thread of the block must call it.
template <class Fold, int kThreads, int kGroup, class V> INLINE V fold_threads(V x) {
#pragma unroll
  for (int bit = 16; bit > 0; bit /= 2) {
    if (!(kGroup & bit)) continue;
    V other;
    FOR_LANES(V::kLanes) other.at[l] = __shfl_xor_sync(0xffffffff, x.at[l], bit);
    x = Fold::apply(x, other);
  }
  if constexpr (kGroup >= 32) {
    typedef typename V::Lane T;
    constexpr int kWarps = kGroup & ~31, kStep = kWarps & -kWarps;
    constexpr int kGroupsInWarp = kGroup & 31 ? kGroup & -kGroup : 32, kSlots = kThreads / 32 * kGroupsInWarp;
    // Lanes lie a little further apart than that, so that the threads of a warp use different banks.
    constexpr int kPitch = kSlots + (V::kLanes > 1 ? kGroupsInWarp % 32 : 0);
    T* const exchange = (T*)shared_memory<sizeof(V) * kPitch>();
    const unsigned first = threadIdx.x & ~kGroup;
    const auto slot = [&](unsigned thread) { return thread / 32 * kGroupsInWarp + thread % kGroupsInWarp; };
    const auto fold_warps = [&](int lane) {
      Vec<T, 1> total{exchange[lane * kPitch + slot(first)]};
#pragma unroll
      for (int warp = kStep; warp <= kWarps; warp += kStep)
        total = Fold::apply(total, {exchange[lane * kPitch + slot(first | warp)]});
      return total.at[0];
    };
    __syncthreads();
    if (!(threadIdx.x & kGroup & 31)) FOR_LANES(V::kLanes) exchange[l * kPitch + slot(threadIdx.x)] = x.at[l];
    __syncthreads();
    if constexpr (V::kLanes == 1) {
      x.at[0] = fold_warps(0);
    } else {
      // The threads of a group take a lane each, which is worth one more barrier.
      constexpr int kApart = kGroup & -kGroup, kMembers = kGroup / kApart + 1;
#pragma unroll 1
      for (int lane = (threadIdx.x & kGroup) / kApart; lane < V::kLanes; lane += kMembers)
        exchange[lane * kPitch + slot(first)] = fold_warps(lane);
      __syncthreads();
      FOR_LANES(V::kLanes) x.at[l] = exchange[l * kPitch + slot(first)];
    }
  }
  return x;
}

// Moves a running sum into `settled`, and leaves in its place what that addition rounded away.
template <class V> INLINE void settle(V& running, V& settled) {
  FOR_LANES(V::kLanes) {
    const auto sum = settled.at[l] + running.at[l], taken = sum - settled.at[l];
    const auto rest = (settled.at[l] - (sum - taken)) + (running.at[l] - taken);
    running.at[l] = rest == rest ? rest : 0;  // beside an infinity it is NaN
    settled.at[l] = sum;
  }
}

template <class V, class Fold> struct Accumulator {
  typedef typename V::Lane T;
  V total;
  INLINE void start(V identity) { total = identity; }
  INLINE void add(V x) { total = Fold::apply(total, x); }
  INLINE V each_lane() const { return total; }
  template <int kThreads, int kGroup> INLINE void fold_each_lane() { total = fold_threads<Fold, kThreads, kGroup>(total); }
  template <int kThreads, int kGroup> INLINE void fold_all_lanes() {
    Vec<T, 1> one{total.at[0]};
    FOR_LANES(V::kLanes - 1) one = Fold::apply(one, {total.at[l + 1]});
    total = splat<V>(fold_threads<Fold, kThreads, kGroup>(one).at[0]);
  }
  // Partial results cross between blocks packed by group, since one block reads them all.
  template <int kCount> INLINE void save(i64* area, unsigned group) const {
    Packed<T, kCount> packed;
    FOR_LANES(kCount) packed.at[l] = total.at[l];
    typedef typename WordOf<sizeof(packed)>::type Word;
    ((Word*)area)[group] = bit_cast<Word>(packed);
  }
  template <int kCount> INLINE void merge(const i64* area, unsigned group, V saved) {
    typedef Packed<T, kCount> P;
    const P packed = bit_cast<P>(((const typename WordOf<sizeof(P)>::type*)area)[group]);
    FOR_LANES(kCount) saved.at[l] = packed.at[l];
    add(saved);
  }
};
// Sums exponentials that are taken from a reference near the largest operand so far. The reference moves only for an
// operand that exceeds it by more than 1. Earlier terms fade as it does, so the roundings of many moves do not add up.
struct fold_exp_sum {};
template <class V> struct Accumulator<V, fold_exp_sum> {
  V total, reference, peak;
  INLINE void start(V) {
    total = splat<V>(0.f);
    reference = peak = splat<V>(bit_cast<float>(0xff7fffffu));  // the lowest finite float, so that -inf adds 0
  }
  INLINE void add(V x) {
    peak = op_max(peak, x);
    FOR_LANES(V::kLanes) {
      const float rise = x.at[l] - reference.at[l];
      const bool moves = rise > 1;
      const float ratio = exp(moves ? -rise : rise);
      total.at[l] = moves ? fma(total.at[l], ratio, 1.f) : total.at[l] + ratio;
      reference.at[l] = moves ? x.at[l] : reference.at[l];
    }
  }
  INLINE V each_lane() const { return total; }
  template <int kThreads, int kGroup> INLINE void fold_each_lane() {
    const V highest = fold_threads<fold_max, kThreads, kGroup>(peak);
    total = fold_threads<fold_add, kThreads, kGroup>(total_from(highest));
  }
  template <int kThreads, int kGroup> INLINE void fold_all_lanes() {
    Accumulator<V, fold_max> highest{peak};
    highest.template fold_all_lanes<kThreads, kGroup>();
    Accumulator<V, fold_add> sum{total_from(highest.total)};
    sum.template fold_all_lanes<kThreads, kGroup>();
    total = sum.total;
  }
  INLINE V total_from(V highest) const { return op_mul(total, op_exp(op_sub(reference, highest))); }
};
template <class V> INLINE V first_lanes(V x, int lanes, V rest) {
  FOR_LANES(V::kLanes) x.at[l] = l < lanes ? x.at[l] : rest.at[l];
  return x;
}

// Scans. A step sums up some consecutive operands as a Run, and joins two neighbouring runs.

struct OfOneNumber {
  template <class T> using Run = Vec<T, 1>;
  template <class R> static INLINE auto value(R, R after) { return after.at[0]; }
};
struct scan_sum : OfOneNumber {
  template <class T> static INLINE Run<T> start() { return {0}; }
  template <class R> static INLINE R join(R a, R b) { return op_add(a, b); }
};
struct scan_product : OfOneNumber {
  template <class T> static INLINE Run<T> start() { return {1}; }
  template <class R> static INLINE R join(R a, R b) { return op_mul(a, b); }
};
template <class T> INLINE T highest(T) { return bit_cast<float>(0x7f800000u); }
INLINE int highest(int) { return 0x7fffffff; }
INLINE i64 highest(i64) { return 0x7fffffffffffffffll; }
struct scan_min : OfOneNumber {
  template <class T> static INLINE Run<T> start() { return {highest(T())}; }
  template <class R> static INLINE R join(R a, R b) { return op_select(op_or(op_le(b, a), op_ne(b, b)), b, a); }
};
struct scan_max : OfOneNumber {
  template <class T> static INLINE Run<T> start() { return {-highest(T()) - 1}; }
  template <class R> static INLINE R join(R a, R b) { return op_select(op_or(op_le(a, b), op_ne(b, b)), b, a); }
};
struct scan_previous : OfOneNumber {
  template <class T> static INLINE Run<T> start() { return {0}; }
  template <class R> static INLINE R join(R, R b) { return b; }
  template <class R> static INLINE auto value(R before, R) { return before.at[0]; }
};
// A run multiplies the total before it by its first number, and adds its second.
struct scan_linear {
  template <class T> using Run = Vec<T, 2>;
  template <class T> static INLINE Run<T> start() { return {1, 0}; }
  template <class R> static INLINE R join(R a, R b) { return {a.at[0] * b.at[0], a.at[1] * b.at[0] + b.at[1]}; }
  template <class R> static INLINE auto value(R, R after) { return after.at[1]; }
};

// kThreads neighbours in a warp have their lanes along one line, and every thread of the warp must call `next`. With 0,
// each lane has a line of its own.
template <class V, class Step, int kThreads> struct Scanner {
  typedef typename Step::template Run<typename V::Lane> Run;
  static constexpr int kLines = kThreads > 0 ? 1 : V::kLanes;
  Run so_far[kLines];
  INLINE Scanner() { FOR_LANES(kLines) so_far[l] = Step::template start<typename V::Lane>(); }

  // Joins the runs of all the threads to the line's, and returns all that comes before this thread's.
  INLINE Run pass_on(Run all) {
    Run earlier = all;
#pragma unroll
    for (int bit = 1; bit < kThreads; bit *= 2) {
      Run other;
      FOR_LANES(Run::kLanes) other.at[l] = __shfl_xor_sync(0xffffffff, all.at[l], bit);
      const bool is_later = threadIdx.x & bit, has_earlier = threadIdx.x & (bit - 1);
      const Run longer = has_earlier ? Step::join(other, earlier) : other;
      earlier = is_later ? longer : earlier;
      all = Step::join(is_later ? other : all, is_later ? all : other);
    }
    const Run before = threadIdx.x & (kThreads - 1) ? Step::join(so_far[0], earlier) : so_far[0];
    so_far[0] = Step::join(so_far[0], all);
    return before;
  }

  template <class... Operands> INLINE V next(Operands... operands) {
    Run before{};
    if constexpr (kThreads > 0) {
      Run own{operands.at[0]...};
      FOR_LANES(V::kLanes - 1) own = Step::join(own, Run{operands.at[l + 1]...});
      before = pass_on(own);
    }
    V values;
    FOR_LANES(V::kLanes) {
      Run& total = kThreads > 0 ? before : so_far[l % kLines];
      const Run after = Step::join(total, Run{operands.at[l]...});
      values.at[l] = Step::value(total, after);
      total = after;
    }
    return values;
  }
};

// True in whichever split of a block finishes last, which then sees what the others wrote. It resets the counter for the next kernel.
INLINE bool finishes_last(unsigned* counters, Place place) {
  __shared__ bool last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) last = atomicInc(counters + place.block, place.splits - 1) == place.splits - 1;
  __syncthreads();
  __threadfence();
  return last;
}

// One launch for several kernels with the same body. The words of each are its first block, its blocks and its splits,
// then the body's parameters.
template <int kWords, int kMembers> struct Batch {
  i64 count, members[kMembers][3 + kWords];
  INLINE int member_of(unsigned block) const {
    int low = 0;
    for (int span = 32; span > 0; span /= 2) {
      if (low + span < count && members[low + span][0] <= block) low += span;
    }
    return low;
  }
  INLINE Place place_of(int member, unsigned block) const {
    const unsigned local = block - members[member][0], blocks = members[member][1];
    return {local % blocks, blocks, local / blocks, (unsigned)members[member][2]};
  }
};
