// A part of kernels.inc: products with a block of a weight that ATen has packed in four bits.

constexpr int64_t kBytesOfATerm = kInt4BlockVectors * kLanes / 2;
constexpr float kMiddleCode = 8, kCodes = 16;

Ints load_code_pairs(const uint8_t* from) { return simd::load_adjacent<Ints>(from, kLanes); }
Floats as_floats(Ints numbers) { return __builtin_convertvector(numbers, Floats); }

struct ScalesAndZeros {
  Floats scales, zeros;
};
/// For the columns of one vector.
[[gnu::always_inline]] inline ScalesAndZeros scales_of(const Int4Block& block, int64_t group, int vector) {
  const int64_t first = group * block.scale_stride + 2 * vector * kLanes;
  if (block.format == Format::Float32) {
    const float* const pairs = static_cast<const float*>(block.scales_and_zeros) + first;
    return {simd::load_strided<Floats>(pairs, kLanes, 2), simd::load_strided<Floats>(pairs + 1, kLanes, 2)};
  }
  const auto pairs = simd::load_raw<Words>(static_cast<const Bfloat16*>(block.scales_and_zeros) + first);
  return {reinterpret_cast<Floats>(pairs << 16), reinterpret_cast<Floats>(pairs & 0xffff0000)};
}

void unpack_int4(const Int4Block& block, int64_t first_term, Destination to, int64_t terms) {
  for (int64_t term = first_term; term < first_term + terms;) {
    const int64_t group = term / block.group, end = least((group + 1) * block.group, first_term + terms);
    for (int v = 0; v < kInt4BlockVectors; ++v) {
      const auto [scales, zeros] = scales_of(block, group, v);
      for (int64_t k = term; k < end; ++k) {
        const Ints codes = load_code_pairs(block.codes + k * kBytesOfATerm + v % 2 * kLanes) >> (v / 2 * 4) & 15;
        store(to.from(k - first_term, v * kLanes).data, multiply_add(as_floats(codes) - kMiddleCode, scales, zeros));
      }
    }
    term = end;
  }
}

/// The sums over one group of a factor times each low code, and times each whole byte. The latter spares a shift and a
/// mask, and has the high code sixteen times over. Two sets keep the processor busy: for two rows, or for the even and
/// the odd terms of one.
template <int kRows>
[[gnu::always_inline]] inline Tile<2, kInt4BlockVectors> sums_over_group(Source left, const uint8_t* codes, int64_t terms) {
  constexpr int64_t kBytesAhead = 2048, kTermsOfALine = kLineBytes / kBytesOfATerm;
  Tile<2, kInt4BlockVectors> tile;
  for (int64_t first = 0; first < terms; first += kTermsOfALine) {
    __builtin_prefetch(codes + first * kBytesOfATerm + kBytesAhead);
#pragma GCC unroll 4
    for (int64_t k = 0; k < kTermsOfALine; ++k) {
#pragma GCC unroll 2
      for (int v = 0; v < 2; ++v) {
        const Ints pairs = load_code_pairs(codes + (first + k) * kBytesOfATerm + v * kLanes);
        const Floats low = as_floats(pairs & 15), whole = as_floats(pairs);
#pragma GCC unroll 2
        for (int row = 0; row < kRows; ++row) {
          const Floats factor = broadcast(*left.from(row, first + k).data);
          Floats* const sums = tile.sums[kRows == 1 ? k % 2 : row];
          sums[v] = multiply_add(factor, low, sums[v]);
          sums[v + 2] = multiply_add(factor, whole, sums[v + 2]);
        }
      }
    }
  }
  return tile;
}

template <int kRows>
void write_int4_sums(Source left, Source group_sums, const Int4Block& block, Destination out, int64_t terms) {
  Tile<kRows, kInt4BlockVectors> totals;
  for (int64_t group = 0; group * block.group < terms; ++group) {
    const int64_t first = group * block.group;
    __builtin_prefetch(static_cast<const char*>(block.scales_and_zeros) + (group * block.scale_stride + 2 * kInt4BlockVectors * kLanes) * (block.format == Format::Float32 ? 4 : 2));
    auto tile = sums_over_group<kRows>(left.from(0, first), block.codes + first * kBytesOfATerm, block.group);
#pragma GCC unroll 2
    for (int row = 0; row < kRows; ++row) {
      const auto sum = [&](int v) { return kRows == 1 ? tile.sums[0][v] + tile.sums[1][v] : tile.sums[row][v]; };
      const Floats of_factors = broadcast(*group_sums.from(row, group).data), of_middle = of_factors * -kMiddleCode;
#pragma GCC unroll 4
      for (int v = 0; v < kInt4BlockVectors; ++v) {
        const auto [scales, zeros] = scales_of(block, group, v);
        const Floats centred = v < 2 ? sum(v) + of_middle : multiply_add(sum(v) - sum(v - 2), broadcast(1 / kCodes), of_middle);
        totals.sums[row][v] = multiply_add(centred, scales, multiply_add(of_factors, zeros, totals.sums[row][v]));
      }
    }
  }
  totals.template write<false, true>(out.data, out.row_stride, out.data, out.row_stride, Mask{});
}

void multiply_int4(Source left, Source group_sums, const Int4Block& block, Destination out, int64_t rows, int64_t terms) {
  for (int64_t row = 0; row < rows; row += 2) {
    (row + 1 < rows ? write_int4_sums<2> : write_int4_sums<1>)(left.from(row, 0), group_sums.from(row, 0), block, out.from(row, 0), terms);
  }
}
