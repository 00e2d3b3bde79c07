// A part of library.inc: loads and stores. Only the first `lanes` lanes count.

// Between the dtypes of memory and those of registers

template <class T> struct RawOf { typedef T type; };
template <> struct RawOf<bool8> { typedef unsigned char type; };
template <> struct RawOf<half16> { typedef unsigned short type; };
template <> struct RawOf<bfloat16> { typedef unsigned short type; };
template <class T> using Raw = typename RawOf<T>::type;

template <class R> INLINE Like<R, int> widen(R raw) {
  typedef Like<R, int> Wide;
  if constexpr (kIsRegister<Wide>) return native_extend(raw);  // compilers do this in several steps
  else if constexpr (sizeof(Lane<R>) == 1) return __builtin_convertvector(__builtin_convertvector(raw, Like<R, short>), Wide);
  else return __builtin_convertvector(raw, Wide);
}
template <class V, class T> INLINE V decode(Like<V, Raw<T>> raw) {
  if constexpr (kIsBytes<V>) return kSame<T, bool8> ? (V)(raw != 0) : (V)raw;
  else if constexpr (kSame<T, bool8>) return to_bool(widen(raw) != 0);
  else if constexpr (kSame<T, half16>) return from_half<V>(raw);
  else if constexpr (kSame<T, bfloat16>) return (V)(widen(raw) << 16);
  else if constexpr (sizeof(T) < 4) return widen(raw);
  else return raw;
}
template <class T, class V> INLINE Like<V, Raw<T>> encode(V x) {
  typedef Like<V, Raw<T>> R;
  if constexpr (kIsBytes<V>) return (R)(kSame<T, bool8> ? x & 1 : x);
  else if constexpr (kSame<T, half16>) return to_half(x);
  else if constexpr (kSame<T, bfloat16>) return shorten<R>(round_to_bfloat16(x) >> 16);
  else if constexpr (kSame<T, bool8>) return shorten<R>(x & 1);
  else return shorten<R>(x);
}
template <class T, class V> INLINE Like<V, int> bits(V x) { return widen(encode<T>(x)); }

// The ends of rows. Where `lanes` is not known, the code stays out of the loop, which keeps it quick to compile.

template <class R, class T> INLINE R load_raw(const T* p) {
  R raw;
  __builtin_memcpy(&raw, p, sizeof(R));
  return raw;
}
// Spare lanes repeat the last one.
template <class R, class T, int... l> INLINE R gather(const T* p, Index lanes, Index stride, LaneList<l...>) {
  return R{bit_cast<Lane<R>>(p[least(l, lanes - 1) * stride])...};
}
template <class R, class T> __attribute__((noinline, pure)) static R gather_some(const T* p, Index lanes, Index stride) {
  return gather<R>(p, lanes, stride, kFirst<kLanesOf<R>>);
}
template <class R, class T> __attribute__((noinline, cold)) static void scatter_some(T* p, R raw, Index lanes, Index stride) {
  for (Index l = 0; l < lanes; ++l) p[l * stride] = bit_cast<T>((Lane<R>)raw[l]);
}
// A whole register of 4-byte or 8-byte lanes has masked accesses.
template <class R> constexpr bool kHasMasks = kIsRegister<R> && sizeof(R) == kVectorBytes && sizeof(Lane<R>) >= 4;
template <class R, class T> INLINE R load_some(const T* p, Index lanes) {
  if constexpr (kHasMasks<R>) return native_load_masked<R>(p, first_words(lanes * sizeof(T) / 4));
  // Reading on cannot fault inside a page.
  constexpr Index kPageBytes = 4096;
  if (__builtin_expect((Index)p % kPageBytes > kPageBytes - sizeof(R), 0)) return gather_some<R>(p, lanes, 1);
  return iota<R>() < (Lane<R>)lanes ? load_raw<R>(p) : R{};
}
// Copies from kLeast bytes to less than 2 * kMost, as two pieces that may overlap.
template <int kLeast, int kMost> INLINE void copy_ends(char* to, const char* from, Index bytes) {
  if constexpr (kMost > kLeast) {
    if (bytes < kMost) return copy_ends<kLeast, kMost / 2>(to, from, bytes);
    __builtin_memcpy(to + bytes - kMost, from + bytes - kMost, kMost);
  }
  __builtin_memcpy(to, from, kMost);
}
template <class R, class T> __attribute__((noinline)) static void store_ends(T* p, R raw, Index lanes) {
  copy_ends<sizeof(T), sizeof(R) / 2>((char*)p, (const char*)&raw, lanes * sizeof(T));
}
// Even a fast masked store stalls a load of the next row.
template <class R, class T> INLINE void store_some(T* p, R raw, Index lanes) {
  if (__builtin_constant_p(lanes)) return copy_ends<sizeof(T), sizeof(R) / 2>((char*)p, (const char*)&raw, lanes * sizeof(T));
  if constexpr (kHasMasks<R> && kHasFastMaskedStores) return native_store_masked(p, raw, first_words(lanes * sizeof(T) / 4));
  store_ends(p, raw, lanes);
}

// Loads and stores

// The second load ends with the last element that is wanted.
template <class R, class T, int... l> INLINE R every_other(const T* p, LaneList<l...>) {
  return __builtin_shufflevector(load_raw<R>(p), load_raw<R>(p + kLanesOf<R> - 1), (2 * l + 2 * l / kLanesOf<R>)...);
}
template <class V, class T> INLINE V load_one(const T* p) {
  typedef Like<V, Raw<T>> R;
  if constexpr (kSame<T, bfloat16> && kIsRegister<V>) return (V)((Like<V, int>)(p->bits - Vec<unsigned short, 2 * kLanesOf<V>>{}) << 16);
  else return decode<V, T>(bit_cast<Raw<T>>(*p) - R{});
}
template <class V, class T> INLINE V load_adjacent(const T* p, Index lanes) {
  typedef Like<V, Raw<T>> R;
  return decode<V, T>(__builtin_expect(lanes == kLanesOf<V>, 1) ? load_raw<R>(p) : load_some<R>(p, lanes));
}
template <class V, class T> INLINE V load_strided(const T* p, Index lanes, Index stride) {
  typedef Like<V, Raw<T>> R;
  constexpr int N = kLanesOf<V>;
  if (__builtin_expect(lanes != N, 0) && !__builtin_constant_p(lanes)) return decode<V, T>(gather_some<R>(p, lanes, stride));
  if (lanes == N && __builtin_constant_p(stride) && stride == -1) return decode<V, T>(spaced<N - 1, -1>(load_raw<R>(p - (N - 1)), kFirst<N>));
  if (lanes == N && __builtin_constant_p(stride) && stride == 2) return decode<V, T>(every_other<R>(p, kFirst<N>));
  return decode<V, T>(gather<R>(p, lanes, stride, kFirst<N>));
}
template <class L> INLINE i64 first_lane(L x) { return x[0]; }
// The shifts of spare lanes are in range too.
template <class R, class T, class L, int... l> INLINE R gather_shifted(const T* p, Index lanes, Index stride, L shifts, LaneList<l...>) {
  return R{bit_cast<Lane<R>>(p[shifts[l] + least(l, lanes - 1) * stride])...};
}
template <class V, class T, class L> INLINE V load_gathered(const T* p, Index lanes, Index stride, L shifts) {
  return decode<V, T>(gather_shifted<Like<V, Raw<T>>>(p, lanes, stride, shifts, kFirst<kLanesOf<V>>));
}
constexpr bool active = true;
template <class L> INLINE L bound(L index, L low, L high, Index) {
  if constexpr (kLanesOf<L> == 1) return index[0] < low[0] || index[0] >= high[0] ? L{} : index;
  return (index < low) | (index >= high) ? L{} : index;
}
template <class V, class T> INLINE void store_one(T* p, V x) { *p = bit_cast<T>((Raw<T>)encode<T>(x)[0]); }
template <class V, class T> INLINE void store_adjacent(T* p, V x, Index lanes) {
  const auto raw = encode<T>(x);
  if (__builtin_expect(lanes == kLanesOf<V>, 1)) __builtin_memcpy(p, &raw, sizeof(raw));
  else store_some(p, raw, lanes);
}
// Other threads see these only after finish_streaming.
template <class V, class T> INLINE void store_streamed(T* p, V x, Index lanes) {
  typedef Like<V, Raw<T>> R;
  if constexpr (kIsRegister<R>) {
    if (lanes == kLanesOf<V> && (Index)p % sizeof(R) == 0) return native_store_past_cache((R*)p, encode<T>(x));
  }
  store_adjacent(p, x, lanes);
}
template <class V, class T> INLINE void store_strided(T* p, V x, Index lanes, Index stride) {
  const auto raw = encode<T>(x);
  if (__builtin_expect(lanes != kLanesOf<V>, 0)) return scatter_some(p, raw, lanes, stride);
#pragma GCC unroll 16
  FOR_LANES(V) p[l * stride] = bit_cast<T>((Raw<T>)raw[l]);
}
template <int kHalf, class V, int... l> INLINE V interleaved(V a, V b, LaneList<l...>) {
  return __builtin_shufflevector(a, b, ((kHalf * kLanesOf<V> + l) / 2 + l % 2 * kLanesOf<V>)...);
}
// Two stores with a stride of 2. Where the second fills the gaps of the first, they make whole vectors.
template <class V, class T> INLINE void store_pair(T* first, V x, T* second, V y, Index lanes) {
  constexpr int N = kLanesOf<V>;
  if (__builtin_expect(lanes == N && second == first + 1, 1)) {
    store_adjacent(first, interleaved<0>(x, y, kFirst<N>), N);
    store_adjacent(first + N, interleaved<1>(x, y, kFirst<N>), N);
  } else {
    store_strided(first, x, lanes, 2);
    store_strided(second, y, lanes, 2);
  }
}

// Transposition

constexpr Index kLineBytes = 64;
template <int kBytes> struct WordOf { typedef unsigned char type; };
template <> struct WordOf<2> { typedef unsigned short type; };
template <> struct WordOf<4> { typedef float type; };
template <> struct WordOf<8> { typedef double type; };
template <int kBytes> using Word = typename WordOf<kBytes>::type;

// A square with 16 bytes in a row, which every instruction set can interleave in one step.
template <class T> INLINE void transpose_square(const T* from, Index from_stride, T* to, Index to_stride) {
  constexpr int N = 16 / sizeof(T);
  Vec<T, N> rows[N], next[N];
#pragma GCC unroll 16
  for (int r = 0; r < N; ++r) rows[r] = load_raw<Vec<T, N>>(from + r * from_stride);
#pragma GCC unroll 4
  for (int round = 0; round < __builtin_ctz(N); ++round) {
#pragma GCC unroll 8
    for (int r = 0; r < N / 2; ++r) {
      next[2 * r] = interleaved<0>(rows[r], rows[r + N / 2], kFirst<N>);
      next[2 * r + 1] = interleaved<1>(rows[r], rows[r + N / 2], kFirst<N>);
    }
#pragma GCC unroll 16
    for (int r = 0; r < N; ++r) rows[r] = next[r];
  }
#pragma GCC unroll 16
  for (int r = 0; r < N; ++r) __builtin_memcpy(to + r * to_stride, &rows[r], 16);
}
// Moves `runs` runs of `length` adjacent elements between memory and a patch, in which each run is a column. It
// finishes a few runs before it starts the next, so their stride cannot push them out of the cache.
template <bool kToPatch, class T> __attribute__((noinline)) static void move_patch(T* memory, Index stride, Index runs, Index length, T* patch, Index width) {
  constexpr Index N = 16 / sizeof(T), kRunsAhead = 16;
  const Index whole_runs = runs / N * N, whole_length = length / N * N;
  for (Index run = 0; run < whole_runs; run += N) {
    for (Index k = 0; k < whole_length; k += N) {
      if (k * sizeof(T) % kLineBytes == 0) {
#pragma GCC unroll 16
        for (Index r = 0; r < N; ++r) __builtin_prefetch(memory + (run + kRunsAhead + r) * stride + k);
      }
      if (kToPatch) transpose_square(memory + run * stride + k, stride, patch + k * width + run, width);
      else transpose_square(patch + k * width + run, width, memory + run * stride + k, stride);
    }
  }
  for (Index run = whole_length < length ? 0 : whole_runs; run < runs; ++run) {
    for (Index k = run < whole_runs ? whole_length : 0; k < length; ++k) {
      if (kToPatch) patch[k * width + run] = memory[run * stride + k];
      else memory[run * stride + k] = patch[k * width + run];
    }
  }
}
