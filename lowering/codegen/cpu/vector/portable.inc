// The primitives of a processor without a header of its own, where the compiler's generic vectors do all the work.
// Another instruction set's header defines the same names.

constexpr int kVectorBytes = 16;
// The start of the names of libmvec's functions for whole registers of floats, and of doubles.
#define FLOAT_ABI "_ZGVbN4"
#define DOUBLE_ABI "_ZGVbN2"

template <class V> INLINE Like<V, unsigned short> to_half(V x) {
  Like<V, unsigned short> result;
  FOR_LANES(V) result[l] = bit_cast<unsigned short>((_Float16)x[l]);
  return result;
}
template <class V> INLINE V from_half(Like<V, unsigned short> bits) {
  V result;
  FOR_LANES(V) result[l] = bit_cast<_Float16>((unsigned short)bits[l]);
  return result;
}
// The low bits of each integer.
template <class R, class V> INLINE R shorten(V x) { return __builtin_convertvector(x, R); }
// Lets other threads see what native_store_past_cache has written.
INLINE void finish_streaming() {}

// The rest are called only for the vectors of which this holds.
template <class V> constexpr bool kIsRegister = false;

template <class M> INLINE bool native_any(M mask);
// From int to i64 or double, or from float to double.
template <class To, class V> INLINE To native_double_width(V x);
// From integers of one or two bytes.
template <class R> INLINE Like<R, int> native_extend(R raw);
// Where either is NaN, these two give `a`.
template <class V> INLINE V native_min(V a, V b);
template <class V> INLINE V native_max(V a, V b);
template <class V> INLINE V native_fma(V a, V b, V c);
template <class V> INLINE V native_sqrt(V x);
template <class V> INLINE V native_rint(V x);
template <class V> INLINE V native_floor(V x);
template <class V> INLINE V native_ceil(V x);
template <class V> INLINE V native_trunc(V x);
// Each place picks one of the sixteen bytes that it lies among.
template <class B> INLINE B native_pick_bytes(B bytes, B places);
// Only the low bits of each place count.
template <class V, class I> INLINE V native_pick_lanes(V lanes, I places);
template <class B> INLINE B native_load_into_each_sixteen(const void* p);
template <class W> INLINE W native_extend_to_words(Like<W, signed char> bytes);
// Each lane is the sum of two adjacent products.
template <class I, class W> INLINE I native_multiply_add_words(W a, W b);
// The address is aligned.
template <class R> INLINE void native_store_past_cache(R* p, R raw);

// It has no conversion between floats and 64-bit integers, though it has one for those of 32 bits.
constexpr bool kConvertsIntsOnly = false;

// `value * 2^n`, for a whole n of any size.
constexpr bool kScalesByPowers = false;
template <class V> INLINE V native_scale(V value, V n);

// Whether `native_pick_lanes` picks among sixteen floats, so that it serves as a table of that size.
constexpr bool kLooksUpSixteen = false;

// Accesses to the first words of a whole register, which do not touch the memory of the others. A load gives 0 there.
constexpr bool kHasFastMaskedStores = false;
typedef int WordMask;
INLINE WordMask first_words(int count) { return count; }
template <class R> INLINE R native_load_masked(const void* p, WordMask mask);
template <class R> INLINE void native_store_masked(void* p, R raw, WordMask mask);
