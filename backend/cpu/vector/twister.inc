// A part of kernels.inc: the Mersenne Twister MT19937 of Matsumoto and Nishimura, which is PyTorch's generator on the
// CPU.

Words load_words(const uint32_t* from) { return reinterpret_cast<Words>(load(reinterpret_cast<const float*>(from))); }

/// Each word depends only on ones that lie at least 227 before it, so a vector of them can be made at once.
void continue_twister(uint32_t* words, int64_t count) {
  constexpr int64_t kMiddleWord = 397;
  constexpr uint32_t kTopBit = 0x80000000, kTwist = 0x9908b0df;
  for (uint32_t* oldest = words; oldest != words + count; oldest += kLanes) {
    const Words joined = (load_words(oldest) & kTopBit) | (load_words(oldest + 1) & ~kTopBit);
    const Words fresh = load_words(oldest + kMiddleWord) ^ joined >> 1 ^ (-(joined & 1) & kTwist);
    store(reinterpret_cast<float*>(oldest + kTwisterWords), reinterpret_cast<Floats>(fresh));
  }
}

template <int kFirst, int... kLane>
Words every_other(Words a, Words b, simd::LaneList<kLane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (2 * kLane + kFirst)...);
}

/// The draws that the words give.
Words tempered(Words words) {
  words ^= words >> 11;
  words ^= words << 7 & 0x9d2c5680;
  words ^= words << 15 & 0xefc60000;
  return words ^ words >> 18;
}

void flip_coins(const uint32_t* words, uint64_t limit, bool* heads, int64_t count) {
  constexpr int kWordBits = 32;
  constexpr uint32_t kHighBits = (uint32_t{1} << (kCoinBits - kWordBits)) - 1;
  const auto high_limit = static_cast<uint32_t>(limit >> kWordBits), low_limit = static_cast<uint32_t>(limit);
  for (int64_t coin = 0; coin < count; coin += kLanes) {
    const Words first = load_words(words + 2 * coin), second = load_words(words + 2 * coin + kLanes);
    const Words high = tempered(every_other<0>(first, second, simd::kFirst<kLanes>)) & kHighBits;
    const Words low = tempered(every_other<1>(first, second, simd::kFirst<kLanes>));
    const auto bytes = simd::encode<simd::bool8>((high < high_limit) | ((high == high_limit) & (low < low_limit)));
    if (count - coin >= kLanes) {
      __builtin_memcpy(heads + coin, &bytes, kLanes);
    } else {
      __builtin_memcpy(heads + coin, &bytes, count - coin);
    }
  }
}

void uniform_floats(float* words, int64_t count, float from, float to) {
  constexpr uint32_t kChoices = 1 << 24;  // as many as a float can tell apart
  for (int64_t k = 0; k < count; k += kLanes) {
    const Words bits = tempered(reinterpret_cast<Words>(load_up_to(words + k, count - k))) & (kChoices - 1);
    const Floats fractions = __builtin_convertvector(reinterpret_cast<Ints>(bits), Floats) * (1.F / kChoices);
    store_up_to(words + k, multiply_add(fractions, broadcast(to - from), broadcast(from)), count - k);
  }
}

void uniform_doubles(double* words, int64_t count, double from, double to) {
  using Doubles = simd::Register<double>;
  using Pairs = simd::Register<uint64_t>;
  constexpr int kWordBits = 32;
  // A word in the low bits of this double adds its own value to it.
  constexpr double kCarrier = 0x1p52;
  const auto value_of = [](Pairs word) {
    return reinterpret_cast<Doubles>(word | reinterpret_cast<Pairs>(Doubles{} + kCarrier)) - kCarrier;
  };
  auto* const halves = reinterpret_cast<float*>(words);
  for (int64_t k = 0; k < 2 * count; k += kLanes) {
    const auto pairs =
        reinterpret_cast<Pairs>(tempered(reinterpret_cast<Words>(load_up_to(halves + k, 2 * count - k))));
    // The first word of a pair gives the high bits, of 53 in all.
    const Doubles high = value_of(pairs & ((1 << (kCoinBits - kWordBits)) - 1)), low = value_of(pairs >> kWordBits);
    const Doubles fractions = (high * 0x1p32 + low) * 0x1p-53;
    const Doubles numbers = simd::op_fma(fractions, simd::splat<Doubles>(to - from), simd::splat<Doubles>(from));
    store_up_to(halves + k, reinterpret_cast<Floats>(numbers), 2 * count - k);
  }
}
