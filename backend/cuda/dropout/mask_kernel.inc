// Draws the mask that ATen's dropout kernel for CUDA would. NVRTC compiles this text and so do the tests, for the host,
// so it includes nothing. Whoever includes it defines INLINE.

struct MaskKernelArguments {
  // Aligned to `width`, with a byte for each element.
  unsigned char* mask;
  long long elements;
  // 1, 2, 4 or 8, which divides `elements`: how many neighbours a thread of ATen's takes at a time.
  unsigned width;
  // An element is kept if its random word is below this.
  unsigned threshold;
  // The kernel also stores the factor for the kept elements, since one plan serves every probability.
  double* scale_place;
  double scale;
  // The generator's state. Inside a CUDA graph each replay refills the two places, and `offset` counts from there.
  unsigned long long seed, offset;
  const long long *seed_place, *offset_place;
};

struct PhiloxWords {
  unsigned at[4];
};

// Philox4x32 with ten rounds. Each thread has a stream of its own, which is the high half of the counter.
INLINE PhiloxWords philox(unsigned long long seed, unsigned stream, unsigned long long position) {
  constexpr unsigned long long kMultipliers[2] = {0xD2511F53, 0xCD9E8D57};
  constexpr unsigned kKeySteps[2] = {0x9E3779B9, 0xBB67AE85};
  constexpr unsigned kRounds = 10;
  PhiloxWords words{{(unsigned)position, (unsigned)(position >> 32), stream, 0}};
  for (unsigned round = 0; round < kRounds; ++round) {
    const unsigned long long first = kMultipliers[0] * words.at[0], second = kMultipliers[1] * words.at[2];
    const unsigned low_key = (unsigned)seed + round * kKeySteps[0], high_key = (unsigned)(seed >> 32) + round * kKeySteps[1];
    words = {{(unsigned)(second >> 32) ^ words.at[1] ^ low_key, (unsigned)second,
              (unsigned)(first >> 32) ^ words.at[3] ^ high_key, (unsigned)first}};
  }
  return words;
}

// A byte for each word, from the lowest up, that is 1 if its element is kept.
INLINE unsigned kept_bytes(PhiloxWords words, unsigned threshold) {
  unsigned bytes = 0;
  for (int k = 0; k < 4; ++k) bytes |= (unsigned)(words.at[k] < threshold) << 8 * k;
  return bytes;
}

// The threads take turns at groups of `width` elements. A group of two drops half of its four words, and four single
// elements in a row of one thread share theirs.
INLINE void draw_share_of_mask(const MaskKernelArguments& draw, unsigned thread, unsigned threads) {
  if (thread == 0) *draw.scale_place = draw.scale;
  const unsigned long long seed = draw.seed_place ? *draw.seed_place : draw.seed;
  unsigned long long position = (draw.offset + (draw.offset_place ? *draw.offset_place : 0)) / 4;
  const long long step = (long long)threads * draw.width;
  for (long long first = (long long)thread * draw.width; first < draw.elements; first += draw.width > 1 ? step : 4 * step) {
    const unsigned bytes = kept_bytes(philox(seed, thread, position++), draw.threshold);
    if (draw.width == 8) {
      const unsigned long long later = kept_bytes(philox(seed, thread, position++), draw.threshold);
      *(unsigned long long*)(draw.mask + first) = later << 32 | bytes;
    } else if (draw.width == 4) {
      *(unsigned*)(draw.mask + first) = bytes;
    } else if (draw.width == 2) {
      *(unsigned short*)(draw.mask + first) = (unsigned short)bytes;
    } else {
      for (int k = 0; k < 4 && first + k * step < draw.elements; ++k) draw.mask[first + k * step] = bytes >> 8 * k & 1;
    }
  }
}
